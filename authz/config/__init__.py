"""Loading capgate.yaml, and the state folder beside it."""
