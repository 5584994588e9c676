"""The arithmetic of steps, and the parts of a checkpoint.

It uses no other package, so that checkpoints can be merged without the extension.
"""
