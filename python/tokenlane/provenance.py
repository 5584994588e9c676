"""Looking at any step of a run, and finding a document in it, without streaming."""

import os
from typing import NamedTuple

from tokenlane import _core
from tokenlane._config.checks import check_int
from tokenlane._config.paths import PathName, check_path, check_paths
from tokenlane._config.settings import check_batch_tokens
from tokenlane._stream.token_run import TokenRun
from tokenlane.errors import ConfigError


class Piece(NamedTuple):
    """Tokens `start` to `end` of a file's row. An added EOS counts as the row's last token."""

    sequence: int
    source: str
    file: str
    row: int
    start: int
    end: int


def pack_step(
    run: TokenRun, step: int, rank: int | None, world_size: int | None, *, trace: bool
) -> _core.TokenBatch:
    """One step's batch, from threads that read only what it needs."""
    settings = run.settings
    step = check_int("step", step, 0, run.end_step - 1)
    ranks = settings.world_size if world_size is None else check_int("world_size", world_size, 1)
    if rank is None and ranks not in (1, settings.world_size):
        raise ConfigError(f"the world size is {ranks}, so give the rank too.")
    rank = check_int(
        f"rank (of a world size of {ranks})",
        settings.rank % ranks if rank is None else rank,
        0,
        ranks - 1,
    )
    phase = run.timeline.phase_at(step)
    if phase.step_size % ranks:
        raise ConfigError(
            f"step {step} had {phase.step_size} sequences, which {ranks} ranks cannot share evenly."
            " Give the world_size of that time, or world_size=1 for the whole job."
        )
    rows = phase.step_size // ranks
    check_batch_tokens(rows, phase.seq_len)
    packer = run.packer(phase.seq_len, step, trace=trace)
    # The loader's own budget may be in use, and nothing here is needed twice.
    least = packer.least_budget(rows, run.units_in_sequence(phase.seq_len))
    resources = _core.Resources(settings.threads, max(min(settings.memory_budget, 2**26), least))
    share = run.share(range(step, step + 1), rank, ranks)
    meter = _core.Meter()
    meter.mute()
    prefetcher = _core.Prefetcher(run.course.order_at(step)[0], packer, share, resources, meter)
    try:
        packed: _core.TokenBatch = prefetcher.next()
    finally:
        prefetcher.close()
    return packed


def pieces_of(run: TokenRun, traced: _core.TokenBatch) -> list[Piece]:
    files = [source.catalog.files for source in run.sources.values()]
    return [
        Piece(sequence, run.names[source], files[source][file].info.path, row, start, end)
        for sequence, source, file, row, start, end in traced.origins()
    ]


def find_steps(run: TokenRun, file: PathName, row: int, before: int) -> list[int]:
    row, end = check_int("row", row, 0), check_int("before", before, 0, run.end_step)
    found, lookahead = set(), int(run.settings.lookahead)
    for source, number in FileFinder(run).holders_of(file):
        step, last = 0, min(end, _excluded_from(run, source, number, row))
        while step <= last:  # The first round also checks the row.
            order, steps = run.course.order_at(step)
            sequences = run.timeline.first_sequence(min(steps.stop, last))
            blocks = run.blocks[source]
            found |= set(_core.find_row(order, source, blocks, number, row, sequences, lookahead))
            step = steps.stop + (steps.stop >= last)
    steps_found = set(map(run.timeline.step_of, found))
    return sorted(it for it in steps_found if run.ledger.unskipped(it) == it)


def _excluded_from(run: TokenRun, source: int, file: int, row: int) -> int:
    dataset = run.records[run.names[source]].fingerprint.digest
    for it in run.ledger.excluded_at(run.end_step, dataset):
        row_group = run.blocks[source].row_group_of(file, row)
        if file in it.files or (file, row_group) in it.row_groups or (file, row) in it.documents:
            return it.step
    return run.end_step


class FileFinder:
    """A run's files by their paths, or by as much of a path's end as names one file."""

    def __init__(self, run: TokenRun) -> None:
        self._holders: dict[str, list[tuple[int, int]]] = {}
        for source, opened in enumerate(run.sources.values()):
            for number, indexed in enumerate(opened.catalog.files):
                self._holders.setdefault(indexed.info.path, []).append((source, number))
        self._by_normal_path = {os.path.normpath(path): path for path in self._holders}
        self._by_name: dict[str, list[str]] = {}
        for path in self._holders:
            self._by_name.setdefault(os.path.basename(path), []).append(path)

    def holders_of(self, file: PathName) -> list[tuple[int, int]]:
        """The sources that have the file, with its number in each."""
        name = check_path("file", file)
        if name not in self._holders:
            self._holders[name] = self._holders[self._path_of(name)]
        return self._holders[name]

    def _path_of(self, name: str) -> str:
        (whole,) = check_paths("file", name)
        if found_path := self._by_normal_path.get(os.path.normpath(whole)):
            return found_path
        namesakes = self._by_name.get(os.path.basename(name), [])
        paths = [path for path in namesakes if path.endswith(f"/{name}")]
        if len(paths) != 1:
            found = f"both {paths[0]} and {paths[1]}" if paths else "none of the loader's files"
            raise ConfigError(f"{name}: names {found}. Give its whole path.")
        return paths[0]
