"""Uses tokenlane, pyarrow with its S3, and torch in the order given; forks; exits in mid-read.

Prints the folders that the first two came from.
"""

import os
import sys
from pathlib import Path

data, url, *order = sys.argv[1:]


def use_tokenlane():
    import tokenlane

    return tokenlane.Loader(data, 64, 4, lanes=4).stream()


def use_pyarrow():
    import pyarrow.fs
    import pyarrow.parquet

    store = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])
    return pyarrow.parquet.read_table(url.removeprefix("s3://"), filesystem=store)


def use_torch():
    import torch

    return torch.ones(1)


def check(batch):
    import pyarrow
    import torch

    assert pyarrow.array(batch.tokens).to_pylist() == torch.from_dlpack(batch.tokens).tolist()
    return batch.tokens.tolist()


used = {name: globals()[f"use_{name}"]() for name in order}

import tokenlane  # noqa: E402

assert [it.tolist() for it in tokenlane.Documents(data)] == used["pyarrow"]["input_ids"].to_pylist()
first = check(next(used["tokenlane"]))
if not (child := os.fork()):
    os._exit(check(next(use_tokenlane())) != first)
assert os.waitpid(child, 0)[1] == 0
remote = tokenlane.Loader(url, 64, 4, lanes=4).stream()
assert check(next(remote)) == first
assert use_pyarrow() == used["pyarrow"]
print(*(Path(sys.modules[name].__file__).parents[1] for name in ("tokenlane", "pyarrow")))
