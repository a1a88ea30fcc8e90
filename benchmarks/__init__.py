"""Benchmarks of skdasde. ``python -m benchmarks`` lists them."""
