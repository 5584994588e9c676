"""A loader's settings once they are checked, and the rules that hold between them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from tokenlane._config.checks import (
    MAX_ID,
    check_bool,
    check_choice,
    check_int,
    check_name,
    check_optional_int,
)
from tokenlane._config.paths import check_paths
from tokenlane._config.ranks import default_threads, find_ranks
from tokenlane._config.schedule import Schedule, check_schedule
from tokenlane._support.units import format_bytes, parse_bytes, parse_tokens
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    from tokenlane.kernel import Kernel
    from tokenlane.source import Source

Packing = Literal["concat", "best_fit", "rows"]
OnDamage = Literal["raise", "pad"]
Lanes = int | Literal["auto"] | None
BatchSize = int | Mapping[Any, int | Mapping[str, int]]

DEFAULT_LANES = 256
DEFAULT_BLOCK_TOKENS = 2**21
MAX_LANES = 2**16
MAX_BATCH_TOKENS = 2**30
MAX_THREADS = 256
IGNORED_LABEL = -100
# The columns that decide the targets in transformers and TRL.
TARGET_COLUMNS = ("labels", "completion_mask", "assistant_masks", "loss_mask", "attention_mask")


@dataclass(frozen=True)
class StreamSettings:
    """The settings that loaders of tokens and of tables share."""

    step_sizes: Schedule[int]  # The sequences that the whole job takes in a step.
    rank: int
    world_size: int
    seed: int
    shuffle: bool
    repeat: bool
    lanes: int | None  # None leaves it to a checkpoint, or else to the default.
    is_auto: bool  # Whether that default follows from the sources' sizes.
    memory_budget: int
    threads: int

    @property
    def largest_batch(self) -> int:
        return max(self.step_sizes.values) // self.world_size


@dataclass(frozen=True)
class Settings(StreamSettings):
    seq_len: int
    column: str | None
    block_tokens: int | None  # None leaves it to a checkpoint, or else to the default.
    eos: int | None
    packing: Packing
    pad: int
    truncate: bool
    lookahead: bool
    extra_columns: Mapping[str, int]  # Each with its fill.
    transform: "Kernel | None"
    whole_epochs: bool = False
    on_damage: OnDamage = "raise"
    stored_targets: bool = False
    ignores_columns: bool = False  # `extra_columns=[]`: the ids alone are wanted.
    indexes: tuple[str, ...] = ()
    piece_multiple: int = 1
    join_row_groups: bool = False  # Only lanes="auto" or a checkpoint sets it.

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """From the arguments of `Loader`, by name."""
        column, block_tokens, index = given["column"], given["block_tokens"], given["index"]
        if isinstance(block_tokens, str):
            block_tokens = parse_tokens("block_tokens", block_tokens)
        columns = check_extra_columns(given["extra_columns"])
        ignores_columns = given["extra_columns"] is not None and not columns
        stored_targets = check_bool("stored_targets", given["stored_targets"])
        return cls(
            **check_stream_settings(given),
            seq_len=check_int("seq_len", given["seq_len"], 1),
            column=None if column is None else check_name("column", column),
            block_tokens=check_optional_int("block_tokens", block_tokens, 1, MAX_ID),
            eos=check_optional_int("eos", given["eos"], 0, MAX_ID),
            packing=check_choice("packing", given["packing"], get_args(Packing)),
            pad=check_int("pad", given["pad"], -MAX_ID - 1, MAX_ID),
            truncate=check_bool("truncate", given["truncate"]),
            piece_multiple=check_int("piece_multiple", given["piece_multiple"], 1),
            lookahead=check_bool("lookahead", given["lookahead"]),
            extra_columns=columns,
            transform=given["transform"],
            whole_epochs=check_bool("whole_epochs", given["whole_epochs"]),
            on_damage=check_choice("on_damage", given["on_damage"], get_args(OnDamage)),
            stored_targets=stored_targets and not ignores_columns,
            ignores_columns=ignores_columns,
            indexes=() if index is None else check_paths("index", index),
        )

    def __post_init__(self) -> None:
        if self.lookahead and self.packing != "concat":
            raise ConfigError(f'lookahead=True needs packing="concat", not "{self.packing}".')
        if self.lookahead and self.transform is not None:
            raise ConfigError(
                "lookahead=True cannot go with a transform, which would change the last token one "
                "way here and another way in the lane's next row. Leave one of them out."
            )
        if self.truncate and self.packing == "concat":
            raise ConfigError(
                'truncate=True is for packing="rows" or "best_fit". With "concat" no token is '
                "dropped."
            )
        if self.piece_multiple > 1 and self.packing == "concat":
            raise ConfigError('piece_multiple needs packing="best_fit" or "rows", not "concat".')
        if self.seq_len % self.piece_multiple:
            raise ConfigError(
                f"piece_multiple={self.piece_multiple} does not divide seq_len={self.seq_len}. "
                "Change one of them."
            )
        if self.transform is not None and not hasattr(self.transform, "load"):
            raise ConfigError(f"transform is {self.transform!r}; give a tokenlane.Kernel.")
        check_batch_tokens(self.largest_batch, self.seq_len)

    def check_against(self, sources: Collection["Source"]) -> None:
        if (self.whole_epochs or not self.repeat) and any(it.weight for it in sources):
            setting = "whole_epochs=True" if self.repeat else "repeat=False"
            raise ConfigError(f"{setting} gives every token once, so leave the weights out.")
        if self.piece_multiple > 1 and any(it.boundaries for it in sources):
            raise ConfigError(
                "rows that are packed already have no room to pad their documents. Leave out "
                "piece_multiple or boundaries."
            )

    def order_settings(self) -> dict[str, str | int | bool | None]:
        """The settings that no resume may change. Some are there only if they are on."""
        switches = {
            "truncate": self.truncate and self.packing == "best_fit",
            "whole_epochs": self.whole_epochs and self.repeat,
            "join_row_groups": self.join_row_groups,
        }
        pads_pieces = self.piece_multiple > 1 and self.packing == "best_fit"
        return {
            **{name: True for name, is_on in switches.items() if is_on},
            **({"piece_multiple": self.piece_multiple} if pads_pieces else {}),
            "packing": self.packing,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "repeat": self.repeat,
            "eos": self.eos,
            "lanes": self.lanes_used,
            "block_tokens": self.block_tokens_used,
        }

    @property
    def lanes_used(self) -> int:
        return self.lanes or (DEFAULT_LANES if self.shuffle else 1)

    @property
    def block_tokens_used(self) -> int:
        return self.block_tokens or DEFAULT_BLOCK_TOKENS


def check_stream_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `StreamSettings`, from a loader's arguments."""
    rank, world_size = find_ranks(given["rank"], given["world_size"])
    lanes, threads = given["lanes"], given["threads"]
    if isinstance(lanes, str) and lanes != "auto":
        raise ConfigError(f'lanes is {lanes!r}; give "auto" or a number.')
    return {
        "step_sizes": _check_step_sizes(
            given["batch_size"], given["global_batch_size"], world_size
        ),
        "rank": rank,
        "world_size": world_size,
        "seed": check_int("seed", given["seed"], 0, 2**64 - 1),
        **{name: check_bool(name, given[name]) for name in ("shuffle", "repeat")},
        "lanes": None if lanes == "auto" else check_optional_int("lanes", lanes, 1, MAX_LANES),
        "is_auto": lanes == "auto",
        "memory_budget": parse_bytes("memory_budget", given["memory_budget"]),
        "threads": check_optional_int("threads", threads, 1, MAX_THREADS) or default_threads(),
    }


def check_batch_tokens(rows: int, seq_len: int) -> None:
    if rows * seq_len > MAX_BATCH_TOKENS:
        raise ConfigError(
            f"a batch of {rows:,} sequences of {seq_len:,} tokens is over the limit of "
            f"{MAX_BATCH_TOKENS:,} tokens. Lower batch_size, which counts sequences, or seq_len."
        )


def check_budget(memory_budget: int, least: int) -> None:
    if memory_budget < least:
        raise ConfigError(
            f"memory_budget is {format_bytes(memory_budget)}, and one step needs {least:,} bytes. "
            "Raise it, or lower batch_size."
        )


def _check_step_sizes(
    batch_size: BatchSize | None, global_batch_size: BatchSize | None, world_size: int
) -> Schedule[int]:
    """The sequences that the whole job takes in a step."""

    def of_a_rank(name: str, size: int) -> int:
        return check_int(name, size, 1, MAX_ID) * world_size

    def of_the_job(name: str, size: int) -> int:
        size = check_int(name, size, 1, MAX_ID)
        if size % world_size:
            raise ConfigError(f"{name} is {size}, which {world_size} ranks cannot share evenly.")
        return size

    if (batch_size is None) == (global_batch_size is None):
        raise ConfigError(
            "give either batch_size, the sequences of one rank in a step, or global_batch_size, "
            "those of all ranks."
        )
    if batch_size is not None:
        return check_schedule("batch_size", batch_size, of_a_rank)
    return check_schedule("global_batch_size", global_batch_size, of_the_job)


def check_extra_columns(columns: Sequence[str] | Mapping[str, int] | None) -> dict[str, int]:
    """Each column with what it holds at padding and at an added EOS."""
    if isinstance(columns, Mapping):
        return {
            check_name("an extra column", name): check_int(
                f"the fill of {name!r}", int(fill) if fill in (0, 1) else fill, -MAX_ID - 1, MAX_ID
            )
            for name, fill in columns.items()
        }
    if not isinstance(columns, Sequence | None):
        raise ConfigError(f"extra_columns is {columns!r}; give a list of names.")
    names = [columns] if isinstance(columns, str) else columns or ()
    return {
        check_name("an extra column", name): IGNORED_LABEL if name == "labels" else 0
        for name in names
    }
