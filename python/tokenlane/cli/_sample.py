"""What a source's documents are like: from all of a small source, and a sample of a large one.

It reads through `Documents` and `Loader`, so it sees what a `Source`'s settings leave of the files.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokenlane._config.checks import MAX_ID
from tokenlane._config.targets import targets_of
from tokenlane._map.keys import Int64s
from tokenlane._spec.loader import LoaderSpec
from tokenlane.documents import Documents
from tokenlane.errors import TokenlaneWarning
from tokenlane.loader import Loader
from tokenlane.source import Source

# A sample reads at the fewest places, and at more while their row groups stay within the tokens.
_FEWEST_PLACES, _MOST_PLACES = 16, 512
_MOST_TOKENS_SCANNED = 2**27
_MOST_DOCUMENTS = 2**22
_MOST_TOKENS_DECODED = 2**22
_READING = ("column", "index", "cache_dir", "storage_options")
_BLOCK_TOKENS, _MOST_BLOCKS = 2**17, 2**20  # Small blocks spread the lanes evenly.


@dataclass(frozen=True)
class Targets:
    tokens_read: int
    targets: int
    padding: int  # Tokens whose stored `attention_mask` is 0.
    is_sample: bool


class Sample:
    """Reads one source alone, with no weight.

    Args:
        spec: That of the loader that it is a source of.
        row_groups: With `largest_row_group`, in tokens, it tells what reading at a place costs.
    """

    def __init__(
        self, source: Source, spec: LoaderSpec, row_groups: int, largest_row_group: int
    ) -> None:
        self._source, self._spec = replace(source, weight=None, eos=None, max_epochs=None), spec
        self._reading = {it: getattr(spec, it) for it in _READING}
        self._row_groups = row_groups
        places = _MOST_TOKENS_SCANNED // largest_row_group
        self._places = int(np.clip(places, _FEWEST_PLACES, _MOST_PLACES))

    def lengths(self) -> Int64s:
        """Of all documents, or of short runs in which each is as likely to be. With no EOS."""
        rows = replace(self._source, boundaries=None)  # A row is what must fit a sequence.
        with _quietly():
            documents = Documents(rows, cache_bytes=0, **self._reading)
        count, places = len(documents), self._places
        if self._row_groups <= places and count <= _MOST_DOCUMENTS:
            return documents.lengths()
        # A quarter of a row group's documents mostly lie in one.
        run = max(min(count // self._row_groups // 4, _MOST_DOCUMENTS // places), 1)
        # Equal steps could meet each file at the same spot.
        starts = (np.arange(places) + np.random.default_rng(0).random(places)) * count / places
        chosen = (starts.astype(np.int64)[:, None] + np.arange(run)) % count
        return documents.lengths(np.unique(chosen))

    def count_sequences(self, eos: int | None) -> int:
        """How many one pass gives, with that EOS added."""
        same = ("seq_len", "packing", "block_tokens", "truncate", "lanes")
        given = {name: getattr(self._spec, name) for name in same}
        with self._open(batch_size=1, eos=eos, **given) as loader:
            return len(loader)

    def targets(self, columns: list[str], tokens: int) -> Targets:
        """From one step of a loader, which has a sequence from each lane's stretch of the storage.

        Args:
            tokens: As many as the source has, or a few more.

        Raises:
            DataError: A file lacks one of the columns, or it has no value for each token.
        """
        with self._open(
            seq_len=-(-min(tokens, _MOST_TOKENS_DECODED) // self._places),
            batch_size=self._places,
            lanes=self._places,
            block_tokens=min(max(_BLOCK_TOKENS, tokens // _MOST_BLOCKS), MAX_ID),
            extra_columns=dict.fromkeys(columns, 1),
        ) as loader:
            batch, is_sample = loader.batch_at(0), len(loader) > 1
        targets = targets_of(batch)
        assert targets is not None
        padding = np.count_nonzero(batch.extra.get("attention_mask", 1) == 0)
        return Targets(int(batch.lengths.sum()), int(targets.sum()), int(padding), is_sample)

    def _open(self, **settings: Any) -> Loader:
        settings |= {"rank": 0, "world_size": 1, "repeat": False, **self._reading}
        with _quietly():
            return Loader(self._source, **settings)


def _quietly() -> Any:
    """Warnings would come again, or be about settings that are not the user's."""
    return warnings.catch_warnings(action="ignore", category=TokenlaneWarning)
