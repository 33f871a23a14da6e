"""What runs a model: the base class, frozen features, the processor and the post-processor."""
