"""The loader of packed token batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenlane import _core, provenance
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._config.checks import check_bool, check_int
from tokenlane._config.paths import PathName, Paths, check_cache_dir, check_paths, is_remote
from tokenlane._config.settings import BatchSize, Lanes, OnDamage, Packing, Settings
from tokenlane._recipe.recipe import FromRecipe
from tokenlane._storage.access import Access
from tokenlane._stream.accounts import Account, accounts_of
from tokenlane._stream.base_loader import BaseLoader, warn_of_shared_lanes
from tokenlane._stream.damage import Damage, lost_in
from tokenlane._stream.doubts import warn_of_data
from tokenlane._stream.exclude import with_excluded
from tokenlane._stream.open_source import open_sources
from tokenlane._stream.token_resume import resumed
from tokenlane._stream.token_run import TokenRun
from tokenlane.batch import Batch
from tokenlane.checkpoint import Checkpoint, from_state_dict
from tokenlane.errors import ConfigError
from tokenlane.source import Sources, check_sources

if TYPE_CHECKING:
    from tokenlane.kernel import Kernel


class Loader(BaseLoader[TokenRun, Batch], FromRecipe):
    """Streams one rank's batches. A `for` runs to the end of the epoch; the next goes on.

    Sequence number `i` depends only on the data, `i`, `seq_len` and the settings of the order.
    So a checkpoint resumes exactly on any number of GPUs, and with any batch size.

    The data:
        source: A folder, file, glob, URL or saved index, a list of them, a `Source`, a
            `datasets.Dataset`, or a mapping of names to those, to mix.
        column: The column of tokens. By default `input_ids`, else `tokens`, else the only list of
            integers.
        index: What `save_index()` wrote. It stands for the files, even those that are now lost.
        on_damage: "pad" goes on past bytes that are bad, with a warning and padding for them.
        storage_options: For a URL's store, where its usual variables and files do not suffice.

    Steps and ranks:
        seq_len: The tokens in a sequence, which is one row of a batch.
        batch_size: Sequences for each rank and step. A mapping such as `{0: 4, 10**9: 8}` changes
            it once the job has had that many tokens.
        global_batch_size: The same for all ranks together, in place of `batch_size`. Each step
            then holds the same sequences on any number of ranks.
        rank, world_size: The data-parallel ones. By default those of `torch.distributed`, else
            of RANK and WORLD_SIZE, else of an `srun` step, else 0 and 1.

    The order, which is fixed for a run:
        seed: Another one gives another order.
        shuffle: False gives the documents as they are stored.
        lanes: How many places of the data the job reads at once. "auto" picks that and
            `block_tokens` from the sources' sizes, and mixes best. With "auto" or None, a resume
            takes the checkpoint's. Otherwise None is 256, or 1 without shuffling.
        block_tokens: Row groups with more tokens are cut into blocks. By default the
            checkpoint's, else 2**21.
        eos: An id to end each document with, unless the shards record that they have it.
        packing: "concat" joins documents and cuts them at each row's end. "best_fit" cuts only
            those longer than a row. "rows" gives each a row of its own.
        truncate: Drop what a document has past `seq_len`. If not, "rows" raises for such a one, and
            "best_fit" splits it. Only with "best_fit" is it fixed.
        piece_multiple: Pad each piece to a multiple of this, for context parallelism. It is for
            "best_fit" and "rows". Only with "best_fit" is it fixed.
        repeat: False makes each `for` the same single pass, filled up with `pad`, for evaluation.
        whole_epochs: Each epoch begins on a fresh step, has each token once, and ends in filler.

    What a batch holds:
        pad: The id of padding.
        lookahead: Add the lane's next token to each row, for labels that are shifted.
        extra_columns: Columns to pack along with the tokens, as `batch.extra`. At padding and at
            an added EOS, "labels" holds -100 and others 0; a mapping gives each its own fill.
        stored_targets: Add the columns that mark the targets, such as "labels" and "loss_mask", if
            the files have them. In a source that has none, each token is a target.
        transform: A kernel to run on each sequence, which also fills `batch.labels`.

    Resources, which never change a batch:
        memory_budget: A cap on this loader's buffers. With too little it reads data again.
        threads: They decode and pack. By default this rank's share of the cores, up to 4.
        cache_dir: Where the index is cached. By default in the user's cache folder.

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
        settings = Settings.checked(locals())
        sources = check_sources(source)
        settings.check_against(sources.values())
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

        Their tokens give way to padding at the row's end. Every other token stays in its
        sequence. The checkpoint keeps them.

        Args:
            documents: Each a file and a row, or what `documents()` gave. A file goes by its path,
                or by as much of the path's end as names one file.
            row_groups: Each a file and a row group's number, from 0.
            files: They need not be there any more, if the loader has an `index`.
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
        """As `resume`, from what `state_dict()` gave."""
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
