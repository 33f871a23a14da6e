"""One task, from a dataset to a saved revision."""
