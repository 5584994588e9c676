"""From paths to a source's files, their cached or saved index, and the passes over them."""
