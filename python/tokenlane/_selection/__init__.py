"""Working out which rows a source has chosen, and keeping the answer."""
