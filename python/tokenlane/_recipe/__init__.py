"""From a recipe's file to the arguments of a loader and its sources.

It uses `source`, and `loader` for the names of its arguments.
"""
