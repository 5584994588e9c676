"""From files of text, on any store, to records. It knows no tokenizer."""
