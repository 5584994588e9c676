"""From a chat record to its text, and the parts of that which are targets."""
