"""What `capgate demo` and `capgate experiment` play, on throw-away data."""
