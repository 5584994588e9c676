"""The C++ extension. Its headers, under ext/, have the contracts."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CIRCLE: int
SIMD_TARGET: str
HAS_S3: bool  # Without it, open_s3 and shut_down_s3 are not there.

_Progress = Callable[[int], object] | None

# ext/store

class FileInfo:
    path: str
    size: int
    version: str
    def __init__(self, path: str, /) -> None: ...

class Entry:
    info: FileInfo
    is_folder: bool
    is_broken_link: bool

class Store:
    def read(self, file: FileInfo, offset: int, count: int, /) -> bytes: ...

class Storage(Store):
    bytes_read: int
    requests: int
    retries: int
    def __init__(self, counted_with: Storage = ..., /) -> None: ...
    def open_bridge(self, scheme: str, control: int, options: Mapping[str, str], /) -> None: ...
    def open_s3(self, options: Mapping[str, str], /) -> None: ...
    def find(self, path: str, /) -> Entry | None: ...
    def list(self, folder: str, deep: bool, /) -> Sequence[Entry]: ...

def shut_down_s3() -> None: ...

# ext/catalog

class Role(enum.Enum):
    TOKENS = 0
    ALIGNED = 1
    TABLE = 2

class WantedColumn:
    def __init__(self, name: str, role: Role, /) -> None: ...

class Reader:
    name: str
    suffixes: list[str]
    partners: list[str]
    required_partners: int
    has_row_groups: bool
    magics: list[bytes]

def readers() -> list[Reader]: ...

class Hints:
    ends_with: int
    starts_with: int
    def __init__(
        self,
        bits: int = 0,
        is_unsigned: bool = False,
        ends_with: int = -1,
        starts_with: int = -1,
        recorded_eos: int = -1,
    ) -> None: ...

class ListedFile:
    info: FileInfo
    reader: Reader
    hints: Hints
    def __init__(
        self, info: FileInfo, reader: Reader, partners: Sequence[FileInfo | None], hints: Hints, /
    ) -> None: ...

class IndexedFile(ListedFile):
    is_data: bool
    content_hash: int
    rows: int
    recorded_eos: int
    writer: str
    tokenizer: str
    list_columns: list[str]
    # Of the first column.
    is_uncounted: bool
    is_one_document: bool
    is_delimited: bool
    row_groups: int
    tokens: int
    documents: int
    stored_bytes: int
    largest_row_group: int
    codec: str
    def is_prepared(self, cut: Cut, seek_tables: bool, /) -> bool: ...
    def column_type(self, number: int, /) -> str: ...

class Index:
    columns: list[str]
    files: list[IndexedFile]
    prepared: int
    def __init__(
        self, columns: Sequence[str] = ..., files: Sequence[IndexedFile] = ..., /
    ) -> None: ...
    def same_as(self, other: Index, /) -> bool: ...

class PinnedStore(Store):
    def __init__(self, store: Store, index: Index, /) -> None: ...

class Fault:
    message: str
    row_group: int
    row: int
    position: int

class Demands:
    def __init__(
        self, columns: Sequence[WantedColumn], vocabulary: int, longest_row: int, /
    ) -> None: ...

class Verdict:
    file: IndexedFile | None
    faults: list[Fault]

def build_index(
    store: Store,
    files: Sequence[ListedFile],
    columns: Sequence[WantedColumn],
    known: Index,
    progress: _Progress,
) -> Index: ...
def prepare_index(
    store: Store, index: Index, cut: Cut, seek_tables: bool, progress: _Progress
) -> Index: ...
def move_index(
    store: Store, index: Index, moves: Sequence[tuple[str, str]], progress: _Progress
) -> Index | None: ...
def verify_files(
    store: Store, files: Sequence[ListedFile], demands: Demands, progress: _Progress
) -> list[Verdict]: ...
def count_checksummed(store: Store, index: Index, /) -> int: ...
def save_sidecar(index: Index, path: str, /) -> None: ...
def is_sidecar(store: Store, file: FileInfo, /) -> bool: ...
def load_sidecar(store: Store, file: FileInfo, /) -> Index: ...
def encode_sidecar(index: Index, /) -> bytes: ...
def decode_sidecar(data: bytes, path: str, /) -> Index: ...

# ext/catalog/selection

_Numbers = NDArray[np.int64]

class RunStore:
    def __init__(self, file: FileInfo, offset: int, held: bytes, /) -> None: ...
    def read(self, store: Store, range: Range, /) -> bytes: ...

def read_row_lengths(store: Store, files: Sequence[IndexedFile], /) -> list[_Numbers]: ...
def choose_rows(
    file: IndexedFile, lengths: _Numbers, kept: _Numbers, padding: _Numbers | None
) -> tuple[bytes, bytes]: ...
def choose_documents(
    store: Store, files: Sequence[IndexedFile], documents: Sequence[Sequence[Range]], /
) -> list[tuple[bytes, bytes]]: ...
def view_of(
    file: IndexedFile, sections: bytes, runs: RunStore, first_byte: int, tag: str, /
) -> IndexedFile: ...
def count_bins(file: IndexedFile, lengths: _Numbers, cut: Cut, /) -> list[int]: ...
def with_bins(file: IndexedFile, bins: Mapping[str, Sequence[int]], /) -> IndexedFile: ...

# ext/order

class Range:
    def __init__(self, begin: int, end: int, /) -> None: ...

class OrderSettings:
    def __init__(
        self, seed: int, lanes: int, shuffle: bool, stride: int, first_epoch: int = 0
    ) -> None: ...

class Ring:
    def __init__(self, units: int, settings: OrderSettings, /) -> None: ...

class Stage:
    def __init__(
        self, first_sequence: int, length: int, arcs: Sequence[Range], is_filler: bool = False
    ) -> None: ...

class Allowance:
    def __init__(
        self, settings: OrderSettings, rings: Sequence[Ring], max_epochs: Sequence[int], /
    ) -> None: ...
    def first_overdraft(self, stage: Stage, end: int, /) -> tuple[int, int] | None: ...
    def spend(self, stage: Stage, end: int, /) -> None: ...

class StepsFrom:
    def __init__(self, first_step: int, first_sequence: int, step_size: int, /) -> None: ...

class Share:
    def __init__(
        self, step_sizes: Sequence[StepsFrom], steps: Range, rank: int, ranks: int, /
    ) -> None: ...

class Order:
    def __init__(
        self,
        settings: OrderSettings,
        rings: Sequence[Ring],
        stages: Sequence[Stage],
        single_pass: bool,
        interleaved: bool = False,
    ) -> None: ...
    def units_in(self, sequences: Range, /) -> list[int]: ...

def locate(order: Order, sequences: Range, /) -> _Numbers: ...

# ext/tokens

class Packing(enum.Enum):
    CONCAT = 0
    ROWS = 1
    BEST_FIT = 2

class Cut:
    bins_key: str
    has_bins: bool
    def __init__(
        self,
        packing: Packing,
        block_tokens: int,
        eos: int | None,
        seq_len: int,
        truncate: bool = False,
        piece_multiple: int = 1,
        joins: bool = False,
    ) -> None: ...
    def without_bins(self) -> Cut: ...

class Blocks:
    units: int
    blocks: int
    def __init__(self, store: Store, index: Index, cut: Cut, /) -> None: ...
    def bytes_to_keep(self) -> int | None: ...
    def file_of(self, block: int, /) -> int: ...
    def row_group_of(self, file: int, row: int, /) -> int: ...
    def first_values(self, column: int, /) -> NDArray[np.int32]: ...
    def first_positions(self) -> NDArray[np.int32]: ...
    def rows_are_packed(self, length: int, /) -> bool: ...
    def documents_are_parted_by(self, id: int, /) -> bool: ...
    def ring(self, name: str, settings: OrderSettings, /) -> Ring: ...

class Batch: ...

class Packer:
    def least_budget(self, rows: int, length: int, /) -> int: ...

class Transform: ...

class Kernel(Transform):
    def __init__(self, library: str, origin: str, name: str, parameters: bytes, /) -> None: ...

class PackOptions:
    def __init__(
        self,
        pad: int,
        fills: Sequence[int],
        lookahead: bool,
        pad_damage: bool,
        has_targets: bool,
        trace: bool,
        transform: Transform | None,
        seed: int,
    ) -> None: ...

class Exclusions:
    def add_file(self, file: int, /) -> None: ...
    def add_row_group(self, blocks: Blocks, file: int, row_group: int, /) -> None: ...
    def add_row(self, blocks: Blocks, file: int, row: int, /) -> None: ...

class Boundaries(enum.Enum):
    NONE = 0
    POSITIONS = 1
    LENGTHS = 2

ONES: int

class Aligned:
    def __init__(self, column: int, at_eos: int, /) -> None: ...

class Reading:
    def __init__(
        self,
        blocks: Blocks,
        aligned: Sequence[Aligned],
        boundaries: Boundaries,
        exclusions: Exclusions,
        keeps_chunks: bool,
        /,
    ) -> None: ...

class TokenPacker(Packer):
    def __init__(self, sources: Sequence[Reading], options: PackOptions, /) -> None: ...

class TokenArray(np.ndarray[tuple[int, int], np.dtype[np.int32]]):
    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]: ...

class TokenBatch(Batch):
    step: int
    tokens: TokenArray
    labels: NDArray[np.int32] | None
    boundaries: NDArray[np.int32]
    lengths: NDArray[np.int32]
    sequences: NDArray[np.int64]
    sources: list[int]
    def aligned(self, number: int, /) -> NDArray[np.int32]: ...
    def origins(self) -> list[tuple[int, int, int, int, int, int]]: ...
    def losses(self) -> list[tuple[int, int, int, int, str]]: ...

def find_row(
    order: Order,
    number: int,
    blocks: Blocks,
    file: int,
    row: int,
    sequences: int,
    lookahead: int,
    /,
) -> list[int]: ...

# ext/table

class Table:
    rows: int
    blocks: int
    decompressed_bytes: int
    column_types: list[tuple[str, int, str]]
    def __init__(self, store: Store, index: Index, block_values: int, /) -> None: ...
    def ring(self, name: str, settings: OrderSettings, /) -> Ring: ...

class Shape:
    def __init__(
        self, lengths: Sequence[int], keep_last: bool, padding: int, to_longest: bool
    ) -> None: ...

class TablePacker(Packer):
    def __init__(self, table: Table, shapes: Sequence[Shape], keep_chunks: bool) -> None: ...

class TableBatch(Batch):
    step: int
    def arrays(self) -> list[NDArray[Any]]: ...
    def rows_before(self, sequence: int, /) -> int: ...

def block_starts(blocks: Blocks, /) -> NDArray[np.int64]: ...
def span_blocks(blocks: Blocks, /) -> NDArray[np.int64]: ...
def read_documents(
    blocks: Blocks, numbers: Sequence[int], threads: int, /
) -> list[tuple[NDArray[Any], NDArray[np.int32]]]: ...
def read_document_lengths(
    blocks: Blocks, numbers: Sequence[int], threads: int, /
) -> list[NDArray[np.int64]]: ...

# ext/prefetch

class Meter:
    read_seconds: float
    decompress_seconds: float
    decode_seconds: float
    pack_seconds: float
    wait_seconds: float
    padding_tokens: int
    split_documents: int
    truncated_documents: int
    truncated_tokens: int
    def mute(self) -> None: ...

class Forecast:
    lanes: int
    part_bytes: int
    enough_budget: int
    part_reads: list[float]

def forecast(
    order: Order, packer: Packer, share: Share, length: int, memory_budget: int, /
) -> Forecast: ...

class Resources:
    def __init__(self, threads: int, memory_budget: int, /) -> None: ...

class Prefetcher:
    resident_bytes: int
    def __init__(
        self, order: Order, packer: Packer, share: Share, resources: Resources, meter: Meter, /
    ) -> None: ...
    def next(self) -> Any: ...
    def close(self) -> None: ...
