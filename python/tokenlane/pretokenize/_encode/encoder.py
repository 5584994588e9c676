"""Text into ids, with `tokenizers` 0.2x or 1.x."""

import array
import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tokenlane._config.checks import MAX_ID, check_choice
from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError
from tokenlane.pretokenize._chat.model import ChatModel, open_chat_model
from tokenlane.pretokenize._encode.config_tokens import read_config_tokens
from tokenlane.pretokenize._encode.ends import own_special_ids, settle
from tokenlane.pretokenize._encode.gigatoken import gigatoken_of
from tokenlane.pretokenize._read.hub import download_tokenizer
from tokenlane.pretokenize._settings import Dtype, Engine

Integers = NDArray[Any]

_TEXTS_PER_CALL = 64  # An encoding of 0.2x takes about 100 bytes a token.
_CHARACTERS_WORTH_DLPACK = 1000  # From here on, 1.x hands over an array faster than a list.


@dataclass(frozen=True)
class Encoder:
    """A tokenizer, with the ids that go before and after every document.

    Attributes:
        config_tokens: The ids of the tokens that only tokenizer_config.json has.
        spellings: The text of each special token, by its id.
        spellings_as_text: Whether those are encoded as any other text is.
        chat: What turns conversations into texts, if the records are such.
    """

    name: str
    sha256: str
    definition: str
    largest_id: int
    prefix: list[int]
    suffix: list[int]
    dtype: str
    config_tokens: dict[str, int]
    spellings: dict[int, str]
    spellings_as_text: bool
    chat: ChatModel | None = None
    engine: Engine = "tokenizers"

    @property
    def bos(self) -> int | None:
        return self.prefix[0] if self.prefix else None

    @property
    def eos(self) -> int | None:
        if self.chat:
            return self.chat.eos
        return self.suffix[-1] if self.suffix else None

    @contextlib.contextmanager
    def tokenizer(self) -> Iterator[Any]:
        """The library's own, whose failures become a `DataError`."""
        try:
            yield _compile(self.definition)
        except MemoryError:
            raise
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise DataError(
                f"the tokenizer {self.name} cannot encode a text ({error}). "
                "Give it a token for unknown words, or choose another."
            ) from None

    def encode(self, texts: list[str]) -> tuple[Integers, Integers]:
        """The ids of all texts end to end, and each one's count. No token gives a count of 0."""
        if self.engine == "gigatoken":
            ids, lengths = gigatoken_of(self.definition).encode(texts, self._by_tokenizers)
        else:
            ids, lengths = self._by_tokenizers(texts)
        ids = ids.astype(self.dtype)
        if self.suffix:
            ends = np.cumsum(lengths)
            found = _found_at(ids, ends - len(self.suffix), self.suffix)
            lacking = (lengths > 0) & ~(found & (lengths >= len(self.suffix)))
            ids = _insert(ids, ends[lacking], self.suffix)
            lengths += lacking * len(self.suffix)
        if self.prefix:
            starts = np.cumsum(lengths) - lengths
            found = _found_at(ids, starts, self.prefix)
            lacking = (lengths > 0) & ~(found & (lengths >= len(self.prefix + self.suffix)))
            ids = _insert(ids, starts[lacking], self.prefix)
            lengths += lacking * len(self.prefix)
        return ids, lengths

    def with_gigatoken(self) -> "Encoder":
        if self.chat or self.spellings_as_text:
            option = "--chat" if self.chat else "--literal-special-tokens text"
            raise ConfigError(f"gigatoken cannot do what {option} needs. Leave --engine out.")
        added = [token["content"] for token in _added_tokens(self.definition)]
        gigatoken_of(self.definition).try_out(added, self._by_tokenizers)
        return replace(self, engine="gigatoken")

    def _by_tokenizers(self, texts: list[str]) -> tuple[Integers, Integers]:
        with self.tokenizer() as tokenizer:
            return _bare_ids(tokenizer, texts, self.spellings_as_text)

    def first_with_special_id(
        self, texts: list[str], ids: Integers, lengths: Integers
    ) -> int | None:
        """The first text in which a spelling became a special id, between the two ends' own."""
        found = np.flatnonzero(np.isin(ids, list(self.spellings)))
        ends = np.cumsum(lengths)
        rows = np.searchsorted(ends, found, side="right")
        inside = found >= (ends - lengths)[rows] + len(self.prefix)
        inside &= found < ends[rows] - len(self.suffix)
        pairs = dict.fromkeys(zip(rows[inside].tolist(), ids[found[inside]].tolist(), strict=True))
        # The id for unknown words is special too, but comes without its spelling.
        return next((row for row, token in pairs if self.spellings[token] in texts[row]), None)


def _found_at(ids: Integers, positions: Integers, wanted: list[int]) -> NDArray[np.bool_]:
    if not len(ids):
        return np.zeros(len(positions), bool)
    there = ids.take(positions[:, None] + np.arange(len(wanted)), mode="clip")
    return np.asarray((there == wanted).all(axis=1))


def _insert(ids: Integers, positions: Integers, added: list[int]) -> Integers:
    return np.insert(ids, np.repeat(positions, len(added)), np.tile(added, len(positions)))


def _bare_ids(tokenizer: Any, texts: list[str], as_text: bool) -> tuple[Integers, Integers]:
    encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
    if hasattr(tokenizer, "encode_special_tokens"):
        tokenizer.encode_special_tokens = as_text
    else:
        encode_batch = functools.partial(encode_batch, encode_special_tokens=as_text)
    arrays: list[Integers] = [np.empty(0, np.uint32)]
    lengths: list[int] = []
    for first in range(0, len(texts), _TEXTS_PER_CALL):
        batch = texts[first : first + _TEXTS_PER_CALL]
        encodings = encode_batch(batch, add_special_tokens=False)
        lengths += map(len, encodings)
        long = sum(map(len, batch)) > _CHARACTERS_WORTH_DLPACK * len(batch)
        if long and hasattr(encodings[0], "ids_dlpack"):
            arrays += (np.from_dlpack(encoding.ids_dlpack) for encoding in encodings)
        else:
            ids = array.array("I")
            for encoding in encodings:
                ids.fromlist(encoding.ids)
            arrays.append(np.asarray(ids))
    return np.concatenate(arrays), np.array(lengths, np.int64)


def _library() -> ModuleType:
    return require("tokenizers", extra="tokenize", conda="tokenizers")


def library_version() -> str:
    return str(_library().__version__)


@functools.lru_cache(maxsize=1)
def _compile(definition: str) -> Any:
    tokenizer = _library().Tokenizer.from_str(definition)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep `tokenizers` to the calling thread, so that one worker takes one core."""
    library = _library()
    with contextlib.ExitStack() as undo:
        if hasattr(library, "set_max_threads"):
            undo.callback(library.set_max_threads, library.get_max_threads())
            library.set_max_threads(1)
        else:
            switch = "TOKENIZERS_PARALLELISM"
            if switch in os.environ:
                undo.callback(os.environ.__setitem__, switch, os.environ[switch])
            else:
                undo.callback(os.environ.pop, switch)
            os.environ[switch] = "false"
        yield


def open_encoder(
    name: str,
    *,
    bos: str | int | None,
    eos: str | int | None,
    add_special_tokens: bool,
    dtype: Dtype | None,
    spellings_as_text: bool = False,
    with_config_tokens: bool = True,
) -> Encoder:
    """Load a tokenizer from a file, a folder or the Hub, and check the settings against it."""
    _library()
    path = _find_file(name)
    saved = path.read_bytes()
    try:
        definition = _lossless(saved)
        tokenizer = _compile(definition)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ConfigError(
            f"{name} is not a tokenizer.json that tokenizers {library_version()} reads ({error}). "
            "Give the file that a fast tokenizer's save_pretrained() writes."
        ) from None
    known = {token["content"] for token in _added_tokens(definition)}
    more = [token for token in read_config_tokens(path) if token["content"] not in known]
    if more and not with_config_tokens:
        warn(
            f"the output was begun without the tokens that only tokenizer_config.json has, such as "
            f"{more[0]['content']}, and stays so. To use them, tokenize into a new folder."
        )
        more = []
    if more:
        definition = _with_tokens(definition, more)
        tokenizer = _compile(definition)
    special = [token["content"] for token in _added_tokens(definition) if token.get("special")]
    vocabulary: dict[str, int] = tokenizer.get_vocab(with_added_tokens=True)
    prefix, suffix = own_special_ids(name, tokenizer, vocabulary)
    if not add_special_tokens:
        prefix, suffix = [], []
    prefix = settle("--bos", bos, prefix, vocabulary)
    suffix = settle("--eos", eos, suffix[::-1], vocabulary)[::-1]
    largest_id = max([0, *vocabulary.values(), *prefix, *suffix])
    return Encoder(
        name=name,
        sha256=hashlib.sha256(saved).hexdigest(),
        definition=definition,
        largest_id=largest_id,
        prefix=prefix,
        suffix=suffix,
        dtype=_choose_dtype(name, dtype, largest_id),
        config_tokens={token["content"]: vocabulary[token["content"]] for token in more},
        spellings={vocabulary[token]: token for token in special if token in vocabulary},
        spellings_as_text=spellings_as_text,
    )


def open_chat_encoder(
    name: str, template_file: str | None, *, dtype: Dtype | None, date: str
) -> Encoder:
    """The same for conversations, to which nothing is added that their template does not write."""
    path = _find_file(name)
    chat = open_chat_model(name, path, template_file, date)
    definition = _lossless(chat.definition.encode())
    largest_id = max(_compile(definition).get_vocab(with_added_tokens=True).values())
    return Encoder(
        name=name,
        sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
        definition=definition,
        largest_id=largest_id,
        prefix=[],
        suffix=[],
        dtype=_choose_dtype(name, dtype, largest_id),
        config_tokens={},
        spellings={},
        spellings_as_text=False,
        chat=chat,
    )


def open_decoder(name: str) -> Callable[[list[int]], str]:
    """From ids back to text, with the special tokens shown. `name` is as for `open_encoder`."""
    encoder = open_encoder(name, bos=None, eos=None, add_special_tokens=False, dtype=None)
    return functools.partial(_compile(encoder.definition).decode, skip_special_tokens=False)


def _find_file(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if path.is_dir():
        path /= "tokenizer.json"
    elif not path.exists() and not name.endswith(".json") and not name.startswith((".", "/", "~")):
        return download_tokenizer(name)
    if not path.is_file():
        raise ConfigError(
            f"{path} does not exist. Give --tokenizer a tokenizer.json, its folder or a Hub name."
        )
    return path


def _lossless(saved: bytes) -> str:
    """The definition without what would cut, pad or randomise a document."""
    definition = json.loads(saved)
    definition["truncation"] = definition["padding"] = None
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    return json.dumps(definition)


def _added_tokens(definition: str) -> list[dict[str, Any]]:
    return json.loads(definition).get("added_tokens") or []


def _with_tokens(definition: str, tokens: list[dict[str, Any]]) -> str:
    """As in transformers, each token that the vocabulary lacks gets the next free id."""
    tokenizer = _library().Tokenizer.from_str(definition)
    tokenizer.add_tokens([_library().AddedToken(**token) for token in tokens])
    return str(tokenizer.to_str())


def _choose_dtype(name: str, dtype: Dtype | None, largest_id: int) -> str:
    if largest_id > MAX_ID:
        raise ConfigError(
            f"the tokenizer {name} has the id {largest_id:,}, but batches are int32. "
            f"Renumber its tokens to end at {MAX_ID:,} or below."
        )
    smallest = np.min_scalar_type(largest_id).name
    if dtype is None:
        return smallest
    check_choice("--dtype", dtype, get_args(Dtype))
    if np.iinfo(dtype).max < largest_id:
        raise ConfigError(
            f"--dtype {dtype} holds ids up to {np.iinfo(dtype).max:,}, but the tokenizer {name} "
            f"has {largest_id:,}. Use {smallest}, or leave --dtype out."
        )
    return dtype
