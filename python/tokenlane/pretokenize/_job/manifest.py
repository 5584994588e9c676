"""A manifest says what a run was asked to make. Both plan.json and index.json begin with it."""

import hashlib
import json
from typing import Any

from tokenlane.pretokenize._encode.encoder import Encoder, library_version
from tokenlane.pretokenize._read.inputs import Input
from tokenlane.pretokenize._settings import IMPLIED, TokenizeSpec, option

Json = dict[str, Any]

FORMAT = "tokenlane-shards"
INDEX_VERSION = 1
PLAN_VERSION = 2


def list_files(inputs: list[Input]) -> list[list[Any]]:
    return [[file.name, format, file.size, file.version] for file, format in inputs]


def make_manifest(inputs: list[Input], spec: TokenizeSpec, encoder: Encoder) -> Json:
    return {
        "format": FORMAT,
        "version": INDEX_VERSION,
        "output_format": spec.format,
        "dtype": encoder.dtype,
        "bos": encoder.bos,
        "eos": encoder.eos,
        "tokenizer": {
            "name": encoder.name,
            "sha256": encoder.sha256,
            "largest_id": encoder.largest_id,
            "prefix": encoder.prefix,
            "suffix": encoder.suffix,
            "library_version": library_version(),
            **({} if encoder.engine == "tokenizers" else {"engine": encoder.engine}),
        },
        "config_tokens": encoder.config_tokens,
        **({"chat": encoder.chat.recorded()} if encoder.chat else {}),
        "settings": spec.recorded(),
        "input": {
            "first_file": inputs[0].file.path,
            "files": len(inputs),
            "bytes": sum(source.file.size for source in inputs),
            "fingerprint": hashlib.sha256(json.dumps(list_files(inputs)).encode()).hexdigest(),
        },
    }


def differences(saved: Json, asked: Json, file_change: str | None = None) -> list[str]:
    """What would make the two runs' shards differ, in words."""
    if ("chat" in saved) != ("chat" in asked):
        return [f"it was begun {'with' if 'chat' in saved else 'without'} --chat"]
    found = []
    if saved["tokenizer"]["sha256"] != asked["tokenizer"]["sha256"]:
        then, now = (
            f"{each['tokenizer']['name']} (SHA-256 {each['tokenizer']['sha256'][:12]})"
            for each in (saved, asked)
        )
        found.append(f"the tokenizer was {then} and is now {now}")
    before, after = _choices(saved), _choices(asked)
    found += (
        f"{name} was {json.dumps(before[name])} and is now {json.dumps(value)}"
        for name, value in after.items()
        if before[name] != value
    )
    if saved["input"]["fingerprint"] != asked["input"]["fingerprint"]:
        then, now = (
            f"{each['input']['files']:,} file(s) of {each['input']['bytes']:,} bytes from "
            f"{each['input']['first_file']} on"
            for each in (saved, asked)
        )
        found.append(
            file_change
            or (
                f"the input was {then} and is now {now}" if then != now else "an input was modified"
            )
        )
    return found


def _choices(manifest: Json) -> Json:
    chat = manifest.get("chat", {})
    return {
        "the chat template's SHA-256": chat.get("template_sha256"),
        "the SHA-256 of the tokenizer as transformers builds it": chat.get("tokenizer_sha256"),
        "the chat template's date": chat.get("date"),
        "what begins a document (--bos)": manifest["tokenizer"]["prefix"],
        "what ends a document (--eos)": manifest["tokenizer"]["suffix"],
        "what tokenizer_config.json adds": manifest.get("config_tokens", {}),
        "--engine": manifest["tokenizer"].get("engine", "tokenizers"),
        "--dtype": manifest["dtype"],
        **{option(name): value for name, value in (IMPLIED | manifest["settings"]).items()},
    }


def first_file_change(saved: list[list[Any]], asked: list[list[Any]]) -> str:
    before, after = ({name: rest for name, *rest in files} for files in (saved, asked))
    for name in before | after:
        if before.get(name) != after.get(name):
            change = "added" if name not in before else "modified" if name in after else "removed"
            return f"the input {name} was {change}"
    return "the inputs or their order changed"
