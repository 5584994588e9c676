"""One run, from the list of files to the index."""

import contextlib
import datetime
import errno
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

from tqdm import tqdm

from tokenlane._config.ranks import ArrayPart, choose_part, usable_cores
from tokenlane._support.units import format_bytes
from tokenlane._support.warn import warn
from tokenlane.errors import DataError, StorageError
from tokenlane.pretokenize._encode.encoder import Encoder, library_version, one_thread
from tokenlane.pretokenize._job.folder import Folder, Json, list_files, make_manifest, settings_of
from tokenlane.pretokenize._job.kind import with_kind
from tokenlane.pretokenize._job.plan import CHUNK_BYTES, Plan, make_plan
from tokenlane.pretokenize._job.workers import Job, Task, work
from tokenlane.pretokenize._read.inputs import list_inputs
from tokenlane.pretokenize._settings import RULES, EarlierSpec, TokenizeSpec
from tokenlane.pretokenize._summary import Summary

_MOST_REASONS = 20
_LARGE_INPUT = 10**9  # Bytes of text: some minutes of a core with the slow engine.


def run(spec: TokenizeSpec) -> Summary:
    share, folder = choose_part(spec.part), Folder(spec.out)
    with _writing(spec.out):
        begun = folder.read_manifest() or {}
    is_lenient = spec.lenient
    spec = _as_begun(spec, begun) if begun else spec
    inputs = list_inputs(spec, is_new=not begun)
    spec = spec if begun else with_kind(spec, inputs)
    encoder = Encoder(
        spec,
        with_config_tokens=not begun or bool(begun.get("config_tokens")) or spec.kind != "text",
        date=begun.get("chat", {}).get("date") or datetime.date.today().isoformat(),
        rules=begun.get("version", RULES),
    )
    manifest = make_manifest(inputs, encoder)
    with _writing(spec.out), one_thread():
        # Each turn looks afresh, as other runs may begin or finish the folder at any moment.
        while not (index := folder.read_index(manifest, inputs)):
            folder.refuse_other_data()
            if plan := folder.read_plan(manifest, inputs):
                if folder.is_finished():  # Just now, and the plan is a latecomer's.
                    continue
                job = Job(inputs, spec, encoder, plan, folder)
                return _conclude(job, manifest, _make_shards(job, share))
            folder.offer_plan(manifest, list_files(inputs), make_plan(inputs, encoder))
        folder.drop_work()
        if is_lenient and any("--lenient" in it["reason"] for it in folder.bad_records()):
            warn(
                f"{spec.out} is finished, so --lenient does not bring back the records that it "
                "skipped. To take them, give a new folder."
            )
    return _summarize(spec.out, index, already_finished=True)


def _as_begun(spec: TokenizeSpec, begun: Json) -> TokenizeSpec:
    """What the user leaves out is as the run recorded it, so that no new default disturbs it."""
    settings, suffix = settings_of(begun), begun.get("tokenizer", {}).get("suffix")
    kind = spec.kind or ("sft" if spec.chat and settings["kind"] == "text" else settings["kind"])
    chat = spec.chat or ("chat" in begun and kind != "text")
    spec = replace(
        spec,
        kind=kind,
        chat=chat,
        eos=spec.eos if chat or spec.eos is not None else suffix[-1] if suffix else False,
        literal_special_tokens=spec.literal_special_tokens or settings["literal_special_tokens"],
    )
    if begun["version"] < 3:  # Its records were taken as they came.
        spec = replace(spec, lenient=True, csv_quotes=spec.csv_quotes or "parse")
    if begun["version"] < RULES and "chat" in begun and "plan" in begun:
        spec = EarlierSpec(**{it.name: getattr(spec, it.name) for it in fields(spec)})
    return spec


@contextlib.contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise StorageError(
            f"{out} cannot be written ({error}). {'Make room' if full else 'Put that right'} and "
            "run the same command again: it goes on from the work that is saved."
        ) from None


def _make_shards(job: Job, share: ArrayPart) -> int:
    """Make what is missing of this run's share, and give the number of new tokens."""
    plan = job.plan
    if plan.shards < share.parts:
        warn(
            f"the input makes {plan.shards} shard(s), so some of the {share.parts} parts have "
            "nothing to do. A smaller --shard-size spreads the work."
        )
    shards = share.of(plan.shards)
    complete = {
        shard: receipt.get("shard", {}).get("tokens", 0)
        for shard in shards
        if (receipt := job.folder.read_receipt(shard))
    }
    missing = [shard for shard in shards if shard not in complete]
    if not missing:
        return 0
    chunks = len(missing) * plan.chunks_per_shard
    _warn_of_slow_engine(job.encoder, chunks * plan.chunk_bytes)
    worth_starting = chunks * plan.chunk_bytes // CHUNK_BYTES + 1
    workers = min(chunks, job.spec.workers or min(usable_cores(), worth_starting))
    with contextlib.closing(Progress(plan, shards, complete, shown=job.spec.progress)) as progress:
        work(job, missing, workers, progress.report)
    return progress.new_tokens


def _warn_of_slow_engine(encoder: Encoder, size: int) -> None:
    is_slow = encoder.spec.engine == "tokenizers" and library_version().startswith("0.")
    if is_slow and size > _LARGE_INPUT and encoder.spec.kind == "text":
        warn(
            f"tokenizers {library_version()} takes about ten times as long over these "
            f"{format_bytes(size)} as version 1 does. To cure that, run `pip install "
            "'tokenizers>=1'` in an environment without transformers, and this command again: it "
            "goes on. Quicker still is `pip install gigatoken`, with --engine gigatoken and a new "
            "folder."
        )


def _conclude(job: Job, manifest: Json, new_tokens: int) -> Summary:
    """Write the index if every shard is complete, whoever made it."""
    folder = job.folder
    receipts = list(filter(None, map(folder.read_receipt, range(job.plan.shards))))
    index = folder.read_index(manifest, job.inputs)
    if index is None:
        index = _make_index(manifest, receipts)
        if left := job.plan.shards - len(receipts):
            return _summarize(folder.path, index, new_tokens=new_tokens, shards_left=left)
        if not index["documents"]:
            first = next(folder.bad_records(job.plan.shards), None)
            folder.drop_work()
            raise _no_text(job, first, **index["skipped"])
        folder.write_index(index, job.plan.shards)
    folder.drop_work()
    return _summarize(folder.path, index, new_tokens=new_tokens)


def _no_text(job: Job, first: Json | None, empty: int, bad: int) -> DataError:
    if bad:
        cause = f"{empty:,} records are empty and {bad:,} are bad"
        if first:
            cause += f". The first is line {first['line']} of {first['file']}: {first['reason']}"
    elif empty:
        cause = f"all {empty:,} records are empty. Check --text-column"
    else:
        cause = "there is no record in it. Check that the files were written or copied whole"
    return DataError(f"the input, from {job.inputs[0].file.path} on, has no text: {cause}.")


def _make_index(manifest: Json, receipts: list[Json]) -> Json:
    shards = [receipt["shard"] for receipt in receipts if "shard" in receipt]
    reasons = Counter[str]()
    for receipt in receipts:
        reasons.update(receipt.get("reasons", {}))
    checksums = [receipt.get("checksum") for receipt in receipts]  # Earlier releases made none.
    return manifest | {
        **({} if None in checksums else {"checksum": f"{sum(filter(None, checksums)):x}"}),
        "documents": sum(shard["documents"] for shard in shards),
        "tokens": sum(shard["tokens"] for shard in shards),
        "skipped": {why: sum(receipt[why] for receipt in receipts) for why in ("empty", "bad")},
        "reasons": dict(reasons.most_common(_MOST_REASONS)),
        "shards": shards,
    }


def _summarize(
    out: Path,
    index: Json,
    *,
    new_tokens: int = 0,
    shards_left: int = 0,
    already_finished: bool = False,
) -> Summary:
    return Summary(
        finished=not shards_left,
        already_finished=already_finished,
        shards=len(index["shards"]),
        shards_left=shards_left,
        documents=index["documents"],
        tokens=index["tokens"],
        new_tokens=new_tokens,
        empty=index["skipped"]["empty"],
        bad=index["skipped"]["bad"],
        eos=index["eos"],
        reasons=index.get("reasons", {}),
        kind=settings_of(index)["kind"],
        chat="chat" in index,
        out=out,
    )


class Progress:
    """Progress on standard error: bars on a terminal, and a line for each shard in a log.

    It follows one run's share of the shards, of which `complete` were written earlier.
    """

    def __init__(self, plan: Plan, shards: range, complete: dict[int, int], *, shown: bool) -> None:
        """`complete` gives the tokens of each such shard."""
        self._plan = plan
        self._shards, self._written = len(shards), len(complete)
        self._files = sum(map(self._files_in, map(plan.chunks_of, shards)))
        self._files_read = sum(map(self._files_in, map(plan.chunks_of, complete)))
        self._logged = shown and not sys.stderr.isatty()
        self._tokens = sum(complete.values())
        self.new_tokens = 0
        hidden = self._logged or not shown
        self._input_bar = tqdm(
            desc=self._describe(),
            total=len(shards) * plan.chunks_per_shard,
            initial=len(complete) * plan.chunks_per_shard,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
            disable=hidden,
        )
        self._token_bar = tqdm(
            initial=self._tokens, unit=" tokens", unit_scale=True, disable=hidden
        )

    def _files_in(self, chunks: range) -> int:
        """How many files end in these chunks."""
        return self._plan.start_of(chunks.stop).file - self._plan.start_of(chunks.start).file

    def _describe(self) -> str:
        return (
            f"files {self._files_read:,}/{self._files:,}, shards {self._written:,}/{self._shards:,}"
        )

    def report(self, done: Task) -> None:
        chunk = done.chunk
        self.new_tokens += done.new_tokens
        self._tokens += done.tokens
        if chunk is None:
            self._written += 1
        else:
            self._files_read += self._files_in(range(chunk, chunk + 1))
        self._input_bar.set_description_str(self._describe(), refresh=False)
        self._input_bar.update(chunk is not None)
        self._token_bar.update(done.tokens)
        if chunk is None and self._logged:
            print(f"{self._describe()}, tokens {self._tokens:,}", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._input_bar.close()
        self._token_bar.close()
