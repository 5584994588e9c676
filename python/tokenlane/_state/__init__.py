"""The arithmetic of steps, and the parts of a checkpoint. It needs no extension."""
