"""What a source's files suggest, and do not prove."""

from tokenlane._catalog.formats import Survey
from tokenlane._support.warn import warn

_LONG_DOCUMENT = 2**13


def doubts_of_files(survey: Survey, where: str) -> list[str]:
    """For `inspect` and `plan`."""
    folders = [it.folder for it in survey.taken if it.folder]
    return [doubt for it in folders for doubt in it.doubts()] + _absent_delimiter(survey, where)


def warn_of_files(survey: Survey, where: str) -> None:
    for doubt in _absent_delimiter(survey, where):
        warn(doubt)


def _absent_delimiter(survey: Survey, where: str) -> list[str]:
    delimited = [file for file in survey.data if file.is_delimited]
    if delimited and all(file.rows == 1 and file.tokens > _LONG_DOCUMENT for file in delimited):
        return [
            f"{where}: the id that should part its documents does not occur early in any file. "
            "Check ends_with or starts_with, and dtype."
        ]
    return []
