"""From records to tables of tokenized documents."""
