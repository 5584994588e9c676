"""The benchmarks' datasets: seeded, shaped like FineWeb-Edu, and written once."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenlane._synthetic import write_web_like

DATA = Path(os.environ.get("TOKENLANE_BENCH_DATA") or Path(__file__).parent / "data").absolute()

FILES = 5
ROWS_IN_FILE = 50_000  # About 50 million tokens.

# Options for pyarrow's writer, beside 1,000 rows a group.
LAYOUTS: dict[str, dict[str, Any]] = {
    "dictionary-snappy": {},
    "huge-row-group": {"row_group_size": ROWS_IN_FILE * FILES},
    "dictionary-zstd": {"compression": "zstd"},
    "plain-zstd": {"compression": "zstd", "use_dictionary": False},
}


def made(name: str, fill: Callable[[Path], object]) -> Path:
    """The folder of that name, which `fill` writes unless an earlier call finished it."""
    folder = DATA / name
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.{os.getpid()}")
        draft.mkdir(parents=True)
        try:
            fill(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def web(layout: str = "dictionary-snappy", *, checksums: bool = False) -> Path:
    """250 million tokens."""
    options = {**LAYOUTS[layout], "write_page_checksum": checksums}

    def fill(folder: Path) -> None:
        files = 1 if layout == "huge-row-group" else FILES
        for number in range(files):
            rows = ROWS_IN_FILE * FILES // files
            write_web_like(folder / f"part-{number}.parquet", rows, number, **options)

    return made(f"{layout}-checksums" if checksums else layout, fill)


def linked(folder: Path, copies: int = 40) -> Path:
    """A dataset so many times as large, of links. A loader cannot tell, and decodes each."""
    return made(f"{folder.name}-x{copies}", lambda links: link(folder, links, copies))


def link(folder: Path, links: Path, copies: int) -> None:
    for copy in range(copies):
        for file in sorted(folder.absolute().iterdir()):
            (links / f"{copy:05}-{file.name}").symlink_to(file)


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.absolute().glob("*.parquet"))


def warm(folder: Path) -> None:
    """Read the files straight through. The page cache drops idle ones within minutes."""
    buffer = bytearray(2**22)
    for path in _real_files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def chill(folder: Path) -> None:
    """Drop the files from the page cache."""
    for path in _real_files(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _real_files(folder: Path) -> list[Path]:
    return sorted({path.resolve() for path in folder.rglob("*") if path.is_file()})
