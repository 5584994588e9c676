"""Native functions that change each sequence in the prefetch threads."""

from __future__ import annotations

import contextlib
import hashlib
import numbers
import os
import re
import struct
from collections.abc import Iterable, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tokenlane._config.checks import MAX_ID, check_bool, check_int
from tokenlane._config.paths import check_local_file
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tokenlane import _core

__all__ = ["Kernel", "get_include"]

_digests: dict[Path, bytes] = {}


def get_include() -> str:
    """The folder of `tokenlane_kernel.h`, for a C compiler's `-I`."""
    return str(_shipped("include"))


class Kernel:
    """A native function that a loader given it as `transform=` calls on each sequence.

    It may change the tokens, and fills `batch.labels`. Nothing is compiled or loaded until a
    loader is made.

    Args:
        library: A shared library built with `tokenlane_kernel.h`, or a `.mojo` file.
        name: The function.
        parameters: What the function gets with each sequence. They are copied now.
        causal: True if each label is for the token before it to predict. The labels then begin as
            those that the batch would have had. False if each is for its own place's output, so
            that no format shifts them. It can be left out if each label is its own token's id.
    """

    causal: bool | None = None
    _special: frozenset[int] | None = None  # Only `masked_lm` has them. They end its parameters.

    def __init__(
        self,
        library: str | os.PathLike[str],
        name: str,
        parameters: bytes | NDArray[Any] = b"",
        *,
        causal: bool | None = None,
    ) -> None:
        self._library = check_local_file("library", library)
        if not os.path.isfile(self._library):
            raise ConfigError(
                f"{self._library}: no such file. Pass the path of a shared library or a .mojo file."
            )
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ConfigError(
                f"name={quoted(name)}: pass the name of a function in {self._library}."
            )
        self._name, self.causal = name, None if causal is None else check_bool("causal", causal)
        self._parameters = _as_bytes(parameters)

    @classmethod
    def masked_lm(
        cls,
        *,
        mask_id: int,
        vocab_size: int,
        special_ids: Iterable[int] = (),
        rate: float = 0.15,
        mask_share: float = 0.8,
        random_share: float = 0.1,
    ) -> Self:
        """BERT's corruption, as a Mojo kernel.

        Each token is chosen with probability `rate`, and is then its own label. Of the chosen,
        `mask_share` become `mask_id`, `random_share` become any id under `vocab_size`, and the rest
        stay. It never chooses `special_ids`, or an EOS that is given or recorded.
        """
        vocab_size = check_int("vocab_size", vocab_size, 1, MAX_ID + 1)
        mask_id = check_int("mask_id", mask_id, 0, MAX_ID)
        if not isinstance(special_ids, Iterable):
            raise ConfigError(f"special_ids={quoted(special_ids)}: pass a list of ids.")
        special = {check_int("an id in special_ids", id_, 0, MAX_ID) for id_ in special_ids}
        rate = _share("rate", rate)
        mask_share = _share("mask_share", mask_share)
        changed = mask_share + _share("random_share", random_share)
        if changed > 1 + 1e-9:
            raise ConfigError(
                f"mask_share={mask_share} and random_share={random_share}: their sum must not "
                "be over 1."
            )
        bounds = [round(rate * share * 2**31) for share in (mask_share, min(changed, 1), 1)]
        parameters = _as_words([*bounds, mask_id, vocab_size])
        kernel = cls(_shipped("mojo") / "masked_lm.mojo", "masked_lm", parameters, causal=False)
        kernel._special = frozenset(special)
        return kernel

    def _would_mask(self, ids: Set[int]) -> Set[int]:
        return set() if self._special is None else ids - self._special

    def load(self, cache_dir: Path, spared: Set[int] = frozenset()) -> _core.Transform:
        """Load the function, after compiling a `.mojo` file that `cache_dir` does not have.

        A loader calls this as it is made. For `masked_lm`, `spared` are more `special_ids`.
        """
        from tokenlane import _core
        from tokenlane._kernels import mojo

        origin = library = str(self._library)
        if self._library.suffix.lower() == ".mojo":
            interface = _shipped("mojo") / "tokenlane.mojo"
            library = mojo.library_for(self._library, self._name, interface, cache_dir)
        else:
            _refuse_if_changed(self._library)
        special = [] if self._special is None else _runs(self._special | spared)
        return _core.Kernel(library, origin, self._name, self._parameters + _as_words(special))

    def __repr__(self) -> str:
        return f"Kernel({str(self._library)!r}, {self._name!r}, <{len(self._parameters)} bytes>)"


def _shipped(folder: str) -> Path:
    """A folder of ext/: inside an installed package, or where it lies in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / folder
    return installed if installed.is_dir() else package.parents[1] / "ext" / folder


def _refuse_if_changed(library: Path) -> None:
    """Asked for a path that it has loaded, dlopen gives the old code, whatever lies there now."""
    with contextlib.suppress(OSError), library.open("rb") as file:  # Else dlopen will say why.
        digest = hashlib.file_digest(file, "sha256").digest()
        if _digests.setdefault(library, digest) != digest:
            raise ConfigError(
                f"{library}: it has changed since this process loaded it. Start Python again, or "
                "give the new build another name."
            )


def _as_bytes(parameters: Any) -> bytes:
    advice = "Pass bytes, as from struct.pack, or a NumPy array of numbers."
    try:
        view = memoryview(parameters)
    except (TypeError, ValueError):
        raise ConfigError(
            f"parameters: {type(parameters).__name__} is no buffer. {advice}"
        ) from None
    if view.format == "O":
        raise ConfigError(f"parameters: the array holds Python objects. {advice}")
    return view.tobytes()


def _share(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ConfigError(f"{name} is {quoted(value)}; give a number from 0 to 1.")
    return float(value)


def _as_words(numbers: list[int]) -> bytes:
    return struct.pack(f"{len(numbers)}I", *numbers)


def _runs(ids: Set[int]) -> list[int]:
    """The first id and the count of each run, since tokenizers reserve hundreds in a row."""
    firsts = sorted(id_ for id_ in ids if id_ - 1 not in ids)
    lasts = sorted(id_ for id_ in ids if id_ + 1 not in ids)
    runs = zip(firsts, lasts, strict=True)
    return [word for first, last in runs for word in (first, last - first + 1)]
