"""From tables of documents to shards."""
