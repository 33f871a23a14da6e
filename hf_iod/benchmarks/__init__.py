"""Task splits, the task-by-task run, and its reports and plots."""
