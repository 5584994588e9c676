"""Working out which rows a source has chosen, and keeping the answer.

It uses `_storage` and `_core`.
"""
