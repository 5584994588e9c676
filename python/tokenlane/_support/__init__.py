"""Plumbing: warnings, sizes, optional imports, and writing a file whole."""
