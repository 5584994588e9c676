"""The selections of one catalog: found where they were kept, or worked out together in one pass."""

import contextlib
import io
import json
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, key_of
from tokenlane._catalog.passes import Pass
from tokenlane._catalog.run_index import RunIndex
from tokenlane._config.source_parts import Selection
from tokenlane._selection.chooser import Chooser
from tokenlane._selection.chosen import Choice, Chosen, ChosenWriter
from tokenlane._support.atomic import written_whole
from tokenlane._support.quoting import quoted
from tokenlane._support.warn import warn
from tokenlane.errors import DataError, TokenlaneError

if TYPE_CHECKING:
    from tokenlane._selection.without import Keys

BY_DOCUMENT = _core.Cut(_core.Packing.ROWS, 2**21, None, 1)
_HELD_BYTES = 2**17  # A selection up to this size is in memory.
_MOST_FILES_OPEN = 64


class Need(NamedTuple):
    selection: Selection
    cut: _core.Cut


class Selections:
    """`earlier` is the catalog's identity before a move, by which `saved` knows its selections."""

    def __init__(
        self, catalog: Catalog, saved: Sequence[RunIndex] = (), earlier: str | None = None
    ) -> None:
        self.catalog = catalog
        self.chosen: dict[str, Chosen] = {}  # By key.
        self._saved, self._earlier = saved, earlier
        self._keys: dict[str | int, Keys] = {}

    def files(self, selection: Selection) -> list[_core.IndexedFile]:
        """The catalog's, as a prepared selection leaves them."""
        files = self.catalog.files
        return self.chosen[self._key(selection)].views(files) if selection else files

    def digest(self, selection: Selection) -> str | None:
        return self.chosen[self._key(selection)].digest if selection else None

    def left_out(self, selection: Selection) -> int | None:
        """How many rows its `without` matched, if it has one."""
        return None if selection.without is None else self.chosen[self._key(selection)].left_out

    def is_saved(self, selection: Selection) -> bool:
        """Whether one of the saved indexes has it."""
        keys = self._key(selection), self._key(selection, self._earlier)
        return any(saved.selection(key) for saved in self._saved for key in keys)

    def blocks(self, need: Need) -> _core.Blocks:
        self.prepare([need])
        catalog, files = self.catalog, self.files(need.selection)
        if not any(it.tokens for it in files):
            raise DataError(f"{catalog.where}: {self._why_empty(need.selection)}")
        keys = self._keys_of(need.selection)
        if keys and not self.left_out(need.selection) and not keys.is_empty:
            warn(f"{catalog.where}: no row matches without=. Check its columns and values.")
        index = _core.Index(catalog.index.columns, files)
        return _core.Blocks(self.catalog.store, index, need.cut)

    def prepare(self, needs: Sequence[Need]) -> None:
        if not any(it.tokens for it in self.catalog.files):
            raise DataError(
                f"{self.catalog.where}: holds no token: it has no rows, or only empty ones. Check "
                "the path and the column."
            )
        for need in needs:
            self.catalog.prepare(BY_DOCUMENT if need.selection else need.cut)
        # A pass gives both sides of a holdout, so that validation needs none of its own.
        wanted = [it for it in needs if it.selection]
        sides = [Need(side, cut) for selection, cut in wanted for side in selection.sides]
        while (lacking := [it for it in sides if not self._has(it)]) and not all(
            map(self._has, wanted)
        ):
            self._work_out(lacking)

    def _why_empty(self, selection: Selection) -> str:
        given = ", ".join(f"{key}={quoted(it)}" for key, it in selection.arguments().items())
        if not selection.is_held_out:
            cause = given or "another source's holdout"
            return f"no token is left with {cause}. Choose more."
        rows = sum(file.rows for file in self.catalog.files)
        return (
            f"no token is left in its holdout with {given}, out of {rows:,} rows. Raise holdout "
            "for training and validation alike, or validate without this source."
        )

    def _key(self, selection: Selection, identity: str | None = None) -> str:
        """Saved indexes go by it, so it never changes."""
        keys, catalog = self._keys_of(selection), self.catalog
        settings = [selection.where, keys and keys.identity, selection.unpad]
        assert selection.rule or not selection.holdout, "the run has given its holdout no rule"
        side = [selection.rule.key if selection.rule else "None", selection.is_held_out]
        return key_of(identity or catalog.identity, catalog.index.columns[0], *settings, *side)

    def _keys_of(self, selection: Selection) -> "Keys | None":
        if (without := selection.without) is None:
            return None
        name = without if isinstance(without, str) else id(without)
        if name not in self._keys:
            from tokenlane._selection.without import Keys  # It imports pyarrow.

            self._keys[name] = Keys(without, self.catalog.access)
        return self._keys[name]

    def _has(self, need: Need) -> bool:
        key = self._key(need.selection)
        if key not in self.chosen:
            before_move = self._earlier and self._find(self._key(need.selection, self._earlier))
            if found := before_move or self._find(key):
                self.chosen[key] = found
        return key in self.chosen and (
            not need.cut.has_bins
            or all(it.is_prepared(need.cut, False) for it in self.files(need.selection))
        )

    def _find(self, key: str) -> Chosen | None:
        for saved in self._saved:
            if place := saved.selection(key):
                return _open(self.catalog.access.storage, *place)
        storage = _core.Storage()  # Apart, since a loader's counts are of the data alone.
        with contextlib.suppress(TokenlaneError):  # One that is damaged is worked out again.
            if entry := storage.find(str(self.catalog.access.cache_dir / f"{key}.selection")):
                return _open(storage, entry.info, range(entry.info.size))
        return None

    def _work_out(self, needs: Sequence[Need]) -> None:
        catalog, files = self.catalog, self.catalog.files
        selections = {self._key(need.selection): need.selection for need in needs}
        keys = {key: it for key, of in selections.items() if (it := self._keys_of(of))}
        cuts = {(self._key(it), cut.bins_key): cut for it, cut in needs if cut.has_bins}
        named_cuts = [(key, cut) for (key, _), cut in cuts.items()]
        chooser = Chooser(catalog.store, files, selections, keys, named_cuts)

        def finish(done: Pass) -> None:
            if cuts:
                bins = ((n, json.loads(read("bins"))) for n, read in done.results())
                catalog.update({n: _core.with_bins(files[n], it) for n, it in bins})
            for first in range(0, len(selections), _MOST_FILES_OPEN):
                self._put_together(done, list(selections)[first:][:_MOST_FILES_OPEN])

        purpose, numbered = [sorted(selections), sorted(cuts)], dict(enumerate(files))
        catalog.make_pass(purpose, numbered, chooser.choose, finish, reads_all=chooser.reads_all)

    def _put_together(self, done: Pass, keys: list[str]) -> None:
        folder = self.catalog.access.cache_dir
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                paths = [folder / f"{key}.selection" for key in keys]
                _write(done, keys, [stack.enter_context(written_whole(it)) for it in paths])
            self.chosen |= {key: it for key in keys if (it := self._find(key))}
        except OSError as error:
            self.catalog.indexing.refuse_unwritable(folder, error)
            buffers = [io.BytesIO() for _ in keys]
            _write(done, keys, buffers)
            for key, held in zip(keys, (it.getvalue() for it in buffers), strict=True):
                info = _core.FileInfo(self.catalog.where)
                self.chosen[key] = Chosen(self.catalog.store, info, range(len(held)), held)


def _open(store: _core.Store, info: _core.FileInfo, span: range) -> Chosen:
    held = store.read(info, span.start, len(span)) if len(span) <= _HELD_BYTES else b""
    return Chosen(store, info, span, held)


def _write(done: Pass, keys: Sequence[str], files: Sequence[IO[bytes]]) -> None:
    writers = list(map(ChosenWriter, files))
    for _, read in done.results():
        for key, writer in zip(keys, writers, strict=True):
            writer.add(Choice.from_bytes(read(key)))
    for writer in writers:
        writer.finish()
