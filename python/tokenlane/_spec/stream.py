"""The settings that loaders of tokens and of tables share."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, Literal

from tokenlane._config import kinds
from tokenlane._config.checks import MAX_ID, MAX_LANES, MAX_VISITS, check_int
from tokenlane._config.paths import PathName
from tokenlane._config.schedule import Schedule
from tokenlane._config.spec import Converted, Kind, Spec, setting
from tokenlane._support.quoting import quoted
from tokenlane._support.units import format_bytes
from tokenlane.errors import ConfigError
from tokenlane.source import STORAGE_OPTIONS

DATA = "The data"
STEPS = "Steps and ranks"
ORDER = "The order"
BATCH = "What a batch holds"
RESOURCES = "Resources, which never change a batch"

MAX_THREADS = 256
ORDERS = kinds.integer(1, 2)


def lanes(text: str) -> int | str:
    return text if text == "auto" else kinds.count(text)


def _check_lanes(name: str, given: Any) -> int | str:
    if isinstance(given, str) and given != "auto":
        raise ConfigError(f'{name} is {quoted(given)}; give "auto" or a number.')
    return given if isinstance(given, str) else check_int(name, given, 1, MAX_LANES)


class StreamSpec(Spec):
    _: KW_ONLY
    storage_options: Mapping[str, object] | None = setting(
        DATA, STORAGE_OPTIONS, default=None, flag="storage-option"
    )
    """For a URL's store, where its usual variables and files do not suffice."""
    rank: int | None = setting(STEPS, kinds.integer(0), default=None)
    """This process's number among the data-parallel ranks. By default the job's, even if its
    process group is made later."""
    world_size: int | None = setting(STEPS, kinds.integer(1, MAX_ID), default=None)
    """The number of data-parallel ranks."""
    order: Literal[1, 2] | None = setting(
        ORDER, ORDERS, default=None, fixes_order=lambda it: it.order == 2
    )
    """2 is the default. 1 is for a run that began before 0.2.0 and stored only a step number, or
    has a holdout. A checkpoint selects its own."""
    seed: int = setting(ORDER, kinds.integer(0, 2**64 - 1), default=0, fixes_order=True)
    """Another one gives another order."""
    shuffle: bool = setting(ORDER, kinds.BOOLEAN, default=True, fixes_order=True)
    """False gives the data as stored."""
    repeat: bool = setting(ORDER, kinds.BOOLEAN, default=True, fixes_order=True)
    """False makes each `for` the same single epoch, for evaluation."""
    visits: int | None = setting(
        ORDER, kinds.integer(1, MAX_VISITS), default=None, fixes_order=lambda it: it.visits
    )
    """How often an epoch comes back to each block, for a share of its rows. More mixes better and
    reads more, and 1 reads the data once. By default the checkpoint's, else 4."""
    lanes: int | Literal["auto"] | None = setting(
        ORDER,
        Kind(_check_lanes, {"type": lanes, "metavar": "N"}),
        default=None,
        fixes_order=lambda it: isinstance(it.lanes, int),
    )
    """The places of the data that a new run reads at once, as far as it has blocks. By default, or
    with "auto", the checkpoint's, else picked from the sources' sizes and weights."""
    memory_budget: Converted[int | str, int] = setting(RESOURCES, kinds.BYTES, default="4GiB")
    """A cap on this loader's buffers. With too little it reads data again."""
    threads: int | None = setting(RESOURCES, kinds.integer(1, MAX_THREADS), default=None)
    """They decode and pack. By default this rank's share of the cores, up to 4."""
    cache_dir: Converted[PathName | None, Path | None] = setting(
        RESOURCES, kinds.CACHE_DIR, default=None
    )
    """Where the index is cached. By default in the user's cache folder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (vars(self)["batch_size"] is None) == (vars(self)["global_batch_size"] is None):
            raise ConfigError(
                "give either batch_size, the sequences of one rank in a step, or "
                "global_batch_size, those of all ranks."
            )
        if self.order == 1 and (self.visits or getattr(self, "epoch_of", None)):
            raise ConfigError("order 1 has neither visits nor epoch_of. Leave them out.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"order": 1} | state)  # It may have been pickled before order 2.

    def step_sizes(self, world_size: int) -> Schedule[int]:
        """The sequences that the whole job takes in a step."""
        if of_a_rank := vars(self)["batch_size"]:
            return Schedule.of((at, size * world_size) for at, size in of_a_rank.points())
        of_the_job: Schedule[int] = vars(self)["global_batch_size"]
        for size in of_the_job.values:
            if size % world_size:
                raise ConfigError(
                    f"global_batch_size is {size}, which {world_size} ranks cannot share evenly."
                )
        return of_the_job

    def check_budget(self, least: int) -> None:
        if self.memory_budget < least:
            raise ConfigError(
                f"memory_budget is {format_bytes(self.memory_budget)}, and one step needs "
                f"{least:,} bytes. Raise it, or lower batch_size."
            )
