"""The hash-chained log: writing, reading, verifying and pruning it."""
