"""tokenlane on a bare array of ids, with the documents' offsets in a file beside it."""

import functools

from contest.adapters import tokenlane_in_place, tokenlane_shards
from contest.job import Job

convert = functools.partial(tokenlane_shards.convert, format="npy")


class Stream(tokenlane_in_place.Stream):
    def column(self, job: Job) -> str | None:
        return None
