"""Arguments that are real files: resolving those under `paths`, and keeping all of them off Capgate's own."""
