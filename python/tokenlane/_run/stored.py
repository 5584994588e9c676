"""A source's files, and what their columns mean."""

import contextlib
import functools
import itertools
from collections.abc import Sequence, Set

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Wanted
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._config.targets import ANSWER_COLUMNS, OTHER_SPELLINGS, TARGET_COLUMNS
from tokenlane._run.column_types import ColumnType, is_plain, types_in
from tokenlane._run.labels import StoredLabels
from tokenlane._run.layout import has_huge_pages
from tokenlane._run.samples import Sample, joined, marks_only_padding, spread, take_samples
from tokenlane._spec.loader import LoaderSpec
from tokenlane.checkpoint import NO_EOS
from tokenlane.errors import ConfigError, DataError, StorageError

AS_STORED = "To take the ids as they are and train on each, give stored_targets=False."

_MASK = "attention_mask"
_MASKS_OF_NO_TARGETS = (_MASK, "special_tokens_mask")
_NEMO_STARTS = "seq_start_id"  # Beside it, NeMo and Megatron-Bridge store a shifted loss_mask.
_BOUNDARIES = ("seq_lengths", "seq_lens", _NEMO_STARTS, "cu_seqlens", "position_ids")
# Up to so many tokens, a pass looks for padding that the samples do not show.
_MOST_TOKENS_SEARCHED = 2**27


class StoredSource:
    """All of a source that depends on neither a selection nor the order.

    Args:
        literal: For a stored run, which must go on with the tokens and pieces that it had: nothing
            that changes those is taken from the files unless the user named it.

    Attributes:
        unpad: The column by which padding is dropped.
        boundaries: The column by which packed rows are parted.
        inferred: The names of the settings that it has taken from the files. None if `literal`.
        spared: The ids between its documents, which a masking kernel must leave.
        stored_targets: The columns that it reads without being named.
        labels: What its column of that name holds.
        shifted: Those of its columns that mostly hold each token's value one place early.
        sampled_eos: The `eos`, if only samples say whether its documents end with it.
    """

    def __init__(self, name: str, spec: LoaderSpec, catalogs: Catalogs, literal: bool) -> None:
        self.name, source = name, spec.source[name]
        self.given, self.is_literal = source, literal
        self.unpad, self.boundaries = source.unpad, source.boundaries
        self._spec, self._named = spec, spec.extra_columns or {}
        self.inferred: list[str] = []
        self.stored_targets: list[str] = []
        self.shifted: set[str] = set()
        self.labels = StoredLabels()
        self._numbers_documents = False
        self._spelt: dict[str, str] = {}
        self._open(catalogs)
        self.stored_columns = self._list_columns()
        self._spelt = self._spellings()
        self.stored_columns |= self._spelt.keys()
        if spec.stored_targets is not False:
            if not literal:
                self.find_padding(must_drop=spec.transform is not None)
                self._find_boundaries()
            self._open_with_targets(catalogs)
            self._find_shift()
        files = self._files
        eos = spec.eos if source.eos is None else None if source.eos is False else source.eos
        self.given_eos = eos
        self.own_eos = None if eos == spec.eos else NO_EOS if eos is None else eos
        self.added_eos, self.has_huge_pages = eos_to_add(files, eos), has_huge_pages(files)
        self.sampled_eos = None if literal else self.added_eos
        if self.sampled_eos is not None and self._has_eos(self.sampled_eos):
            self.added_eos = None
            self.inferred.append("eos")
        self.spared: Set[int] = set()
        if spec.transform and not literal:
            marks = [(it.recorded_eos, it.hints.ends_with, it.hints.starts_with) for it in files]
            ids = {it for it in itertools.chain([eos], *marks) if it is not None and it >= 0}
            self.spared = spec.transform._would_mask(ids)
            self.inferred += ["special_ids"] * bool(self.spared)

    @property
    def answer_columns(self) -> list[str]:
        """Those that tell its targets from tokens that are only there to be read, as a prompt."""
        is_used = self._spec.stored_targets is not False
        return [it for it in ANSWER_COLUMNS if is_used and it in self.aligned]

    @property
    def bulk(self) -> int:
        """About how many times the usual memory a token takes, with its lists."""
        return 1 + 2 * sum(it.width or 0 for own in self.column_types.values() for it in own)

    @property
    def is_packed(self) -> bool:
        """Whether a stored row may hold several documents."""
        return bool(self.boundaries or self._numbers_documents)

    def joins_documents(self, files: Sequence[_core.IndexedFile]) -> bool:
        """Whether its rows do hold several. Positions may only count each row's tokens."""
        if _kind_of(self.boundaries) != _core.Boundaries.POSITIONS:
            return self.is_packed
        samples = self.samples(files, len(self.aligned) + 1)
        return any(np.sum(np.diff(it.values) < 0) >= len(it.edges) - 1 for _, it in samples)

    @functools.cached_property
    def vocabularies(self) -> dict[str, str]:
        """The marks of the tokenizers that made its shards, each with the file that records it."""
        marked = (it for it in self.catalog.survey.shard_indexes if it.tokenizer_mark)
        return {it.tokenizer_mark: f"{it.path} ({it.tokenizer_name})" for it in marked}

    def reading(
        self,
        blocks: _core.Blocks,
        columns: Sequence[tuple[str, int]],
        exclusions: _core.Exclusions,
        keeps: bool,
        checks_eos: bool,
        filling: _core.Filling | None,
    ) -> _core.Reading:
        """Where its files do not say otherwise, each token is a target, and so is an added EOS."""
        aligned = []
        for name, fill in columns:
            if name in self._named:
                aligned.append(_core.Aligned(self.aligned[name], fill))
            elif name == "labels":
                aligned.append(_core.Aligned(self.aligned.get(name, 0), self.added_eos or 0))
            else:
                aligned.append(_core.Aligned(self.aligned.get(name, _core.ONES), 1))
        eos = self.sampled_eos if checks_eos else None
        boundaries = _kind_of(self.boundaries)
        return _core.Reading(blocks, aligned, boundaries, exclusions, keeps, eos, filling)

    def targets_by(self, name: str, values: NDArray[np.int32]) -> NDArray[np.bool_]:
        """The tokens that one of its columns leaves as targets, if it is stored as most is."""
        allowed = _allowed_by(name, values, self.labels)
        return np.roll(allowed, name in self.shifted)

    def samples(self, files: Sequence[_core.IndexedFile], *columns: int) -> list[list[Sample]]:
        """Of its catalog's files, or of a selection's: at each place the ids, then the columns."""
        return _sample(self.catalog.store, self.catalog.index.columns, files, columns)

    def labels_in(self, files: Sequence[_core.IndexedFile]) -> StoredLabels:
        return _labels_in(self.samples(files, *map(self.aligned.__getitem__, self.answer_columns)))

    # Opening

    @property
    def _files(self) -> list[_core.IndexedFile]:
        return [file for file in self.catalog.files if file.tokens]

    def _open(self, catalogs: Catalogs) -> None:
        names = [*self._named, *self.stored_targets]
        self.aligned = {it: number for number, it in enumerate(names, 1)}  # In the index.
        columns: list[Wanted] = [(self.given.column or self._spec.column, _core.Role.TOKENS)]
        columns += [(it, _core.Role.ALIGNED) for it in self._named]
        columns += [(self._spelt.get(it, it), _core.Role.ALIGNED) for it in self.stored_targets]
        if self.boundaries:
            by_token = _kind_of(self.boundaries) == _core.Boundaries.POSITIONS
            columns.append((self.boundaries, _core.Role.ALIGNED if by_token else _core.Role.TOKENS))
        for column, _ in columns:
            if column and not self.given._shows(column):
                raise ConfigError(
                    f"source {self.name!r} is a Dataset that does not show the column {column!r}. "
                    "Give one that does, or leave the column out."
                )
        self.selections = catalogs.open(self.name, columns)
        self.catalog = self.selections.catalog
        self.column = self.catalog.index.columns[0]
        self.column_types: dict[str, dict[ColumnType, str]] = {}
        for number, (column, _) in enumerate(columns[1:], 1):
            name = [*names, ""][number - 1]
            types = self.column_types[name] = types_in(self._files, number)
            if name in ("", *TARGET_COLUMNS) and not is_plain(types):
                kind, path = next(it for it in types.items() if not is_plain([it[0]]))
                raise DataError(
                    f'{path}: column "{column}" has {kind}. Save one integer for each token, or '
                    "give the column another name."
                )

    def _open_with_targets(self, catalogs: Catalogs) -> None:
        found = self.stored_columns - {*self._named}
        self.stored_targets = [
            it for it in TARGET_COLUMNS if it in found and self._spelt.get(it, it) != self.unpad
        ]
        try:
            self._open(catalogs)
        except DataError as error:
            used = ", ".join(filter(None, [*self.stored_targets, self.boundaries]))
            raise DataError(
                f"{error} Its ids are read with {used}. If only some files have those, make them a "
                "source of their own. For labels that are a text of their own, as a "
                f"sequence-to-sequence model takes them, use a TableLoader. {AS_STORED}"
            ) from None

    def _list_columns(self) -> set[str]:
        """The other lists in any of its files. An index before version 3 does not name them."""
        files = self._files
        found = {name for it in files for name in it.list_columns}
        wanted, store = [_core.WantedColumn(self.column, _core.Role.TOKENS)], self.catalog.store
        for file in [it for it in files[:4] if it.reader.name in ("Parquet", "Arrow")]:
            with contextlib.suppress(DataError, StorageError):  # The run may go on without it.
                if not found:
                    (again,) = _core.build_index(store, [file], wanted, _core.Index(), None).files
                    found = {self.column, *again.list_columns}
        return set(filter(self.given._shows, found)) - {self.column}

    def _spellings(self) -> dict[str, str]:
        """The columns of targets that go by another name, such as `chosen_labels`."""
        spelt = {
            name: self._prefix + it
            for name in TARGET_COLUMNS
            for it in reversed((name, *OTHER_SPELLINGS.get(name, ())))
            if self._prefix + it in self.stored_columns - {*self._named, self.unpad}
            if name != "labels" or it == name or self._repeats_ids(self._prefix + it)
        }
        return {name: it for name, it in spelt.items() if it != name}

    @property
    def _prefix(self) -> str:
        return self.column.removesuffix("input_ids") if self.column.endswith("input_ids") else ""

    # What the files mean

    def _sample_list(self, name: str) -> list[list[Sample]]:
        """The ids, and a column that it is not opened for. None if it lacks or cannot read that."""
        if name not in self.stored_columns:
            return []
        store, files = self.catalog.store, self._files
        columns = [
            (self.column, _core.Role.TOKENS),
            (name := self._spelt.get(name, name), _core.Role.ALIGNED),
        ]
        wanted = [_core.WantedColumn(*it) for it in columns]
        some = spread([it for it in files if name in it.list_columns] or files)
        try:
            index = _core.build_index(store, some, wanted, _core.Index(), None)
        except (DataError, StorageError):  # Reading it with the tokens raises that again.
            return []
        if not is_plain(types_in([it for it in index.files if it.tokens], 1)):
            return []
        return _sample(store, index.columns, index.files, [1])

    def _repeats_ids(self, name: str) -> bool:
        """Whether that list holds labels of the tokens, and not the classes of a row, say."""
        return bool((samples := self._sample_list(name)) and _labels_in(samples).are_ids)

    def column_of_prompts(self) -> str | None:
        """One by which, in samples, more tokens are no targets than padding and one for a row."""
        padding = sum(np.count_nonzero(it.values == 0) for _, it in self._sample_list(_MASK))
        for name in ANSWER_COLUMNS:
            if samples := self._sample_list(name):
                found = joined([it for _, it in samples])
                left_out = ~_allowed_by(name, found.values, _labels_in(samples))
                if left_out.sum() > padding + len(found.ends):
                    return name
        return None

    def unknown_mask(self) -> str | None:
        """A column that leaves some tokens out, and whose name does not say what for."""
        for name in sorted(self.stored_columns - {*self._named, self.unpad}):
            is_mask = name.startswith(self._prefix) and name.endswith(("mask", "masks"))
            if is_mask and name not in TARGET_COLUMNS and not name.endswith(_MASKS_OF_NO_TARGETS):
                masks = [it.values for _, it in self._sample_list(name)]
                if any(it.any() and not it.all() for it in masks):
                    return name
        return None

    def find_padding(self, *, must_drop: bool = False) -> None:
        """A mask that is not used to drop padding is read with the tokens, as a stored target."""
        if self.unpad or _MASK in self._named or not (samples := self._sample_list(_MASK)):
            return
        masks = [it for _, it in samples]
        self._numbers_documents = any(it.values.max() > 1 for it in masks)
        is_searched = must_drop or sum(it.tokens for it in self._files) <= _MOST_TOKENS_SEARCHED
        may_be_padded = is_searched or not all(it.values.all() for it in masks)
        if may_be_padded and all(map(marks_only_padding, masks)):
            self.unpad = self._spelt.get(_MASK, _MASK)
            self.inferred.append("unpad")

    def _find_boundaries(self) -> None:
        found = next((it for it in _BOUNDARIES if it in self.stored_columns), None)
        if found and not self.boundaries:
            self.boundaries = found
            self.inferred.append("boundaries")

    def _find_shift(self) -> None:
        """The masks that are stored beside shifted labels go with those."""
        if _NEMO_STARTS in self.stored_columns:
            self.shifted = {"loss_mask"} & self.aligned.keys()
        if "labels" in self.answer_columns:
            self.labels = self.labels_in(self._files)
        if self.labels.are_shifted:
            self.shifted = set(self.answer_columns)

    def _has_eos(self, eos: int) -> bool:
        """Whether it stands between the documents already, as far as samples show."""
        files = self._files
        if files and all(eos in (it.hints.ends_with, it.hints.starts_with) for it in files):
            self.sampled_eos = None
            return files[0].hints.ends_with == eos or self._runs_on
        samples = self.sample_unpadded()
        if not any(len(it.ends) for it in samples):
            return False
        if all(np.all(it.values[it.ends - 1] == eos) for it in samples):
            return True
        if self._runs_on and all(np.all(it.values[it.starts] == eos) for it in samples):
            self.sampled_eos = None
            return True
        return False

    def sample_unpadded(self) -> list[Sample]:
        if self.unpad and not self.unpad.isdecimal():
            return [ids.only(mask.values != 0) for ids, mask in self._sample_list(self.unpad)]
        samples = [ids for (ids,) in self.samples(self._files)]
        return [it.only(it.values != int(self.unpad)) for it in samples] if self.unpad else samples

    @property
    def _runs_on(self) -> bool:
        """Whether each document's last token is followed by the first of the next."""
        is_whole = self.answer_columns or self.is_packed or self._spec.max_documents
        return self._spec.packing == "concat" or not (self._spec.packing or is_whole)


def _sample(
    store: _core.Store, names: list[str], files: Sequence[_core.IndexedFile], columns: Sequence[int]
) -> list[list[Sample]]:
    """Without the places at which a column cannot be read, or has other rows than the ids."""
    places = zip(*(take_samples(store, names, files, it) for it in (0, *columns)), strict=True)
    read = [list(filter(None, it)) for it in places if all(it)]
    return [of for of in read if all(np.array_equal(it.edges, of[0].edges) for it in of)]


def _labels_in(samples: list[list[Sample]]) -> StoredLabels:
    """Each place has the ids, the labels, and any masks that go with those."""
    if not samples:
        return StoredLabels()
    ids, labels, *masks = map(joined, zip(*samples, strict=True))
    is_kept = np.all([it.values for it in masks], axis=0)
    return StoredLabels.shown_by(ids.values, np.where(is_kept, labels.values, -1), ids.starts)


def _allowed_by(name: str, values: NDArray[np.int32], labels: StoredLabels) -> NDArray[np.bool_]:
    allowed: NDArray[np.bool_] = values != (labels.ignored_id if name == "labels" else 0)
    return allowed & (values >= 0)


def _kind_of(boundaries: str | None) -> _core.Boundaries:
    """It goes by the column's name."""
    if not (name := (boundaries or "").lower()):
        return _core.Boundaries.NONE
    if "position" in name:
        return _core.Boundaries.POSITIONS
    has_starts = "start" in name or name.startswith("cu_")
    return _core.Boundaries.STARTS if has_starts else _core.Boundaries.LENGTHS


def eos_to_add(files: list[_core.IndexedFile], eos: int | None) -> int | None:
    """None where `tokenlane tokenize` has ended each document with it already."""
    recorded = {file.recorded_eos: file.info.path for file in files}
    if eos is None or recorded.keys() <= {-1}:
        return eos
    for other, path in recorded.items():
        if other not in (eos, -1):
            raise ConfigError(
                f"{path}: its documents already end with the EOS {other}, and eos is {eos}. "
                "Leave eos out, give this source as Source(..., eos=False), or check the tokenizer."
            )
    if -1 in recorded:
        raise ConfigError(
            f"{recorded[eos]} already ends its documents with the EOS, and {recorded[-1]} does "
            "not. Make them two sources."
        )
    return None
