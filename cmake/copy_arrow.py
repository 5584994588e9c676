"""Copy Arrow and Parquet out of the pyarrow wheel, as libraries that can meet no other copy.

    python copy_arrow.py FOLDER NM

Python loads each extension with a scope of its own. The dynamic linker shares only two things past
that: libraries of the same name, and GNU's unique symbols. So both get new names.
"""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow


def unique_symbols(library: Path, nm: str) -> list[str]:
    listing = [nm, "--dynamic", "--defined-only", str(library)]
    rows = map(str.split, subprocess.check_output(listing, text=True).splitlines())
    return [name for _, kind, name in rows if kind == "u"]


def main(folder: Path, nm: str) -> None:
    source = Path(pyarrow.__path__[0])
    libraries = [*source.glob("libarrow.so.*"), *source.glob("libparquet.so.*")]
    if len(libraries) != 2:
        sys.exit(f"{source} is not pyarrow's wheel. Run `pip install --force-reinstall pyarrow`.")
    patchelf = shutil.which("patchelf") or sys.exit("Run `pip install patchelf`.")
    names = {it.name: it.name.replace("lib", "libtokenlane_", 1) for it in libraries}
    symbols = {name for it in libraries for name in unique_symbols(it, nm)}

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} {name}_tokenlane\n" for name in sorted(symbols))
        renames.flush()
        for library in libraries:
            copy = shutil.copy(library, folder / names[library.name])
            changes = [["--rename-dynamic-symbols", renames.name]] * bool(symbols)
            changes += [["--replace-needed", *pair] for pair in names.items()]
            for change in [*changes, ["--set-soname", names[library.name]]]:
                subprocess.run([patchelf, *change, copy], check=True)

    for file in importlib.metadata.files("pyarrow") or ():
        if file.name in ("LICENSE.txt", "NOTICE.txt") and ".dist-info" in file.parts[0]:
            shutil.copy(str(file.locate()), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
