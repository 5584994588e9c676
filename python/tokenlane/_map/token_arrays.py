"""Finding the flat arrays of tokens in a .bin, a .npy, or a folder of npy shards."""

import json
import mmap
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokenlane.errors import ConfigError, DataError, StorageError

Dtype = np.dtype[Any]

# llm.c and the nanoGPT speedruns put 256 int32 first: one of these, a version, the token count.
_LLM_C_MAGICS = (20240520, 20240801)
_LLM_C_HEADER_BYTES = 1024
_OTHER_FORMATS = {
    b"PAR1\x15": "is Parquet, which tokenlane.Documents and tokenlane.Loader read",
    b"PK\x03\x04": "is a zip archive, as np.savez and torch.save write. Save it with np.save",
    b"\x1f\x8b\x08": "is compressed with gzip, so it cannot be mapped. Decompress it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd, so it cannot be mapped. Decompress it first",
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    b"MMIDIDX": "is the index of a Megatron dataset. Give the .bin beside it",
}


@dataclass(frozen=True)
class TokenArray:
    """Where the tokens lie in one file, as it was when it was found."""

    path: Path
    dtype: Dtype
    offset: int
    tokens: int
    version: tuple[int, int]

    def map(self) -> NDArray[Any]:
        """It holds a file descriptor for as long as it lives."""
        with _open(self.path) as file:
            if _version(file) != self.version:
                raise StorageError(
                    f"{self.path}: has changed since this dataset was made. Make it again."
                )
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(memory, self.dtype, self.tokens, self.offset)


def find_arrays(path: Path, dtype: Dtype | None) -> list[TokenArray]:
    """Those of a file or of a folder, in order. A `dtype` must agree with any that they state."""
    if path.name.endswith(".offsets.npy"):
        raise ConfigError(f"{path}: holds the documents' offsets, not tokens. Give its folder.")
    return _shards_in(path, dtype) if path.is_dir() else [_array_in(path, dtype)]


def _shards_in(folder: Path, dtype: Dtype | None) -> list[TokenArray]:
    index = folder / "index.json"
    if (folder / "_unfinished").exists():
        raise DataError(
            f"{folder}: `tokenlane tokenize` has not finished here. Run the same command again to "
            "finish it."
        )
    text = b""
    if index.exists():
        with _open(index) as file:
            text = file.read()
    if b'"tokenlane-shards"' not in text:
        raise DataError(
            f"{folder}: is a folder with no index.json of `tokenlane tokenize`. Give its .bin or "
            ".npy files, as a list if there are several."
        )
    try:
        shards = {folder / it["file"]: int(it["tokens"]) for it in json.loads(text)["shards"]}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{index}: is damaged ({error}). Copy it again.") from None
    arrays = [_array_in(path, dtype) for path in shards]
    for array in arrays:
        if array.tokens != shards[array.path]:
            raise DataError(
                f"{array.path}: has {array.tokens:,} tokens, but index.json lists it with "
                f"{shards[array.path]:,}. Copy it again."
            )
    return arrays


def _array_in(path: Path, dtype: Dtype | None) -> TokenArray:
    with _open(path) as file:
        version = _version(file)
        size, head = version[0], file.read(32)
        for start, cause in _OTHER_FORMATS.items():
            if head.startswith(start):
                raise DataError(f"{path}: {cause}.")
        if not head:
            raise DataError(f"{path}: is empty (0 bytes). Copy it again.")
        if head.startswith(np.lib.format.MAGIC_PREFIX):  # np.memmap leaves a .npy without it.
            stated, offset, tokens = _read_npy_header(path, file)
        elif size > _LLM_C_HEADER_BYTES and struct.unpack_from("<i", head)[0] in _LLM_C_MAGICS:
            offset, tokens = _LLM_C_HEADER_BYTES, struct.unpack_from("<I", head, 8)[0]
            wide = size - offset == 4 * tokens
            stated = np.dtype("<u4" if wide else "<u2")
        elif dtype is None:
            raise ConfigError(
                f'{path}: does not say what type its tokens have. Give dtype="uint16", as nanoGPT '
                "writes, or whichever it was written with."
            )
        else:
            stated, offset, tokens = dtype, 0, -(-size // dtype.itemsize)
    if dtype is not None and dtype.name != stated.name:
        raise ConfigError(f"{path}: holds {stated.name}, and dtype is {dtype}. Leave dtype out.")
    if size != offset + tokens * stated.itemsize:
        raise DataError(
            f"{path}: has {size:,} bytes, and {tokens:,} tokens of {stated.name} would make "
            f"{offset + tokens * stated.itemsize:,}. It is cut short, or of another type."
        )
    return TokenArray(path, stated, offset, tokens, version)


def _read_npy_header(path: Path, file: BinaryIO) -> tuple[Dtype, int, int]:
    """The type, the offset of the first token, and their count."""
    formats = np.lib.format
    file.seek(0)
    try:
        first = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        shape, by_columns, dtype = read(file)
    except ValueError as error:
        raise DataError(f"{path}: its header is damaged ({error}). Copy it again.") from None
    if dtype.kind not in "iu":
        raise DataError(f"{path}: holds {dtype}, not integers. Save one flat array of token ids.")
    if by_columns:
        raise DataError(f"{path}: is stored by columns. Save np.ascontiguousarray() of it.")
    return dtype, file.tell(), int(np.prod(shape))


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise StorageError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
