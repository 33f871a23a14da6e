"""The Accelerate loop, checkpoints and the feature cache. Nothing here names a method."""
