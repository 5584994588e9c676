"""The server that runs fsspec's drivers for ext/store/bridge.

Only `launch` and `failures` run in the trainer's process. Nothing here uses the extension.
"""
