"""Runs, what a resume may change, and streaming their batches.

It uses `_catalog`, `_storage`, `_state`, `_core`, and the plain types in `checkpoint`, `column`,
`provenance`, `source` and `stats`.
"""
