"""The selections of one catalog: found where they were kept, or worked out together in one pass."""

import contextlib
import functools
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, identity_of, key_of
from tokenlane._catalog.passes import Pass
from tokenlane._catalog.run_index import RunIndex
from tokenlane._config.ranks import advise
from tokenlane._config.source_parts import Selection
from tokenlane._selection.chooser import Chooser
from tokenlane._selection.chosen import Choice, Chosen, ChosenWriter, from_names
from tokenlane._support.atomic import written_whole
from tokenlane._support.quoting import quoted
from tokenlane.errors import DataError, TokenlaneError

if TYPE_CHECKING:
    from tokenlane._selection.without import Keys

BY_DOCUMENT = _core.Cut(_core.Packing.ROWS, 2**21, None, 1)
_HELD_BYTES = 2**17  # A selection up to this size is in memory.
_CHECKED_BYTES = 2**26  # In all. Others are checked as they are used, and by `tokenlane index`.
_MOST_FILES_OPEN = 64


class Need(NamedTuple):
    selection: Selection
    cut: _core.Cut


class Entry(NamedTuple):
    """One layer of a file. With the same tag, the same is chosen of it."""

    file: int
    layer: int
    tag: int


class Selections:
    """`earlier` is the catalog's identity before a move, by which `saved` knows its selections."""

    def __init__(
        self, catalog: Catalog, saved: Sequence[RunIndex] = (), earlier: str | None = None
    ) -> None:
        self.catalog = catalog
        self.chosen: dict[str, Chosen] = {}  # By key.
        self.rests: set[str] = set()  # The keys of those that are the rest of an epoch.
        self.moved: set[str] = set()  # The keys that some of those had before a move.
        self._saved, self._earlier, self._to_check = saved, earlier, _CHECKED_BYTES
        self._keys: dict[str | int, Keys] = {}

    @property
    def aliases(self) -> dict[str, str]:
        """The key of each that is chosen, by the one that a checkpoint leads to."""
        named = ((key, it.digest) for key, it in self.chosen.items())
        return {key if key in self.rests else self._alias(it): key for key, it in named if it}

    def files(self, selection: Selection) -> list[_core.IndexedFile]:
        """The catalog's, as a prepared selection leaves them. Then their further layers."""
        files = self.catalog.files
        return self.chosen[self._key(selection)].views(files) if selection else files

    def entries(self, selection: Selection) -> list[Entry]:
        """What each of `files()` is."""
        if not selection:
            return [Entry(number, 0, 0) for number in range(self.catalog.fingerprint.files)]
        chosen = self.chosen[self._key(selection)]
        return [Entry(at, layer, chosen.layers[at][layer].tag) for layer, at in chosen.places]

    def described(self, selection: Selection) -> dict[str, str] | None:
        """For a checkpoint: a digest of each setting, since their text may be private."""
        keys = self._keys_of(selection)
        given = selection.arguments() | {"without": keys and keys.identity, "holdout": None}
        told = {name: key_of(it)[:16] for name, it in given.items() if it}
        return told if told and self.digest(selection) else None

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
        if keys and not (self.left_out(need.selection) or keys.names_files or keys.is_empty):
            advise(f"{catalog.where}: no row matches without=. Check its columns and values.")
        if digest := self.digest(need.selection):
            catalog.cache.note(self._alias(digest), self._key(need.selection))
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
        while (lacking := [it for it in sides if not self.has(it)]) and not all(
            map(self.has, wanted)
        ):
            self._work_out(lacking)

    def forget(self, selection: Selection) -> None:
        """One that was worked out again, and is not what it was."""
        if selection.recalled:
            del self.chosen[key := self._key(selection)]
            with contextlib.suppress(OSError):
                self._cached(key).unlink()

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
        if selection.recalled:
            return self._alias(selection.recalled)
        keys, catalog = self._keys_of(selection), self.catalog
        settings = [selection.where, keys and keys.identity, selection.unpad]
        assert selection.rule or not selection.holdout, "the run has given its holdout no rule"
        side = [selection.rule.key if selection.rule else "None", selection.is_held_out]
        if selection.times or selection.fraction:
            side += [repr(selection.times), str(selection.fraction)]
        return key_of(identity or catalog.identity, catalog.index.columns[0], *settings, *side)

    def _cached(self, key: str) -> Path:
        """The number changes when the same settings come to choose other rows."""
        return self.catalog.access.cache_dir / f"{key}.2.selection"

    def _alias(self, digest: str) -> str:
        """The key by which a checkpoint finds it."""
        return key_of(self.catalog.fingerprint.digest, digest)

    def _keys_of(self, selection: Selection) -> "Keys | None":
        if (without := selection.without) is None:
            return None
        name = without if isinstance(without, str) else id(without)
        if name not in self._keys:
            from tokenlane._selection.without import Keys  # It imports pyarrow.

            self._keys[name] = Keys(without, self.catalog.access)
        return self._keys[name]

    def has(self, need: Need) -> bool:
        key = self._key(need.selection)
        if key not in self.chosen:
            earlier_key = self._key(need.selection, self._earlier)
            if before_move := earlier_key != key and self.find(earlier_key):
                self.moved.add(earlier_key)
            if found := before_move or self.find(key):
                self.chosen[key] = found
        return key in self.chosen and (
            not need.cut.has_bins
            or all(it.is_prepared(need.cut, False) for it in self.files(need.selection))
        )

    def find(self, key: str) -> Chosen | None:
        """In a saved index or in the cache. There, one that is damaged is as good as none."""
        catalog = self.catalog
        for saved in self._saved:
            if place := saved.selection(saved.aliases.get(key, key)):
                return _open(catalog.access.storage, *place)
        storage = _core.Storage()  # Apart, since a loader's counts are of the data alone.
        for own in filter(None, [key, catalog.cache.noted(key)]):
            with contextlib.suppress(TokenlaneError):
                if entry := storage.find(str(self._cached(own))):
                    chosen = _open(storage, entry.info, range(entry.info.size))
                    if chosen.size <= self._to_check or catalog.indexing.part is not None:
                        all(map(chosen.choices, range(len(chosen.layers))))
                        self._to_check -= chosen.size
                    return chosen
        return None

    def _work_out(self, needs: Sequence[Need]) -> None:
        catalog, files = self.catalog, self.catalog.files
        selections = {self._key(need.selection): need.selection for need in needs}
        keys = {key: it for key, of in selections.items() if (it := self._keys_of(of))}
        cuts = {(self._key(it), cut.bins_key): cut for it, cut in needs if cut.has_bins}
        named_cuts = [(key, cut) for (key, _), cut in cuts.items()]
        chooser = Chooser(catalog.store, files, selections, keys, named_cuts)
        before, known = self._of_earlier_files(selections, named_cuts)

        def layers(done: Pass, some: list[str]) -> Iterator[list[list[Choice]]]:
            results = done.results()
            for number in range(len(files)):
                if number in known:
                    yield [
                        before[key].choices(known[number], with_count=number == min(known))
                        for key in some
                    ]
                else:
                    _, read = next(results)
                    yield [from_names(key, read) for key in some]

        def finish(done: Pass) -> None:
            if cuts:
                bins = ((n, json.loads(read("bins"))) for n, read in done.results())
                catalog.update({n: _core.with_bins(files[n], it) for n, it in bins})
            for first in range(0, len(selections), _MOST_FILES_OPEN):
                some = list(selections)[first:][:_MOST_FILES_OPEN]
                self.keep(some, functools.partial(layers, done, some))

        lacking = {number: it for number, it in enumerate(files) if number not in known}
        purpose = [sorted(selections), sorted(cuts), "in layers"]
        catalog.make_pass(purpose, lacking, chooser.choose, finish, reads_all=chooser.reads_all)

    def _of_earlier_files(
        self, selections: Mapping[str, Selection], cuts: Sequence[tuple[str, _core.Cut]]
    ) -> tuple[dict[str, Chosen], dict[int, int]]:
        """Those selections before files were added or removed, and the files that they hold for.

        Each such file has its number now, and then.
        """
        files = self.catalog.files
        for earlier in self.catalog.earlier_files():
            identity = identity_of(earlier)
            found = {key: self.find(self._key(it, identity)) for key, it in selections.items()}
            before = {key: it for key, it in found.items() if it}
            if len(before) < len(found):
                continue
            numbers = {identity_of([it]): number for number, it in enumerate(earlier)}
            known = {now: numbers.get(identity_of([it]), -1) for now, it in enumerate(files)}
            has_all = sum(it >= 0 for it in known.values()) == len(earlier)
            if not has_all and any(it.left_out for it in before.values()):
                continue  # It does not say in which files `without` matched.
            return before, {
                now: then
                for now, then in known.items()
                if then >= 0
                if all(
                    before[key].view_of(files[now], layer).is_prepared(cut, False)
                    for key, cut in cuts
                    for layer in before[key].layers[then]
                )
            }
        return {}, {}

    def keep(self, keys: list[str], layers: Callable[[], Iterable[list[list[Choice]]]]) -> None:
        """Write selections into the cache. `layers` gives each file's, for each of the keys."""
        folder = self.catalog.access.cache_dir
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                paths = [self._cached(key) for key in keys]
                _write(layers(), [stack.enter_context(written_whole(it)) for it in paths])
            self.chosen |= {key: it for key in keys if (it := self.find(key))}
        except OSError as error:
            self.catalog.indexing.refuse_unwritable(folder, error)
            buffers = [io.BytesIO() for _ in keys]
            _write(layers(), buffers)
            for key, held in zip(keys, (it.getvalue() for it in buffers), strict=True):
                info = _core.FileInfo(self.catalog.where)
                self.chosen[key] = Chosen(self.catalog.store, info, range(len(held)), held)


def _open(store: _core.Store, info: _core.FileInfo, span: range) -> Chosen:
    held = store.read(info, span.start, len(span)) if len(span) <= _HELD_BYTES else b""
    return Chosen(store, info, span, held)


def _write(layers: Iterable[list[list[Choice]]], files: Sequence[IO[bytes]]) -> None:
    writers = list(map(ChosenWriter, files))
    for of_file in layers:
        for writer, own in zip(writers, of_file, strict=True):
            writer.add(own)
    for writer in writers:
        writer.finish()
