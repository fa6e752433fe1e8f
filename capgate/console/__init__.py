"""The console: pages on loopback that act with the credential of whoever started them."""
