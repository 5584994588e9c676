"""What rank 0 says of a run that may not be as it was meant. `_run` refuses what is proven."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from tokenlane._checks.files import warn_of_files
from tokenlane._run.run import Run
from tokenlane._run.sources import OpenSource
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.stream import StreamSpec
from tokenlane._support.warn import warn


def check_run(run: Run, given: StreamSpec) -> None:
    """Once it is open. What follows from settings that were not given waits for a resume."""
    if run.rank:
        return
    for catalog in run.catalogs:
        warn_of_files(catalog.survey, catalog.where)
    if isinstance(given.lanes, int):
        warn_of_lanes(run)
    elif given.order == 1:  # A run that stored only a step number has no resume to wait for.
        _warn_of_shortfall(run)
    if isinstance(run, TokenRun):
        _warn_of_shared_files(run.sources)
        _warn_of_two_tokenizers(run.sources)


def warn_of_lanes(run: Run) -> None:
    if run.rank:
        return
    if isinstance(lanes := run.spec.lanes, int) and run.world_size > lanes:
        warn(
            f"{run.world_size} ranks share lanes={lanes}, so the job reads "
            f"{run.world_size / lanes:.3g} times as much. Start a run with more lanes, or leave "
            "that setting out."
        )
    _warn_of_shortfall(run)


def _warn_of_shortfall(run: Run) -> None:
    if isinstance(run, TokenRun) and (shortfall := next(run.epochs.shortfalls(), None)):
        warn(shortfall)


def _warn_of_shared_files(sources: Mapping[str, OpenSource]) -> None:
    """Selections may share a file, unless together they take more than it has."""
    readers: dict[tuple[str, str], list[str]] = defaultdict(list)
    taken: Counter[tuple[str, str]] = Counter()
    for name, source in sources.items() if len(sources) > 1 else ():
        for stored, chosen in zip(source.catalog.files, source.files, strict=False):
            key = stored.info.path, source.column
            readers[key] += [name] if chosen.tokens else []
            taken[key] += chosen.tokens
            if taken[key] > stored.tokens:
                warn(
                    f"{stored.info.path}: is in both source {readers[key][0]!r} and source "
                    f"{name!r}, so its tokens come twice. If that is not meant, give each a glob "
                    "of its own files, or a where= that the others do not meet."
                )
                return


def _warn_of_two_tokenizers(sources: Mapping[str, OpenSource]) -> None:
    """By a file's hash or a name, which prove nothing. Marks of vocabularies lead to a refusal."""
    catalogs = [source.catalog for source in sources.values()]
    taken = [it for catalog in catalogs for it in catalog.survey.taken]
    indexes = [it for of in taken for it in of.shard_indexes if it.tokenizer_sha256]
    files = [file for catalog in catalogs for file in catalog.files if file.tokenizer]
    by_hash = {it.tokenizer_sha256: f"{it.path} has {it.tokenizer_name}" for it in indexes}
    by_name = {
        it.tokenizer.rstrip("/").rpartition("/")[2].lower(): f"{it.info.path} has {it.tokenizer}"
        for it in files
    }
    for kinds in ({} if all(it.tokenizer_mark for it in indexes) else by_hash), by_name:
        if len(kinds) > 1:
            one, other, *_ = kinds.values()
            warn(
                f"the data may come from two tokenizers: {one}, and {other}. Unless each id means "
                "the same in both, tokenize one of them again."
            )
            return
