"""Learning tasks in sequence: where a task starts, the papers' protocols, and their results."""
