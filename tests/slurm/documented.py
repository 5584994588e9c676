"""The commands of docs/clusters.md, fitted to a cluster of one small node."""

import shlex

from doc_blocks import ROOT, shell_blocks

_RESOURCES = ("--nodes=", "--ntasks-per-node=", "--gpus-per-node=", "--cpus-per-task=")


def documented(heading, block=0):
    """The words after the program's name. The data is in `my data`, and a run saves in `run`."""
    words = shlex.split(shell_blocks("clusters.md", heading)[block].replace("\\\n", " "))
    places = {"/data/web": "my data", "/scratch/run": "run"}
    return [
        ROOT / word if word.startswith(("examples/", "bench/")) else places.get(word, word)
        for word in words[1:]
        if not word.startswith(_RESOURCES)
    ]
