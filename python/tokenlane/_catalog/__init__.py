"""From paths to a source's files and their cached index. It uses `_storage`."""
