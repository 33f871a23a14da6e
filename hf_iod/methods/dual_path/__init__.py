"""Dual-Path (arXiv 2504.10214): frozen boxes, adapted scores, and replay from Gaussians."""
