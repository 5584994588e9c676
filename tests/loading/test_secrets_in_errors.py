"""A secret that is given in the wrong place is not in the error, and the error is short."""

import functools
import inspect
import shutil
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import needs
import tokenlane
from making import write
from tokenizing.text_kit import EOS, byte_tokenizer
from tokenlane import TokenlaneError

SECRET = "hush-4f9a"
URL = f"https://me:{SECRET}@127.0.0.1:9/data?sig={SECRET}"
OPTIONS = {"secret_access_key": SECRET, "headers": [("X-Key", SECRET)]}
MOST_CHARACTERS = 600  # Not counting the folder, which may have any length.


@dataclass
class Credentials:
    key: str


WRONG = {
    "mapping": {"web": {"path": "data", "storage_options": OPTIONS}},
    "large mapping": {f"option {number}": OPTIONS for number in range(1000)},
    "list": [OPTIONS, URL] * 500,
    "object": Credentials(SECRET),
    "url": URL,
}
# These are made by the loaders, or hold no setting.
RESULTS = {"Batch", "Piece", "Pieces", "Stats", "TableBatch", "merge", "torch.LossBy"}
TAKERS = [
    *("Column", "Documents", "Kernel", "LengthSampler", "Loader", "PrefixCrop", "Shard", "Source"),
    *("TableLoader", "TokenFile", "Windows", "tokenize", "FillInTheMiddle"),
    *("torch.Dataset", "torch.TableDataset", "torch.DataLoader"),
    *("torch.lightning.DataModule", "torch.megatron.Provider"),
]
# What those settings may accept, whatever it holds.
RIGHT = {
    "dataset": {"list"},
    "storage_options": {"mapping", "large mapping"},  # A disk needs none.
    "row_mask": {"url"},
    "exclude": {"mapping", "large mapping"},  # It is checked once Megatron calls.
    "val": set(WRONG),  # Whatever is not tokenlane's is left to Lightning.
    "test": set(WRONG),
}


def public(name):
    module, _, name = f"tokenlane.{name}".rpartition(".")
    if "torch" in module:
        needs.module("lightning" if "lightning" in module else "torch")
    return getattr(needs.module(module), name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrong")
    write(folder / "data.parquet", {"input_ids": [[1, 2, 3] * 9] * 9, "id": range(9)})
    np.save(folder / "flat.npy", np.arange(99, dtype=np.uint16))
    (folder / "texts.jsonl").write_text('{"text": "some words"}\n')
    (folder / "kernel.so").touch()
    (folder / "run.yaml").write_text("source: data.parquet\n")
    return folder


def right_arguments(name):
    tokens = {"source": "data.parquet", "seq_len": 8, "batch_size": 2}
    table = {"source": "data.parquet", "columns": ["id"], "batch_size": 2}
    documents = tokenlane.Documents("data.parquet")
    if name == "tokenize":
        needs.module("tokenizers")
        tokenizer = byte_tokenizer(Path("tokenizer.json"))
        files = {"source": "texts.jsonl", "out": "out", "tokenizer": tokenizer}
        return files | {"eos": EOS, "workers": 1, "progress": False}
    if name.endswith(("DataLoader", "DataModule")):
        key = "dataset" if name.endswith("DataLoader") else "train"
        return {key: public("torch.Dataset")(**tokens)}
    return {
        "Column": {"length": 4},
        "Documents": {"source": "data.parquet"},
        "FillInTheMiddle": {"prefix": 7, "middle": 8, "suffix": 9},
        "Kernel": {"library": "kernel.so", "name": "mask"},
        "LengthSampler": {"dataset": documents, "batch_size": 2},
        "Loader": tokens,
        "PrefixCrop": {"windows": tokenlane.Windows(documents, 9)},
        "Shard": {"dataset": documents, "rank": 0, "world_size": 2},
        "Source": {"path": "data.parquet"},
        "TableLoader": table,
        "TokenFile": {"path": "flat.npy", "seq_len": 8},
        "Windows": {"documents": documents, "length": 9},
        "torch.Dataset": tokens,
        "torch.TableDataset": table,
        "torch.megatron.Provider": {"recipe": "run.yaml"},
    }[name]


def use(taker, arguments):
    """Some settings can be checked only against the data."""
    shutil.rmtree("out", ignore_errors=True)
    made = taker(**arguments)
    if isinstance(made, tokenlane.Source):
        tokenlane.Loader(made, 8, 2).close()
    if isinstance(made, tokenlane.Column):
        tokenlane.TableLoader("data.parquet", {"input_ids": made}, 2).close()


def fault_of(call, folder):
    try:
        call()
    except Exception as error:
        # As Python prints it, with its causes.
        printed = "".join(traceback.format_exception(error, limit=0))
        message = str(error).replace(str(folder), "")
        if SECRET in printed:
            return f"tells the secret: {message[:300]}"
        if not isinstance(error, TokenlaneError):
            return f"raises {error!r:.300}"
        return f"says {len(message)} characters" if len(message) > MOST_CHARACTERS else None
    return "is accepted"


def test_no_public_class_is_left_out():
    names = {it for it in tokenlane.__all__ if not it.endswith(("Error", "Warning"))}
    names |= {f"torch.{it}" for it in public("torch.__all__") if it[0].isupper()}
    assert names - RESULTS <= set(TAKERS)


@pytest.mark.parametrize("name", TAKERS)
def test_a_wrong_value_is_refused_without_its_secret(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    taker, right, faults = public(name), right_arguments(name), {}
    parameters = inspect.signature(taker).parameters.values()
    settings = [it.name for it in parameters if it.kind != it.VAR_KEYWORD and it.name[0] != "_"]
    assert settings
    use(taker, right)
    for setting in settings:
        others = {k: it for k, it in right.items() if f"global_{k}" != setting}
        for kind, value in WRONG.items():
            fault = fault_of(functools.partial(use, taker, others | {setting: value}), folder)
            if fault and not (fault == "is accepted" and kind in RIGHT.get(setting, ())):
                faults[f"{setting}={kind}"] = fault
    assert not faults, "\n".join(f"{name}({it}) {fault}" for it, fault in faults.items())
