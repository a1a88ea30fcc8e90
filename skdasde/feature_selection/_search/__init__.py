"""The searches of the feature selector. `strategy` chooses among them."""
