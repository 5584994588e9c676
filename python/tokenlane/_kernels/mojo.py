"""Compiling a Mojo kernel, once for each source, compiler and kind of CPU.

The cache takes no lock. Processes that find nothing there all compile, and each renames a whole,
checksummed file into place. Each runs a copy in its own memory: on NFS, replacing or removing a
library that another node has mapped would kill that node's process.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tokenlane._support.atomic import written_whole
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError

# The user's file is the module `_kernel`, whatever its name. This gives it the C interface.
_ENTRY = """\
from _kernel import {name} as _function
from tokenlane import INTERFACE_VERSION, CSequence, Sequence

@export("{name}")
def _call(argument: Pointer[CSequence, ImmUntrackedOrigin]) abi("C") -> Int32:
    var sequence = Sequence(argument[])
    return _function(sequence)

@export("{name}_tokenlane_version")
def _version() abi("C") -> Int32:
    return INTERFACE_VERSION
"""
_LAUNCH = """\
import sys
from mojo.run import subprocess_run_mojo
sys.exit(subprocess_run_mojo(sys.argv[1:]).returncode)
"""
_QUIET = {"MODULAR_TELEMETRY_ENABLED": "0", "MODULAR_CRASH_REPORTING_ENABLED": "0"}
_MFD_CLOEXEC = 1
_DIGEST_BYTES = hashlib.sha256().digest_size


def library_for(source: Path, name: str, interface: Path, cache_dir: Path) -> str:
    """The path, in this process only, of a shared library that exports the kernel `name`."""
    try:
        modules = {
            "_entry.mojo": _ENTRY.format(name=name).encode(),
            "_kernel.mojo": source.read_bytes(),
            "tokenlane.mojo": interface.read_bytes(),
        }
        key = hashlib.sha256(repr((modules, _toolchain())).encode()).hexdigest()[:32]
        cached = cache_dir / "kernels" / f"{key}.kernel"
        image = _read(cached)
        if image is None:
            image = _compile(modules, source, name)
            _write(cached, image)
        return _in_memory(image)
    except OSError as error:
        raise ConfigError(
            f"{source}: it cannot be compiled ({error}). It must be readable, and TMPDIR writable."
        ) from error
    except subprocess.CalledProcessError as error:
        raise ConfigError(
            f"{source}: the Mojo compiler does not start. Install `mojo>=1.2,<2` again. It said:\n"
            f"{error.output.strip()}"
        ) from None


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """What a library depends on besides its source. Nodes that share a cache may differ in it."""
    package = require("mojo.run", extra="mojo", conda=None)
    return (
        _run_mojo("--version"),
        _run_mojo("build", "--print-effective-target"),
        platform.libc_ver(),
        package.__file__,  # A library finds Mojo's run-time libraries by their full path.
    )


def _run_mojo(*arguments: str, folder: str | None = None) -> str:
    """Run the compiler of this environment, whether or not that is activated."""
    environment = _QUIET | dict(os.environ)
    # It links with the first C compiler on PATH, and conda's may be the only one.
    folders = [*os.get_exec_path(), sysconfig.get_path("scripts")]
    environment["PATH"] = os.pathsep.join(folders)
    if folder:  # Its own cache would go where the user may not be able to write.
        environment["MODULAR_CACHE_DIR"] = folder
    return subprocess.run(
        [sys.executable, "-P", "-c", _LAUNCH, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=True,
    ).stdout


def _compile(modules: dict[str, bytes], source: Path, name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tokenlane-mojo-") as folder:
        for file, text in modules.items():
            Path(folder, file).write_bytes(text)
        entry, library = Path(folder, "_entry.mojo"), Path(folder, "kernel.so")
        # One thread, since every rank of a node may be here at once.
        options = ["--emit=shared-lib", "--num-threads=1", "-o", str(library)]
        try:
            _run_mojo("build", *options, str(entry), folder=folder)
        except subprocess.CalledProcessError as error:
            said = error.output.replace(f"{folder}/_kernel.mojo", str(source))
            raise ConfigError(
                f"{source}: it does not compile. It must define `def {name}(mut sequence: "
                "Sequence) -> Int32` and import only from `std` and `tokenlane`, and a C compiler "
                f"must be on PATH to link it. Mojo said:\n{said.strip()}"
            ) from None
        return library.read_bytes()


def _read(cached: Path) -> bytes | None:
    try:
        saved = cached.read_bytes()
    except OSError:
        return None
    digest, image = saved[:_DIGEST_BYTES], saved[_DIGEST_BYTES:]
    return image if hashlib.sha256(image).digest() == digest else None


def _write(cached: Path, image: bytes) -> None:
    """A cache that cannot be written costs a compilation next time, and nothing else."""
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(cached, durable=False) as file:
            file.write(hashlib.sha256(image).digest() + image)


@functools.cache
def _in_memory(image: bytes) -> str:
    """A path to `image` that works where /tmp and the cache are mounted noexec.

    The descriptor is never closed: dlopen would take the next file with its number for this one.
    """
    libc = ctypes.CDLL(None, use_errno=True)  # conda's Python has no os.memfd_create.
    descriptor = libc.memfd_create(b"tokenlane-kernel", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb", closefd=False) as file:
        file.write(image)
    return f"/proc/self/fd/{descriptor}"
