"""What any package may use, as it may `_config` and `errors`: warnings, sizes, optional imports.

It uses no other package.
"""
