"""`paths`: arguments that are real files."""
