"""Checks of the data, and advice on it and on the settings. Nothing here changes a batch."""
