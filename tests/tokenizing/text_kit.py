"""Tokenizers whose ids can be read back as text, and ways to tokenize and read the output."""

import json
import random
import subprocess
import sys

import pyarrow.parquet as pq

from tokenlane.pretokenize import tokenize

BOS, EOS = 256, 257
TEXTS = [
    "First, a line; plain.",
    'Ünï "quoted" 日本語 🙂',
    "007",
    "null",
    " padded\tby tab ",
    "last",
]


def _byte_characters():
    """The character that a byte-level tokenizer writes for each byte."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {
        byte: chr(256 + number) for number, byte in enumerate(others)
    }


def _save(path, **fields):
    blank = ["truncation", "padding", "normalizer", "post_processor", "decoder"]
    path.write_text(json.dumps({"version": "1.0", **dict.fromkeys(blank), **fields}))
    return path


def byte_tokenizer(path, *, adds=("", ""), model=(), **fields):
    """Each byte is its own id. `adds` has the special tokens that it puts round a text."""
    specials = {"<s>": BOS, "</s>": EOS}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    if any(adds):
        before, after = ([{"SpecialToken": {"id": t, "type_id": 0}}] if t else [] for t in adds)
        a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        fields["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [*before, a, *after],
            "pair": [a, b],
            "special_tokens": {
                t: {"id": t, "ids": [i], "tokens": [t]} for t, i in specials.items()
            },
        }
    vocab = {character: byte for byte, character in _byte_characters().items()} | specials
    model = dict(model)
    vocab |= model.pop("vocab", {})
    return _save(
        path,
        added_tokens=[
            {"id": i, "content": t, "special": True, **flags} for t, i in specials.items()
        ],
        pre_tokenizer={"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        model={"type": "BPE", "vocab": vocab, "merges": [], **model},
        **fields,
    )


def word_tokenizer(path, ids):
    """The word "7" is id 7."""
    vocab = {str(each): each for each in ids} | {"?": 0}
    return _save(
        path,
        added_tokens=[],
        pre_tokenizer={"type": "WhitespaceSplit"},
        model={"type": "WordLevel", "vocab": vocab, "unk_token": "?"},
    )


def numbered_texts(count, words=40):
    """Texts of uneven length, each of which begins with its number."""
    rng = random.Random(count)
    choices = ["lane", "ring", "größe", "語", 'say "so"', "a,b", "x\\y"]
    return [
        " ".join([str(number), *rng.choices(choices, k=rng.randrange(2 * words))])
        for number in range(count)
    ]


def jsonl(texts, **dumps):
    return "".join(json.dumps({"text": text}, **dumps) + "\n" for text in texts)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def index_of(out):
    return json.loads((out / "index.json").read_text())


def table_of(out):
    return pq.read_table([out / shard["file"] for shard in index_of(out)["shards"]])


def ids_of(out):
    return table_of(out)["input_ids"].to_pylist()


def texts_of(out):
    return [bytes(ids).decode() for ids in ids_of(out)]


def contents(out):
    return {path.name: path.read_bytes() for path in out.iterdir()}


class Desk:
    """A folder with the byte tokenizer in it, from which to tokenize."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.tokenizer = byte_tokenizer(folder / "tokenizer.json")

    def write(self, name, content):
        return write(self.folder / name, content)

    def tokenize(self, source, out=None, **settings):
        usual = {"tokenizer": self.tokenizer, "workers": 1, "progress": False}
        return tokenize(source, out or self.out, **usual | settings)

    def read(self, source, **settings):
        """The documents that tokenizing finds, in order."""
        self.tokenize(source, shuffle_buffer=0, **settings)
        return texts_of(self.out)

    def command(self, *arguments):
        words = ["-m", "tokenlane", "tokenize", "--tokenizer", self.tokenizer, *arguments]
        return [sys.executable, *map(str, words)]

    def run(self, *arguments, **options):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, **options)
