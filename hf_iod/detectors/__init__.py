"""The detector families. No other package knows the insides of a transformers model."""
