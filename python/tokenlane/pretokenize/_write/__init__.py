"""From tables of documents to shards. It uses `_encode`."""
