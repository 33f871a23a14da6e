"""The HTTP service, and what labelling tools call."""
