"""A reader for each label format. Readers report what is written; the checker judges it."""
