"""The student: one small network that `distill` trains to do what a whole model does."""
