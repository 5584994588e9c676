"""The arithmetic of steps, and the parts of a checkpoint. Pure Python, with no extension."""
