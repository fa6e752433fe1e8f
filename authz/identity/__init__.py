"""People, as the company's OpenID Connect provider vouches for them."""
