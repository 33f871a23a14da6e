"""Things for people to look at: tables, pictures and plots."""
