"""A token's claims, their verification, and the keys that authz trusts."""
