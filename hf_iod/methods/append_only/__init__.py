"""append-only: a task only ever adds parameters, so it cannot damage what is there."""
