"""Runs, what a resume may change, and streaming their batches. It uses `_catalog` and `_state`."""
