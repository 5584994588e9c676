"""The way to files: opening stores, and matching globs."""
