"""One contender's part in a run: its host, its copies of the data, and its figures so far."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora
from contest import trials
from contest.environments import python_of
from contest.host import Host
from contest.job import Dataset, Job
from contest.roster import Contender

LINKS = 40


class Entrant:
    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        self.workers = self.cold_workers = 0
        self.figures: dict[str, Any] = {
            "title": contender.title,
            "converts": contender.converts,
            "resumes_by_hand": contender.resumes_by_hand,
            "cold": {},  # The figures from the disk. The others are from the page cache.
            "failures": {},  # By what was being measured.
        }

    def start(self, logs: Path, stack: contextlib.ExitStack) -> None:
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # On the same disk as the others' copies.
        self._copies = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=corpora.DATA)))
        log = logs / f"{self.contender.name}.log"
        self._host = Host(python_of(self.contender), self.contender.adapter, self.scratch, log)
        stack.callback(self._host.close)

    def run(self, trial: Callable[..., Any], *arguments: Any) -> Any:
        return self._host.run(trial, *arguments)

    def folder_of(self, dataset: Dataset) -> Path:
        """What it reads for that dataset. A copy is made once, and kept for later runs."""
        contender = self.contender
        if not contender.converts:
            return dataset.folder

        def fill(out: Path) -> None:
            self.run(trials.convert, dataset, out)

        if contender.is_ours:  # Its writer changes between releases.
            copy = self._copies / dataset.folder.name
            if not copy.exists():
                copy.mkdir()
                fill(copy)
            return copy
        writer = f"{contender.shares_copy_of or contender.name}-{self.figures['version']}"
        return corpora.made(f"copies/{dataset.folder.name}-{writer}", fill)

    def job(self, dataset: Dataset, **changes: Any) -> Job:
        cache = self.scratch / "cache" / dataset.folder.name
        settings = {"folder": self.folder_of(dataset), "cache": cache, "workers": self.workers}
        return Job(dataset, **settings | changes)

    def main_job(self, dataset: Dataset) -> Job:
        """tokenlane holds a block for each lane, so it needs data far larger than that."""
        folder = self.folder_of(dataset)
        if self.contender.is_ours:
            links = self.scratch / f"{folder.name}-x{LINKS}"
            if not links.exists():
                links.mkdir()
                corpora.link(folder, links, LINKS)
            folder = links
        return self.job(dataset, folder=folder)
