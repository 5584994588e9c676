"""Runs, from which every batch follows, positions in them, and reading from a position on."""
