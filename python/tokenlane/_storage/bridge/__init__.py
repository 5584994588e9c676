"""The server that runs fsspec's drivers for ext/store/bridge.

Only `launch` and `schemes` run in the trainer's process. Nothing here uses the extension.
"""
