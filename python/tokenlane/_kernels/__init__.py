"""Building a user's kernel from its source."""
