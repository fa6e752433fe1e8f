"""`serve launcher`: tokens for back ends in any language, by OAuth token exchange."""
