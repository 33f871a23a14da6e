"""The baseline: adapters and heads trained task after task, with no protection."""
