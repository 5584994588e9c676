"""Input files, and the local and S3 stores that hold them."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from tokenlane.errors import StorageError
from tokenlane.pretokenize._globs import is_hidden, leads_to, matches


@dataclass(frozen=True)
class File:
    """A file as it was when listed.

    Attributes:
        path: Where it is, for opening it and for messages.
        name: Its path below the source that named it, which survives a move of the whole input.
        version: Changes when the content does.
    """

    path: str
    name: str
    size: int
    version: str

    def open(self) -> pa.NativeFile:
        raise NotImplementedError

    def current(self) -> "File | None":
        """The file as it is now."""
        return self

    def check_unchanged(self) -> None:
        now = self.current()
        if now is None or (now.size, now.version) != (self.size, self.version):
            raise StorageError(
                f"{self.path} changed while it was being tokenized. "
                "Once the input is complete, tokenize it into a new folder."
            )


@contextlib.contextmanager
def _reaching(path: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise StorageError(f"{path} cannot be read ({error}). {advice}") from None


class LocalFile(File):
    _ADVICE = "Check the path and its permissions."

    @classmethod
    def find(cls, path: str, name: str) -> "LocalFile | None":
        if not os.path.lexists(path) or os.path.isdir(path):
            return None
        with _reaching(path, cls._ADVICE):
            status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(
                f"{path} is a pipe or a device, which cannot be read twice. Save it to a file."
            )
        return cls(path, name, status.st_size, str(status.st_mtime_ns))

    @classmethod
    def names_below(cls, folder: str, pattern: str, *, outside: Path) -> list[str]:
        """The files that match, but are not hidden or in the folder `outside`."""
        if not os.path.isdir(folder):
            return []
        with _reaching(folder, cls._ADVICE):
            return list(_walk(Path(folder), "", pattern, (outside.resolve(),)))

    def open(self) -> pa.NativeFile:
        with _reaching(self.path, self._ADVICE):
            return pa.OSFile(os.fsencode(self.path))

    def current(self) -> File | None:
        return self.find(self.path, self.name)


def _walk(folder: Path, prefix: str, pattern: str, avoided: tuple[Path, ...]) -> Iterator[str]:
    avoided = (*avoided, folder.resolve())  # A link may lead back up.
    for entry in os.scandir(folder):
        name = prefix + entry.name
        if is_hidden(entry.name) or not leads_to(pattern, name):
            continue
        if entry.is_dir():
            if Path(entry).resolve() not in avoided:
                yield from _walk(Path(entry), f"{name}/", pattern, avoided)
        elif matches(pattern, name):
            yield name


class S3File(File):
    _ADVICE = "Check the URL, the AWS credentials and AWS_ENDPOINT_URL."

    @classmethod
    def find(cls, path: str, name: str) -> "S3File | None":
        with _reaching(path, cls._ADVICE):
            info = _s3(path).get_file_info(_key(path).rstrip("/"))
        return cls._of(info, name) if info.is_file else None

    @classmethod
    def below(cls, folder: str, pattern: str) -> list["S3File"]:
        prefix = _key(folder).rstrip("/")
        with _reaching(folder, cls._ADVICE):
            selector = pa.fs.FileSelector(prefix, recursive=True, allow_not_found=True)
            infos = _s3(folder).get_file_info(selector)
        files = (cls._of(info, info.path[len(prefix) + 1 :]) for info in infos if info.is_file)
        return [file for file in files if matches(pattern, file.name) and not is_hidden(file.name)]

    @classmethod
    def _of(cls, info: pa.fs.FileInfo, name: str) -> "S3File":
        # A listing gives milliseconds, and a look at one object only seconds.
        return cls(f"s3://{info.path}", name, info.size, str(info.mtime_ns // 10**9))

    def open(self) -> pa.NativeFile:
        with _reaching(self.path, self._ADVICE):
            return _s3(self.path).open_input_file(_key(self.path))

    def current(self) -> File | None:
        return self.find(self.path, self.name)


def _key(url: str) -> str:
    return url.removeprefix("s3://")


def _s3(url: str) -> pa.fs.FileSystem:
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _connect(_key(url).partition("/")[0], os.getpid(), settings)


@functools.lru_cache(maxsize=16)
def _connect(bucket: str, _pid: int, _settings: object) -> pa.fs.FileSystem:
    """One client for each process and set of AWS variables. Arrow takes the endpoint from them."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    query = f"?region={region}" if region else ""
    return pa.fs.FileSystem.from_uri(f"s3://{bucket}{query}")[0]
