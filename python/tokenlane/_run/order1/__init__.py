"""Order 1, which stays only because stored runs are in it."""
