"""What a run's files suggest, and do not prove. It is for `inspect` and `plan`."""

import itertools

from tokenlane._run.file_refusals import shared_files
from tokenlane._run.tokens import TokenRun


def doubts_of_files(run: TokenRun) -> list[str]:
    folders = [it.folder for of in run.catalogs for it in of.survey.taken if it.folder]
    shared = [cause for cause, _ in itertools.islice(shared_files(run.sources), 1)]
    return [doubt for it in folders for doubt in it.doubts()] + shared
