"""Files to one dataset form: a reader a format, one checker, and image transforms."""
