"""The settings of a `Loader`, and the rules that hold between them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal

from tokenlane._config import kinds
from tokenlane._config.checks import MAX_ID, check_column, check_int, check_name
from tokenlane._config.paths import Paths
from tokenlane._config.schedule import Schedule
from tokenlane._config.spec import Converted, Kind, setting
from tokenlane._config.targets import fill_of
from tokenlane._spec.stream import BATCH, DATA, ORDER, STEPS, StreamSpec
from tokenlane._support.quoting import quoted
from tokenlane._support.units import parse_tokens
from tokenlane.errors import ConfigError
from tokenlane.kernel import Kernel
from tokenlane.source import Source, Sources, check_sources

Packing = Literal["concat", "best_fit", "rows"]
OnDamage = Literal["raise", "pad"]
PartlyRead = Literal["rest", "whole"]
PARTLY_READ = kinds.choice(PartlyRead)
BatchSize = int | Mapping[Any, int | Mapping[str, int]]


def _check_block_tokens(name: str, given: Any) -> int:
    return check_int(
        name, parse_tokens(name, given) if isinstance(given, str) else given, 1, MAX_ID
    )


def _check_fill(name: str, fill: Any) -> float:
    if isinstance(fill, float) and not (fill.is_integer() and abs(fill) <= MAX_ID):
        return fill
    is_whole = isinstance(fill, float) or fill in (0, 1)
    return check_int(name, int(fill) if is_whole else fill, -MAX_ID - 1, MAX_ID)


def _check_extra_columns(name: str, columns: Any) -> dict[str, float]:
    """Each column with what it holds at padding and at an added EOS."""
    if isinstance(columns, Mapping):
        return {
            check_column("an extra column", it): _check_fill(f"the fill of {it!r}", fill)
            for it, fill in columns.items()
        }
    if not isinstance(columns, Sequence):
        raise ConfigError(f"{name} is {quoted(columns)}; give a list of names.")
    names = [columns] if isinstance(columns, str) else columns
    return {check_column("an extra column", it): fill_of(it) for it in names}


def _check_document_columns(name: str, given: Any) -> list[str]:
    if not isinstance(given, Sequence):
        raise ConfigError(f"{name} is {quoted(given)}; give a list of names.")
    names = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(check_column("a document column", it) for it in names))


def _check_epoch_of(name: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, Sequence) and names):
        raise ConfigError(f'{name} is {quoted(given)}; give the names of sources, as ["chats"].')
    return sorted({check_name(f"a name in {name}", it) for it in names})


def _check_transform(name: str, given: Any) -> Kernel:
    if not isinstance(given, Kernel):
        raise ConfigError(f"{name} is {quoted(given)}; give a tokenlane.Kernel.")
    return given


_BATCH_SIZE = kinds.schedule(kinds.integer(1, MAX_ID))


class LoaderSpec(StreamSpec):
    source: Converted[Sources, dict[str, Source]] = setting(
        DATA, Kind(lambda _, it: check_sources(it), None)
    )
    """A folder, file, glob, URL or saved index, a list of them, a `Source`, a `datasets.Dataset`,
    or a mapping of names to those, to mix."""
    seq_len: int = setting(STEPS, kinds.integer(1))
    """The tokens in a sequence, which is one row of a batch."""
    batch_size: Converted[BatchSize | None, Schedule[int] | None] = setting(
        STEPS, _BATCH_SIZE, default=None
    )
    """Sequences for each rank and step. A mapping such as `{0: 4, 10**9: 8}` changes it once the
    job has had that many tokens."""
    _: KW_ONLY
    global_batch_size: Converted[BatchSize | None, Schedule[int] | None] = setting(
        STEPS, _BATCH_SIZE, default=None
    )
    """The same for all ranks together, in place of `batch_size`. Each step then holds the same
    sequences on any number of ranks."""
    column: str | None = setting(DATA, kinds.COLUMN, default=None)
    """The column of tokens. By default `input_ids`, else `tokens`, else the only list of
    integers."""
    index: Converted[Paths | None, tuple[str, ...] | None] = setting(
        DATA, kinds.PATHS, default=None
    )
    """What `save_index()` or `tokenlane index` wrote. It stands for the files, even those that are
    now lost."""
    on_damage: OnDamage = setting(DATA, kinds.choice(OnDamage), default="raise")
    """ "pad" goes on past bytes that are bad, with a warning and padding for them."""
    block_tokens: Converted[int | str | None, int | None] = setting(
        ORDER,
        Kind(_check_block_tokens, {"metavar": "N"}),
        default=None,
        fixes_order=lambda it: it.block_tokens,
    )
    """About how much a lane reads at a time. By default the checkpoint's, else mostly 2**20."""
    eos: int | None = setting(ORDER, kinds.TOKEN_ID, default=None, fixes_order=True)
    """An id to end each document with, unless the shards record that they have it."""
    packing: Packing | None = setting(ORDER, kinds.choice(Packing), default=None, fixes_order=True)
    """ "concat" joins documents and cuts them at each row's end. "best_fit" cuts only those longer
    than a row. "rows" gives each a row of its own. By default the checkpoint's, else "best_fit" if
    any source has labels, masks or packed rows, or with `max_documents`, else "concat"."""
    truncate: bool = setting(
        ORDER,
        kinds.BOOLEAN,
        default=False,
        fixes_order=lambda it: it.truncate and it.packing == "best_fit",
    )
    """Drop what a document has past `seq_len`. With False, such a document is an error under
    "rows", and is split under "best_fit". Under "rows" a resume may change it."""
    piece_multiple: int = setting(
        ORDER,
        kinds.integer(1),
        default=1,
        fixes_order=lambda it: it.piece_multiple > 1 and it.packing == "best_fit",
    )
    """Pad each piece to a multiple of this, for context parallelism. It needs "best_fit" or "rows".
    Under "rows" a resume may change it."""
    max_documents: int | None = setting(
        ORDER,
        kinds.integer(1, MAX_ID),
        default=None,
        fixes_order=lambda it: it.max_documents and it.packing == "best_fit",
    )
    """The most pieces in a row, apart from its padding. No token is dropped for it. It needs
    "best_fit" or "rows". By default the checkpoint's, else there is no cap."""
    whole_epochs: bool | None = setting(
        ORDER, kinds.BOOLEAN, default=None, fixes_order=lambda it: it.whole_epochs and it.repeat
    )
    """Each epoch begins on a fresh step, has each token once, and ends in filler. By default the
    checkpoint's, else on with `epoch_of` and under a trainer that counts epochs."""
    epoch_of: Converted[Sequence[str] | None, list[str] | None] = setting(
        ORDER,
        Kind(_check_epoch_of, {"type": kinds.names, "metavar": "A,B"}),
        default=None,
        fixes_order=lambda it: it.epoch_of,
    )
    """The sources of which one pass is a whole epoch. The others are mixed in on top, each by its
    weight against the sum of these sources' weights."""
    pad: int = setting(BATCH, kinds.integer(-MAX_ID - 1, MAX_ID, "ID"), default=0)
    """The id of padding."""
    lookahead: bool | None = setting(BATCH, kinds.BOOLEAN, default=None)
    """Add the next stored token to each row, for labels that are shifted. By default it is off,
    unless a `Dataset`'s format needs it."""
    extra_columns: Converted[
        Sequence[str] | Mapping[str, float] | None, dict[str, float] | None
    ] = setting(
        BATCH, Kind(_check_extra_columns, {"type": kinds.names, "metavar": "A,B"}), default=None
    )
    """Columns with a number, or a list of one width, for each token, to pack along as
    `batch.extra`. At padding and at an added EOS, "labels" holds -100 and others 0; a mapping gives
    each its own fill."""
    document_columns: Converted[Sequence[str] | None, list[str] | None] = setting(
        BATCH, Kind(_check_document_columns, {"type": kinds.names, "metavar": "A,B"}), default=None
    )
    """Columns with one value for each row, or folders such as `lang=de`, to give for each piece in
    `batch.pieces`. Floats are NaN, and other types None, at padding and where a file has none."""
    stored_targets: bool | None = setting(BATCH, kinds.BOOLEAN, default=None)
    """False takes the ids as they are. Otherwise the files' labels and masks decide the targets,
    their padding is dropped, and their packed rows are parted. By default it is off only with
    `extra_columns=[]`."""
    transform: Kernel | None = setting(BATCH, Kind(_check_transform, None), default=None)
    """A kernel to run on each sequence, which also fills `batch.labels`."""
    mask_repeats: bool = setting(BATCH, kinds.BOOLEAN, default=False)
    """Leave no target in a row in which some 1 to 13 tokens come 32 times running, as OLMo does
    against spikes in the loss."""
    eod: int | None = setting(BATCH, kinds.TOKEN_ID, default=None)
    """An id after which a new piece begins, also inside a stored document. It adds no token."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sources = self.source.values()
        if self.stored_targets is None and self.extra_columns == {}:
            vars(self)["stored_targets"] = False
        if self.lookahead and self.packing not in ("concat", None):
            raise ConfigError(f'lookahead=True needs packing="concat", not "{self.packing}".')
        if self.lookahead and not self.is_causal:
            raise ConfigError(
                "lookahead=True is for labels that are shifted, and those of this transform are "
                "not. Leave it out."
            )
        if self.truncate and self.packing == "concat":
            raise ConfigError(
                'truncate=True is for packing="rows" or "best_fit". With "concat" no token is '
                "dropped."
            )
        if self.piece_multiple > 1 and self.packing == "concat":
            raise ConfigError('piece_multiple needs packing="best_fit" or "rows", not "concat".')
        if self.max_documents and (self.packing == "concat" or self.lookahead):
            raise ConfigError(
                f'"concat" cuts rows at fixed places, so max_documents={self.max_documents} cannot '
                f'hold. Give packing="best_fit"{" and no lookahead" * bool(self.lookahead)}, or '
                "leave max_documents out."
            )
        if self.max_documents and self.order == 1 and self.packing != "rows":
            raise ConfigError("order 1 has no max_documents. Leave it out, or start a new run.")
        if self.seq_len % self.piece_multiple:
            raise ConfigError(
                f"piece_multiple={self.piece_multiple} does not divide seq_len={self.seq_len}. "
                "Change one of them."
            )
        if self.piece_multiple > 1 and self.eod is not None:
            raise ConfigError(
                "a stored document has no room to pad the parts that eod cuts it into. Leave out "
                "piece_multiple or eod."
            )
        if self.piece_multiple > 1 and any(it.boundaries for it in sources):
            raise ConfigError(
                "rows that are packed already have no room to pad their documents. Leave out "
                "piece_multiple or boundaries."
            )
        if self.epoch_of:
            self._check_epoch_of(self.epoch_of)
            vars(self)["whole_epochs"] = True
        elif not self.repeat and any(it.weight for it in sources):
            raise ConfigError("repeat=False gives every token once, so leave the weights out.")
        elif self.whole_epochs and any(it.weight for it in sources):
            raise ConfigError(
                "whole_epochs=True gives every token once. Leave the weights out, or name the "
                "sources of which one pass is an epoch, as epoch_of=[...]."
            )

    @property
    def is_causal(self) -> bool:
        """Whether a label may be for the token before it to predict."""
        return self.transform is None or self.transform.causal is not False

    @property
    def numbers_rows(self) -> bool:
        """Whether each piece must know its row as it is read, even if that takes a pass."""
        return self.document_columns is not None

    def _check_epoch_of(self, names: list[str]) -> None:
        if self.whole_epochs is False or not self.repeat:
            given = "whole_epochs=False" if self.repeat else "repeat=False"
            raise ConfigError(
                f"epoch_of repeats whole epochs, and {given} does not. Leave one out."
            )
        for name, source in self.source.items():
            if source.weight and len(source.weight.keys) > 1:
                raise ConfigError(f"with epoch_of, give source {name!r} one weight, no schedule.")
        for name in names:
            if name not in self.source:
                raise ConfigError(
                    f"epoch_of has {quoted(name)}, and the sources are {', '.join(self.source)}. "
                    "Name some of those."
                )
            if (weight := self.source[name].weight) and not weight.at(0):
                raise ConfigError(f"epoch_of has {name!r}, whose weight is 0. Raise that.")
