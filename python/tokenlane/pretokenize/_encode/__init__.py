"""From records to tables of tokenized documents. It uses `_read` and `_chat`."""
