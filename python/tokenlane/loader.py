"""The loader of packed token batches."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from tokenlane import _core
from tokenlane._base_loader import BaseLoader, BatchT, Track
from tokenlane._config.checks import check_bool, check_int
from tokenlane._config.paths import PathName, check_paths, is_remote
from tokenlane._config.ranks import Ranks
from tokenlane._config.spec import constructor_of
from tokenlane._run.find import steps_with
from tokenlane._run.origins import Origins
from tokenlane._run.places import with_excluded
from tokenlane._run.run import Position
from tokenlane._run.tokens import TokenRun, open_run
from tokenlane._spec.loader import PARTLY_READ, LoaderSpec, PartlyRead
from tokenlane._spec.recipe import Recipe
from tokenlane.batch import Batch
from tokenlane.checkpoint import Checkpoint, from_state_dict
from tokenlane.errors import ConfigError
from tokenlane.provenance import Piece

if TYPE_CHECKING:
    import pyarrow


class TokenLoader(BaseLoader[TokenRun, BatchT]):
    """All that a `Loader` and a `torch.Dataset` share, which is all but their batches' form."""

    _spec: LoaderSpec
    _SPEC: ClassVar[type[Any]] = LoaderSpec

    @classmethod
    def from_recipe(cls, path: PathName, /, **overrides: Any) -> Self:
        """With the arguments in a YAML, TOML or JSON file, whose paths are relative to it.

        Args:
            overrides: Arguments in place of the file's, or beside them.

        Raises:
            ConfigError: The file cannot be read, or a key is unknown, given twice or wrong.
        """
        recipe = Recipe.read(path)
        arguments = recipe.arguments(cls._SPEC, overrides)
        if "seq_len" not in arguments:
            raise ConfigError(f"{recipe.path}: has no seq_len. Add the tokens in a sequence.")
        return cls(**arguments)

    def _open(self, ranks: Ranks) -> TokenRun:
        return open_run(self._spec, ranks)

    @property
    def num_tokens(self) -> int:
        """The tokens in one epoch, with each added EOS."""
        return sum(source.tokens for source in self._track.run.sources.values())

    # Going on without some of the data

    def exclude(
        self,
        documents: Iterable[Piece | tuple[PathName, int]] = (),
        *,
        row_groups: Iterable[tuple[PathName, int]] = (),
        files: Iterable[PathName] = (),
    ) -> None:
        """Leave those out from the next step on, for good. Every rank must make the same call.

        Their tokens give way to padding at the row's end. Every other token stays in its
        sequence. The checkpoint keeps them, and so does this loader if it resumes an earlier one.

        Args:
            documents: Each a file and a row, or what `documents()` gave. A file goes by its path,
                or by as much of the path's end as names one file.
            row_groups: Each a file and a row group's number, from 0.
            files: They need not be there any more, if the loader has an `index`.
        """
        position, run = self._between_steps(), self._track.run
        given: dict[str, Any] = {"documents": documents, "row_groups": row_groups, "files": files}
        omissions = with_excluded(run.corpus, run.omissions, position.step, given)
        if omissions != run.omissions:
            self._amend(self._track, run.omitting(omissions), position)

    def skip(self, steps: int) -> None:
        """Pass over the next `steps`, and note in the checkpoint that they were not trained on."""
        position, run = self._between_steps(), self._track.run
        stop = position.step + check_int("steps", steps, 0, run.end_step - position.step)
        run = run.omitting(run.omissions.skipping(range(position.step, stop)))
        self._amend(self._track, run, position._replace(step=run.omissions.unskipped(stop)))
        self._moved, self._epoch_set = True, 0

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Mix the sources so from the next step on. Every rank must make the same call.

        It replaces any schedule of weights, and keeps all that has been read ahead. The checkpoint
        keeps the new weights, for as long as the sources' own are not changed.

        Args:
            weights: One for each source, by its name.
        """
        with self._queue.lock:
            position, track = self._between_steps(), self._track
            old, track.run = track.run, track.run.steered(position.step, weights)
            track.cursor.move(position)
            self._queue.steer(old, track.run, position.step)

    def _between_steps(self) -> Position:
        if (position := self._position).micro_step:
            raise ConfigError(
                f"step {position.step:,} is under way. Make this call after an item that "
                "has ends_step, or after seek(dataset.step), which starts the step again."
            )
        return position

    def save_index(self, path: PathName) -> None:
        """Write the index of all sources, for `index=`. With it a run can outlive a lost file.

        It also has what the sources were before each change, which a resume needs.
        """
        (file,) = check_paths("path", [path])
        if is_remote(file):
            raise ConfigError(f"{file}: write the index to a local file, and copy it there.")
        self._track.run.save_index(Path(file))

    # Resuming

    def resume(
        self, state: bytes | str, allow_changes: bool = False, partly_read: PartlyRead | None = None
    ) -> None:
        """Go on from a checkpoint of any world size and batch size.

        Args:
            allow_changes: Accept other sources, files, selections, weights, `seq_len`, `packing`,
                `visits` or `lanes`. Each source goes on with what its epoch has not given yet.
            partly_read: For longer rows or whole documents in mid-epoch. "rest" gives only what is
                unread, in short pieces. "whole" gives a long, partly read document again.

        Raises:
            CheckpointError: It is damaged or of another run. The loader stays as it was.
        """
        saved, allowed = Checkpoint.from_bytes(state), check_bool("allow_changes", allow_changes)
        choice = partly_read and PARTLY_READ.check("partly_read", partly_read)
        self._resume_as(self._track.run.resumed(saved, allow_changes=allowed, partly_read=choice))

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        allow_changes: bool = False,
        partly_read: PartlyRead | None = None,
    ) -> None:
        """As `resume`, from what `state_dict()` gave."""
        self.resume(from_state_dict(state_dict), allow_changes, partly_read)

    # Looking

    def batch_at(self, step: int, rank: int | None = None, world_size: int | None = None) -> Batch:
        """Any step's `Batch`, without moving. `world_size=1` gives the whole job's."""
        track = self._track
        packed = (run := track.run.as_of(step)).batch_at(step, rank, world_size)
        self._watch.see_damage(run, packed)
        after, origins = track.cursor.at(packed.step + 1), Origins(run, packed, (rank, world_size))
        return Batch(cast(_core.FinishedBatch, packed), run, track.checkpoint, after, origins)

    def documents(
        self, step: int, rank: int | None = None, world_size: int | None = None
    ) -> list[Piece]:
        """Where each piece of `batch_at(step, rank, world_size)` came from, in its order."""
        traced = (run := self._run.as_of(step)).batch_at(step, rank, world_size, trace=True)
        self._watch.see_damage(run, traced)
        return run.documents(traced)

    def find(self, file: PathName, row: int, before: int | None = None) -> list[int]:
        """The steps in which any rank has had some of a file's row, under any source.

        Args:
            file: Its path, or as much of the path's end as names one file.
            before: The step to stop at. By default the next one, so that it looks at the past.
        """
        return steps_with(self._run, file, row, self.step if before is None else before)

    def seen(
        self, source: str | None = None, before: int | None = None
    ) -> "pyarrow.RecordBatchReader":
        """How much of each document the job has trained on, through all changes and with no replay.

        Each row of each file that the source has had is there, with its `_file`, `_row`, `_tokens`
        and `tokens_seen`. Repeats count, and an added EOS does not. For a file that can no longer
        be read, both counts are null.

        Args:
            source: Its name, if the run has had several. It may have been dropped since.
            before: The step to stop at. By default the next one.
        """
        from tokenlane._run.seen import seen_of  # It imports pyarrow.

        step = self.step if before is None else check_int("before", before, 0, self._run.end_step)
        return seen_of(self._run.versions_until(step), source, step)


class Loader(TokenLoader[Batch]):
    """Streams one rank's batches. A `for` runs to the end of the epoch; the next goes on.

    Sequence number `i` depends only on the data, `i`, `seq_len` and the settings of the order.
    So a checkpoint resumes exactly on any number of GPUs, and with any batch size.

    Raises:
        ConfigError: A setting is wrong.
        DataError: A file is damaged, or lacks the column.
        StorageError: A file or folder cannot be reached.
    """

    @constructor_of(LoaderSpec)
    def __init__(self, spec: LoaderSpec) -> None:
        super().__init__(spec)

    def _take(self, track: Track[TokenRun], position: Position) -> tuple[Batch, Position]:
        packed, after = self._packed_at(track.run, position)
        return Batch(packed, track.run, track.checkpoint, after), after

    def __repr__(self) -> str:
        sources = {name: it.catalog.where for name, it in self._run.sources.items()}
        return f"<Loader of {sources}, rank {self.rank} of {self.world_size}, at step {self.step}>"
