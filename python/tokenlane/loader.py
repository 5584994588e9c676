"""The loader of packed token batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from tokenlane import _core, provenance
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._config.checks import (
    MAX_ID,
    check_bool,
    check_choice,
    check_int,
    check_name,
    check_optional_int,
)
from tokenlane._config.paths import PathName, Paths, check_cache_dir, check_paths, is_remote
from tokenlane._config.recipe import FromRecipe
from tokenlane._config.settings import (
    BatchSize,
    Lanes,
    OnDamage,
    Packing,
    Settings,
    check_extra_columns,
    check_stream_settings,
)
from tokenlane._storage.access import Access
from tokenlane._stream.accounts import Account, accounts_of
from tokenlane._stream.base_loader import BaseLoader, warn_of_shared_lanes
from tokenlane._stream.damage import Damage, lost_in
from tokenlane._stream.doubts import warn_of_data
from tokenlane._stream.exclude import with_excluded
from tokenlane._stream.open_source import open_sources
from tokenlane._stream.token_resume import resumed
from tokenlane._stream.token_run import TokenRun
from tokenlane._support.units import parse_tokens
from tokenlane.batch import Batch
from tokenlane.checkpoint import Checkpoint, from_state_dict
from tokenlane.errors import ConfigError
from tokenlane.source import Sources, check_sources

if TYPE_CHECKING:
    from tokenlane.kernel import Kernel


class Loader(BaseLoader[TokenRun, Batch], FromRecipe):
    """Streams one rank's batches. A `for` runs to the end of the epoch; the next goes on.

    Sequence number `i` depends only on the data, `i` and the settings from `seq_len` to
    `block_tokens`, leaving out the batch size and the ranks. So a checkpoint resumes exactly on
    any number of GPUs.

    Args:
        source: A folder, file, glob, URL or saved index, a list of them, a `Source`, a
            `datasets.Dataset`, or a mapping of names to those, to mix.
        batch_size: Sequences for each rank and step. A mapping such as `{0: 4, 10**9: 8}` changes
            it once the job has had that many tokens.
        global_batch_size: The same for all ranks together, in place of `batch_size`.
        column: By default `input_ids`, else `tokens`, else the only list of integers.
        rank: With `world_size`, the data-parallel ones. By default those of `torch.distributed`,
            else of RANK and WORLD_SIZE, else of an `srun` step, else 0 of 1.
        lanes: How many parts of the data are read at once. "auto" picks them and `block_tokens`
            from the sources' sizes, and mixes best. With that or None, a checkpoint's count. Else
            None is 256, or 1 without shuffling.
        eos: An id to end each document with, unless the shards record that they have it.
        packing: "concat" joins documents and cuts them at each row's end. "best_fit" cuts only
            those longer than a row. "rows" gives each a row of its own.
        repeat: False makes each `for` the same single pass, filled up with `pad`, for evaluation.
        whole_epochs: Each epoch begins on a fresh step, has each token once, and ends in filler.
        block_tokens: Row groups with more tokens are cut. By default the checkpoint's, else 2**21.
        truncate: Drop what a document has past `seq_len`. If not, "rows" raises for such a one, and
            "best_fit" splits it.
        piece_multiple: Pad each piece to a multiple of this, for context parallelism. It is for
            "best_fit", whose order it changes, and for "rows".
        lookahead: Add the lane's next token to each row, for labels that are shifted.
        extra_columns: Columns to pack along with the tokens, as `batch.extra`. At padding and at
            an added EOS, "labels" holds -100 and others 0; a mapping gives each its own fill.
        stored_targets: Add the columns that mark the targets, such as "labels" and "loss_mask", if
            the files have them. In a source that has none, each token is a target.
        transform: A kernel to run on each sequence, which also fills `batch.labels`.
        on_damage: "pad" goes on past bytes that are bad, with a warning and padding for them.
        index: What `save_index()` wrote. It stands for the files, even those that are now lost.
        memory_budget: A cap on this loader's buffers. It never changes a batch.
        cache_dir: Where the index is cached. By default in the user's cache folder.
        storage_options: For a URL's store, where its usual variables and files do not suffice.

    Raises:
        ConfigError: A setting is wrong.
        DataError: A file is damaged, or lacks the column.
        StorageError: A file or folder cannot be reached.
    """

    def __init__(
        self,
        source: Sources,
        seq_len: int,
        batch_size: BatchSize | None = None,
        *,
        global_batch_size: BatchSize | None = None,
        seed: int = 0,
        column: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: Lanes = None,
        shuffle: bool = True,
        eos: int | None = None,
        packing: Packing = "concat",
        repeat: bool = True,
        whole_epochs: bool = False,
        block_tokens: int | str | None = None,
        pad: int = 0,
        truncate: bool = False,
        piece_multiple: int = 1,
        lookahead: bool = False,
        extra_columns: Sequence[str] | Mapping[str, int] | None = None,
        stored_targets: bool = False,
        transform: "Kernel | None" = None,
        on_damage: OnDamage = "raise",
        index: Paths | None = None,
        memory_budget: int | str = "4GiB",
        threads: int | None = None,
        cache_dir: PathName | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        if isinstance(block_tokens, str):
            block_tokens = parse_tokens("block_tokens", block_tokens)
        columns = check_extra_columns(extra_columns)
        ignores_columns = extra_columns is not None and not columns
        settings = Settings(
            **check_stream_settings(
                batch_size=batch_size,
                global_batch_size=global_batch_size,
                rank=rank,
                world_size=world_size,
                seed=seed,
                shuffle=shuffle,
                repeat=repeat,
                lanes=lanes,
                memory_budget=memory_budget,
                threads=threads,
            ),
            seq_len=check_int("seq_len", seq_len, 1),
            column=None if column is None else check_name("column", column),
            block_tokens=check_optional_int("block_tokens", block_tokens, 1, MAX_ID),
            eos=check_optional_int("eos", eos, 0, MAX_ID),
            packing=check_choice("packing", packing, get_args(Packing)),
            pad=check_int("pad", pad, -MAX_ID - 1, MAX_ID),
            truncate=check_bool("truncate", truncate),
            piece_multiple=check_int("piece_multiple", piece_multiple, 1),
            lookahead=check_bool("lookahead", lookahead),
            extra_columns=columns,
            transform=transform,
            whole_epochs=check_bool("whole_epochs", whole_epochs),
            on_damage=check_choice("on_damage", on_damage, get_args(OnDamage)),
            stored_targets=check_bool("stored_targets", stored_targets) and not ignores_columns,
            ignores_columns=ignores_columns,
            indexes=() if index is None else check_paths("index", index),
        )
        sources = check_sources(source)
        if (whole_epochs or not repeat) and any(it.weight for it in sources.values()):
            setting = "whole_epochs=True" if repeat else "repeat=False"
            raise ConfigError(f"{setting} gives every token once, so leave the weights out.")
        if settings.piece_multiple > 1 and any(it.boundaries for it in sources.values()):
            raise ConfigError(
                "rows that are packed already have no room to pad their documents. Leave out "
                "piece_multiple or boundaries."
            )
        arguments = sources, settings, check_cache_dir(cache_dir), storage_options
        super().__init__(arguments, has_own_rank=rank is not None)
        warn_of_shared_lanes(self._run)
        warn_of_data(self._run)

    def _open(self, *arguments: Any) -> TokenRun:
        sources, settings, cache_dir, storage_options = arguments
        access = Access(cache_dir, storage_options)
        self._storage = access.storage
        self._given: Settings = settings
        transform = settings.transform.load(cache_dir) if settings.transform else None
        self._catalogs, self._damage = Catalogs(access, settings.indexes), Damage()
        run = TokenRun(*open_sources(sources, settings, self._catalogs), transform)
        access.check_idle_options()
        run.check_budget()
        return run

    def _wrap(self, packed: _core.TokenBatch, run: TokenRun) -> Batch:
        return Batch(packed, run)

    def _note(self, packed: _core.TokenBatch, run: TokenRun) -> None:
        if packed.losses():
            try:
                self._damage.meet(packed, run)
            except BaseException:
                self._restart(run, packed.step)
                raise
            run.ledger.count(packed.step, lost_in(packed, run))
        if run.ledger.skipped and (step := run.ledger.unskipped(packed.step + 1)) > packed.step + 1:
            self._restart(run, step)  # The checkpoint came from a loop that had read ahead.

    @property
    def num_tokens(self) -> int:
        """The tokens in one epoch, with each added EOS."""
        return sum(source.tokens for source in self._run.sources.values())

    def _by_source(self, run: TokenRun, step: int) -> Callable[[], dict[str, Any]]:
        progress = super()._by_source(run, step)
        step = run.ledger.unskipped(step)
        skipped, lost = run.ledger.skipped, run.ledger.counts_before(step)

        def work_out() -> dict[str, Any]:
            accounts = accounts_of(run.course, step, skipped, lost)
            return progress() | {
                f"{kind}_tokens": {name: getattr(it, kind) for name, it in accounts.items()}
                for kind in Account._fields
            }

        return work_out

    # Going on without some of the data

    def exclude(
        self,
        documents: Iterable[provenance.Piece | tuple[PathName, int]] = (),
        *,
        row_groups: Iterable[tuple[PathName, int]] = (),
        files: Iterable[PathName] = (),
    ) -> None:
        """Leave those out from the next step on, for good. Every rank must make the same call.

        Their tokens become padding, and nothing else moves. The checkpoint keeps them.

        Args:
            documents: Each a file and a row, or what `documents()` gave. A file goes by its path,
                or by as much of the path's end as names one file.
        """
        run, step = self._run, self.step
        given: dict[str, Any] = {"documents": documents, "row_groups": row_groups, "files": files}
        if (exclusions := with_excluded(run, step, **given)) != run.ledger.exclusions:
            run.ledger.exclusions = exclusions
            self._restart(run, step)

    def skip(self, steps: int) -> None:
        """Pass over the next `steps`, and note in the checkpoint that they were not trained on."""
        run, step = self._run, self.step
        run.ledger.skip(range(step, step + check_int("steps", steps, 0, run.end_step - step)))
        self.seek(step)

    def seek(self, step: int) -> None:
        """Make `step` the next, with no replay. A `for` ends if that lies past its epoch.

        Steps that come again have what is excluded by now left out, and none of them is skipped.
        Before the step of a resume, the run goes on from there with this loader's batch size.
        """
        run, now = self._run, self.step
        step = check_int("step", step, 0, run.end_step)
        earlier = run.rewound(step) if step < run.first_new_step else run
        if step < now:
            run.ledger.rewind(range(step, now))
            earlier.ledger = run.ledger
        self._move(earlier, run.ledger.unskipped(step))

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        run = self._run
        if run.course.runs_out and check_int("epoch", epoch, 0) > run.epoch_of(run.end_step):
            self.seek(run.end_step)
        else:
            super().set_epoch(epoch)

    def save_index(self, path: PathName) -> None:
        """Write the index of all sources, for `index=`. With it a run can outlive a lost file."""
        (file,) = check_paths("path", [path])
        if is_remote(file):
            raise ConfigError(f"{file}: write the index to a local file, and copy it there.")
        self._catalogs.save(Path(file))

    # Resuming

    def resume(self, state: bytes | str, allow_changes: bool = False) -> None:
        """Go on from a checkpoint of any world size and batch size.

        Args:
            allow_changes: Accept other weights, sources or `seq_len`. Each lane goes on at its
                next unread token of each source.

        Raises:
            CheckpointError: It is damaged or of another run. The loader stays as it was.
        """
        saved = Checkpoint.from_bytes(state)
        allow_changes = check_bool("allow_changes", allow_changes)
        run = resumed(self._run, self._given, self._catalogs, saved, allow_changes=allow_changes)
        self._resume_as(run)

    def load_state_dict(self, state_dict: Mapping[str, Any], allow_changes: bool = False) -> None:
        self.resume(from_state_dict(state_dict), allow_changes)

    # Looking

    def batch_at(self, step: int, rank: int | None = None, world_size: int | None = None) -> Batch:
        """Any step's batch, without moving the loader. `world_size=1` gives the whole job's."""
        packed = provenance.pack_step(self._run, step, rank, world_size, trace=False)
        self._damage.meet(packed, self._run)
        return Batch(packed, self._run)

    def documents(
        self, step: int, rank: int | None = None, world_size: int | None = None
    ) -> list[provenance.Piece]:
        """Where each piece of `batch_at(step, rank, world_size)` came from, in its order."""
        traced = provenance.pack_step(self._run, step, rank, world_size, trace=True)
        self._damage.meet(traced, self._run)
        return provenance.pieces_of(self._run, traced)

    def find(self, file: PathName, row: int, before: int | None = None) -> list[int]:
        """The steps in which any rank sees some of a file's row.

        Args:
            file: Its path, or as much of the path's end as names one file.
            before: The step to stop at. By default the end of the current epoch.
        """
        if before is None:
            before = self._run.epoch_around(self.step).stop
        return provenance.find_steps(self._run, file, row, before)

    def __repr__(self) -> str:
        sources = {name: it.catalog.where for name, it in self._run.sources.items()}
        return f"<Loader of {sources}, rank {self.rank} of {self.world_size}, at step {self.step}>"
