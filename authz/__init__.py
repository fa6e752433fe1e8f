"""The decision service, and what its callers share with it."""
