"""Scripts that measure the figures in docs/. Run each from the root: python -m benchmarks.NAME"""
