"""Text into ids, with `tokenizers` 0.2x or 1.x.

It adds special tokens: those that go round every document, and those that only the config has.
"""

import array
import contextlib
import functools
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane._config.checks import MAX_ID
from tokenlane._support.extras import require
from tokenlane._support.quoting import quoted
from tokenlane._support.vocabulary import mark_of
from tokenlane.errors import ConfigError, DataError
from tokenlane.pretokenize._chat.model import open_chat_model
from tokenlane.pretokenize._encode.gigatoken import gigatoken_of
from tokenlane.pretokenize._read.files import download_beside, download_tokenizer
from tokenlane.pretokenize._settings import Dtype, TokenizeSpec

Integers = NDArray[Any]

_TEXTS_PER_CALL = 64  # An encoding of 0.2x takes about 100 bytes a token.
_CHARACTERS_WORTH_DLPACK = 1000  # From here on, 1.x hands over an array faster than a list.
_TOKENIZER_WANTED = "Give --tokenizer a tokenizer.json, its folder or a Hub name."
_Ends = tuple[list[int], list[int]]  # The ids before a text, and those after it.

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_NAMES_THE_EOS = [("tokenizer_config.json", "eos_token"), ("config.json", "eos_token_id")]
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Encoder:
    """A tokenizer, with the ids that go before and after every document.

    Attributes:
        config_tokens: The ids of the tokens that only tokenizer_config.json has.
        spellings: The text of each special token, by its id.
        chat: What turns conversations into texts, if the records are such.
        rules: The version of plan.json in which the run began, whose rules for records it keeps.
    """

    def __init__(
        self, spec: TokenizeSpec, *, with_config_tokens: bool, date: str, rules: int
    ) -> None:
        """Load the tokenizer, and check the settings against it. `date` is for a chat template."""
        path = _find_file(spec.tokenizer, with_config_tokens)
        self.spec, self.rules = spec, rules
        # Examples get the ids that TRL gives them, so their tokenizer is that of transformers.
        model = None if spec.kind == "text" else open_chat_model(spec, path, date)
        self.chat = model if spec.chat else None
        if model:
            self.definition, from_config = _lossless(model.definition), list[str]()
        else:
            self.definition, from_config = _load(spec.tokenizer, path, with_config_tokens)
        self.sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        tokenizer, added = _compile(self.definition), _added_tokens(self.definition)
        vocabulary: dict[str, int] = tokenizer.get_vocab(with_added_tokens=True)
        self.vocabulary_mark = mark_of(tokenizer)
        self.prefix, self.suffix = _choose_ends(spec, tokenizer, vocabulary)
        if spec.eos is None and spec.add_special_tokens and not (self.suffix or spec.chat):
            named = model.eos if model else _named_eos(spec.tokenizer, path, vocabulary)
            # One that begins every document parts them already.
            self.suffix = [] if named is None or named in self.prefix else [named]
        self.largest_id = max([0, *vocabulary.values(), *self.prefix, *self.suffix])
        self.dtype = _choose_dtype(spec.tokenizer, spec.dtype, self.largest_id)
        self.config_tokens = {token: vocabulary[token] for token in from_config}
        special = [token["content"] for token in added if token.get("special")]
        self.spellings = {vocabulary[token]: token for token in special if token in vocabulary}
        if spec.engine == "gigatoken":
            gigatoken_of(self.definition, self._bare_ids).try_out([it["content"] for it in added])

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
                f"the tokenizer {self.spec.tokenizer} cannot encode a text ({error}). "
                "Give it a token for unknown words, or choose another."
            ) from None

    def encode(self, texts: list[str], *, as_text: bool) -> tuple[Integers, Integers]:
        """The ids of all texts end to end, and each one's count. No token gives a count of 0.

        With `as_text`, a special token's spelling gives ordinary tokens.
        """
        if self.spec.engine == "gigatoken" and not as_text:
            ids, lengths = gigatoken_of(self.definition, self._bare_ids).encode(texts)
        else:
            ids, lengths = self._bare_ids(texts, as_text)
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

    def _bare_ids(self, texts: list[str], as_text: bool = False) -> tuple[Integers, Integers]:
        arrays: list[Integers] = [np.empty(0, np.uint32)]
        lengths: list[int] = []
        with self.tokenizer() as tokenizer:
            encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
            if hasattr(tokenizer, "encode_special_tokens"):
                tokenizer.encode_special_tokens = as_text
            else:
                encode_batch = functools.partial(encode_batch, encode_special_tokens=as_text)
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

    def spelled_in(self, texts: list[str], ids: Integers, lengths: Integers) -> Counter[int]:
        """For each text by its number, the spellings that became special ids, but for its ends."""
        found = np.flatnonzero(np.isin(ids, list(self.spellings)))
        ends = np.cumsum(lengths)
        rows = np.searchsorted(ends, found, side="right")
        inside = found >= (ends - lengths)[rows] + len(self.prefix)
        inside &= found < ends[rows] - len(self.suffix)
        pairs = Counter(zip(rows[inside].tolist(), ids[found[inside]].tolist(), strict=True))
        spelled = Counter[int]()
        for (row, token), count in pairs.items():
            if self.spellings[token] in texts[row]:  # The id for unknown words comes without it.
                spelled[row] += count
        return spelled

    def without_ends(self, text: str) -> str:
        """Without the spellings of what goes round every document."""
        before, after = (
            "".join(self.spellings.get(it, "") for it in ids) for ids in (self.prefix, self.suffix)
        )
        return text.removeprefix(before).removesuffix(after)


def _found_at(ids: Integers, positions: Integers, wanted: list[int]) -> NDArray[np.bool_]:
    if not len(ids):
        return np.zeros(len(positions), bool)
    there = ids.take(positions[:, None] + np.arange(len(wanted)), mode="clip")
    return np.asarray((there == wanted).all(axis=1))


def _insert(ids: Integers, positions: Integers, added: list[int]) -> Integers:
    return np.insert(ids, np.repeat(positions, len(added)), np.tile(added, len(positions)))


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


def open_decoder(name: str) -> Callable[[list[int]], str]:
    """From ids back to text, with the special tokens shown. `name` is as for `--tokenizer`."""
    definition, _ = _load(name, _find_file(name, True), with_config_tokens=True)
    return functools.partial(_compile(definition).decode, skip_special_tokens=False)


def _find_file(name: str, with_config: bool) -> Path:
    """The tokenizer.json of a path or a Hub name."""
    _library()  # So that nothing is downloaded that could not be used.
    if re.match(r"[\w+-]+:/", name):  # It may hold a password, so it is not shown.
        raise ConfigError(f"the tokenizer is a URL. {_TOKENIZER_WANTED}")
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        path = os.path.join(path, "tokenizer.json")
    elif not _is_on_disk(name):
        return download_tokenizer(name, with_config)
    if not os.path.isfile(path):
        raise ConfigError(f"{quoted(path)} does not exist. {_TOKENIZER_WANTED}")
    return Path(path)


def _is_on_disk(name: str) -> bool:
    return os.path.exists(name) or name.endswith(".json") or name.startswith((".", "/", "~"))


def _load(name: str, path: Path, with_config_tokens: bool) -> tuple[str, list[str]]:
    """The definition, and those of its tokens that came from tokenizer_config.json."""
    try:
        definition = _lossless(path.read_bytes())
        _compile(definition)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ConfigError(
            f"{name} is not a tokenizer.json that tokenizers {library_version()} reads ({error}). "
            "Give the file that a fast tokenizer's save_pretrained() writes."
        ) from None
    known = {token["content"] for token in _added_tokens(definition)}
    from_config = _read_config_tokens(path) if with_config_tokens else []
    if more := [token for token in from_config if token["content"] not in known]:
        # As in transformers, each token that the vocabulary lacks gets the next free id.
        tokenizer = _library().Tokenizer.from_str(definition)
        tokenizer.add_tokens([_library().AddedToken(**token) for token in more])
        return tokenizer.to_str(), [token["content"] for token in more]
    return definition, []


def _lossless(saved: bytes | str) -> str:
    """The definition without what would cut, pad or randomise a document."""
    definition = json.loads(saved)
    definition["truncation"] = definition["padding"] = None
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    return json.dumps(definition)


def _added_tokens(definition: str) -> list[dict[str, Any]]:
    return json.loads(definition).get("added_tokens") or []


def _choose_dtype(name: str, dtype: Dtype | None, largest_id: int) -> str:
    if largest_id > MAX_ID:
        raise ConfigError(
            f"the tokenizer {name} has the id {largest_id:,}, but batches are int32. "
            f"Renumber its tokens to end at {MAX_ID:,} or below."
        )
    smallest = np.min_scalar_type(largest_id).name
    if dtype is None:
        return smallest
    if np.iinfo(dtype).max < largest_id:
        raise ConfigError(
            f"--dtype {dtype} holds ids up to {np.iinfo(dtype).max:,}, but the tokenizer {name} "
            f"has {largest_id:,}. Use {smallest}, or leave --dtype out."
        )
    return dtype


def _choose_ends(spec: TokenizeSpec, tokenizer: Any, vocabulary: dict[str, int]) -> _Ends:
    """The tokenizer's own, or those asked for."""
    adds_own = spec.add_special_tokens and not spec.chat
    prefix, suffix = _own_ends(spec.tokenizer, tokenizer, vocabulary) if adds_own else ([], [])
    return (
        _settle("--bos", spec.bos, prefix, vocabulary),
        _settle("--eos", spec.eos, suffix[::-1], vocabulary)[::-1],
    )


def _own_ends(name: str, tokenizer: Any, vocabulary: dict[str, int]) -> _Ends:
    """What the tokenizer puts before and after a text, found by trying one."""
    added = tokenizer.encode("").ids
    if not added:
        return [], []
    for text in vocabulary:
        with contextlib.suppress(Exception):  # Not every token is a text that can be encoded.
            bare, whole = (
                tokenizer.encode(text, add_special_tokens=False).ids,
                tokenizer.encode(text).ids,
            )
            if bare and not set(bare) & set(added):
                before = whole.index(bare[0])
                return whole[:before], whole[before + len(bare) :]
    raise ConfigError(f"the tokenizer {name} encodes none of its own tokens; choose another.")


def _settle(
    setting: str, asked: str | int | None, own: list[int], vocabulary: dict[str, int]
) -> list[int]:
    """The ids for one end of a document, outermost first, given those that the tokenizer adds."""
    if asked is None or asked is False:
        return own
    if isinstance(asked, str) and asked in vocabulary:
        asked = vocabulary[asked]
    elif isinstance(asked, np.integer):
        asked = int(asked)
    if type(asked) is not int or asked not in vocabulary.values():
        likely = sorted(token for token in vocabulary if _looks_special(token))[:8]
        hint = f", such as {' '.join(likely)}" if likely else ""
        raise ConfigError(
            f"{setting} is {quoted(asked)}, which the tokenizer does not have. "
            f"Give one of its ids or tokens{hint}."
        )
    if own and own[0] != asked:
        raise ConfigError(
            f"{setting} is id {asked}, but the tokenizer itself puts id {own[0]} there. "
            f"Drop {setting}, or add --no-special-tokens to use yours alone."
        )
    return own or [asked]


def _named_eos(name: str, file: Path, vocabulary: dict[str, int]) -> int | None:
    """The id of the EOS that the files beside a tokenizer.json name, if they name one."""
    for beside, key in _NAMES_THE_EOS if file.name == "tokenizer.json" else ():
        if not _is_on_disk(name):
            download_beside(name, file, beside, "Check the network, or give --eos.")
        if (path := file.with_name(beside)).exists():
            try:
                named = json.loads(path.read_bytes()).get(key)
                named = named["content"] if isinstance(named, dict) else named
                named = named[0] if isinstance(named, list) else named
                if (eos := vocabulary.get(named, named)) in vocabulary.values():
                    return int(eos)
            except (OSError, ValueError, AttributeError, LookupError, TypeError) as error:
                raise ConfigError(
                    f"{path} cannot be read ({error!r}), and it may name the EOS. Restore it, or "
                    "give --eos."
                ) from None
    return None


def _looks_special(token: str) -> bool:
    return token[:1] + token[-1:] in ("<>", "[]") and any(
        word in token.lower() for word in ("s>", "end", "begin", "start", "eo", "sep", "cls")
    )


def _read_config_tokens(tokenizer_file: Path) -> list[dict[str, Any]]:
    """The tokens that transformers adds from tokenizer_config.json, as `AddedToken` takes them."""
    path = tokenizer_file.with_name("tokenizer_config.json")
    if tokenizer_file.name != "tokenizer.json" or not path.exists():
        return []
    try:
        return _tokens_in(json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, KeyError, TypeError) as error:
        raise ConfigError(
            f"{path} cannot be read ({error!r}), and it may add tokens. Restore it, or remove it."
        ) from None


def _tokens_in(config: dict[str, Any]) -> list[dict[str, Any]]:
    numbered = config.get("added_tokens_decoder") or {}
    tokens = {numbered[it]["content"]: _arguments(numbered[it]) for it in sorted(numbered, key=int)}

    keys = [f"{role}_token" for role in _ROLES] + [it for it in config if it.endswith("_token")]
    named = [config.get(key) for key in keys]
    for key in ("extra_special_tokens", "additional_special_tokens"):
        listed = config.get(key) or []
        named += listed.values() if isinstance(listed, dict) else listed
    for token in named:
        if token and isinstance(token, str | dict):  # Not a switch, such as add_bos_token.
            entry = {"content": token} if isinstance(token, str) else token
            tokens.setdefault(entry["content"], _arguments(entry) | {"special": True})
    return list(tokens.values())


def _arguments(entry: dict[str, Any]) -> dict[str, Any]:
    flags = {flag: bool(entry[flag]) for flag in _FLAGS if flag in entry}
    return {"content": str(entry["content"]), **flags}
