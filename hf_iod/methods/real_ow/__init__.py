"""REAL-OW (arXiv 2607.03004): general and specific adapters, and a Gaussian for objectness."""
