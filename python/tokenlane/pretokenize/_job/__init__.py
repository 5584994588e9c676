"""Sharing the work among processes, and going on after a kill."""
