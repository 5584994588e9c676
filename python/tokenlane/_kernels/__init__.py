"""Building a user's kernel from its source. It uses no other package."""
