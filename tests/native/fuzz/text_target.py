"""The fuzz target for what `tokenize` reads: a file is refused, or is the same whole and in ranges.

An input's first byte picks the kind of file, and its second the size of the ranges.
"""

import contextlib
import dataclasses
import itertools
import json

import pyarrow as pa
from python_target import fuzz, mutate_json

from tokenlane import DataError
from tokenlane.pretokenize._chat.conversation import read_conversation
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._read.inputs import Input, open_reader, reading
from tokenlane.pretokenize._read.records import BadRecordError
from tokenlane.pretokenize._settings import TokenizeSpec

KINDS = [
    ("a.jsonl", "jsonl", {"keep": ["id"]}),
    ("a.jsonl.gz", "jsonl", {}),
    ("a.json", "jsonl", {}),
    ("a.csv", "csv", {}),
    ("a.tsv", "csv", {"csv_quotes": "keep"}),
    ("a.txt", "text", {}),
    ("a.txt", "text", {"text_unit": "paragraph"}),
    ("a.jsonl", "jsonl", {"chat": True, "kind": "sft"}),
]


@dataclasses.dataclass(frozen=True)
class InMemory(File):
    content: bytes

    def open(self):
        return pa.BufferReader(self.content)

    def check_unchanged(self):
        pass


def records_in(source, spec, step):
    """The texts and the bad records, or None if the file is refused."""
    texts, bad = [], []
    try:
        with reading(source), contextlib.closing(open_reader(source, spec)) as reader:
            for start in itertools.count(0, step):
                records = reader.read(start, start + step)
                texts += records.texts
                bad += [(records.locate(position), fault) for position, fault in records.bad]
                if reader.ended:
                    return texts, sorted(bad)
    except DataError:
        return None


def check(data):
    if len(data) < 2:
        return
    name, format, changes = KINDS[data[0] % len(KINDS)]
    source = Input(InMemory(name, name, len(data) - 2, "", None, data[2:]), format)
    changes = {"kind": "text", "max_document_size": 1000} | changes
    spec = TokenizeSpec(name, "out", tokenizer="none", **changes)
    whole = records_in(source, spec, 2**30)
    assert records_in(source, spec, 16 + data[1]) == whole
    for text in whole[0] if whole else ():
        text.encode()
        if spec.chat:
            with contextlib.suppress(BadRecordError):
                read_conversation(json.loads(text))


def mutate(data, max_size, seed):
    head = data[:2] if seed % 16 else (seed >> 8).to_bytes(4, "little")[:2]
    return head + mutate_json(data[2:], max_size - 2, seed)


if __name__ == "__main__":
    fuzz(check, mutate)
