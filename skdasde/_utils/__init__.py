"""What both halves of the package need, and what knows of neither."""
