"""Build a dataset's index ahead, seek tables and best-fit bins included.

It goes into the cache, or with --output into a file that a job can take as its source.
"""

import argparse
import os

from tokenlane._config.paths import check_paths, is_remote
from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_loader_options, open_loader
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_loader_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: into the cache")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    from tokenlane import _core
    from tokenlane._stream.open_source import make_cut

    output = None if args.output is None else _check_output(args)
    opened = open_loader(args)._run
    settings, written = opened.settings, []
    for source in opened.sources.values():
        catalog = source.catalog
        cut = make_cut(settings.packing, settings.block_tokens_used, source.added_eos, args.seq_len)
        with progress_bar("finding rows"):
            index = catalog.prepare(cut, seek_tables=True)
        path = output or str(catalog.cache_file)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"{path}: cannot be written ({error.strerror}). Give --output or --cache-dir."
            ) from None
        _core.save_sidecar(index, path)  # A loader would go on without it; this must not.
        facts = {"files": len(catalog.files), "documents": source.count_documents()}
        written.append({"index": path, **facts, "tokens": source.tokens})
        if not args.json:
            say(
                f"Indexed {facts['files']:,} files with {source.tokens:,} tokens into {path} "
                f"({format_bytes(os.path.getsize(path))})."
            )
    if args.json:
        print_json(written if args.source else written[0])
    return 0


def _check_output(args: argparse.Namespace) -> str:
    from tokenlane import _core

    (path,) = check_paths("--output", args.output)
    if len(dict(args.source)) > 1:
        raise ConfigError("--output holds one source. Index each by itself.")
    if is_remote(path):
        raise ConfigError(f"--output is {path}; write a local file, and copy it there.")
    storage = _core.Storage()
    entry = storage.find(path)
    if entry and (
        entry.is_folder or (entry.info.size and not _core.is_sidecar(storage, entry.info))
    ):
        raise ConfigError(f"{path}: is there already and is no index. Name another --output.")
    return path
