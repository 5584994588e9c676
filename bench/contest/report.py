"""A run's figures as Markdown, and the goals that follow from them."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from contest.job import BATCH_SIZE, SEQ_LEN
from contest.resumes import CUTS, RANKS_AFTER, RANKS_BEFORE
from contest.run import CHECKPOINTS

Figures = dict[str, Any]

_RATE_HEAD = ("Workers", "Mtokens/s", "CPU ns a token")


def disk_limit(results: Figures) -> float:
    """The tokens a second of reading the Parquet straight through."""
    return results["disk_bytes_per_second"] * results["cold_tokens"] / results["cold_bytes"]


def goals(results: Figures) -> list[Figures]:
    """A goal whose loaders did not all run has None for its figure and verdict."""
    loaders = results["loaders"]

    def rate(name: str) -> float:
        return loaders[name]["tokens_per_second"]

    def cold_rate(name: str) -> float:
        return loaders[name]["cold"]["tokens_per_second"]

    def resume(name: str, pick: Callable[[Iterable[float]], float]) -> float:
        return pick(loaders[name]["like_start_seconds"][it] for it in CHECKPOINTS)

    def goal(what: str, figure: Callable[[], float], bound: float, *, under: bool) -> Figures:
        wanted = f"{'under' if under else 'at least'} {bound:g}"
        try:
            found = figure()
        except KeyError:
            return {"what": what, "goal": wanted, "figure": None, "met": None}
        return {"what": what, "goal": wanted, "figure": found, "met": (found < bound) == under}

    peers = [
        name
        for name, it in loaders.items()
        if not name.startswith("tokenlane") and "tokens_per_second" in it["cold"]
    ]
    fastest = max(peers, key=cold_rate, default="")
    return [
        goal(
            "A cold epoch over reading the files straight through",
            lambda: cold_rate("tokenlane") / disk_limit(results),
            0.7,
            under=False,
        ),
        goal(
            f"Cold rate over the best peer's ({loaders[fastest]['title'] if peers else 'none'})",
            lambda: cold_rate("tokenlane") / cold_rate(fastest),
            5,
            under=False,
        ),
        *(
            goal(
                f"Warm tokens/s on {files}, over the NumPy memmap's",
                lambda name=name: rate(name) / rate("memmap"),
                1,
                under=False,
            )
            for name, files in [
                ("tokenlane-flat", "flat files"),
                ("tokenlane-shards", "our shards"),
            ]
        ),
        goal(
            "Slowest resume over the quickest of HF map-style, on the same data",
            lambda: resume("tokenlane", max) / resume("hf-map", min),
            1,
            under=True,
        ),
        goal(
            "Median µs in `next()` when a batch is ready",
            lambda: loaders["tokenlane"]["next_us"]["median"],
            5,
            under=True,
        ),
    ]


def markdown(results: Figures) -> str:
    sections = [_cold, _speed, _starts, _resumes, _failures, _phases, _reads, _mixing, _goals]
    return "\n\n".join(part for section in sections for part in section(results)) + "\n"


def millions(count: float) -> str:
    return f"{count / 1e9:.3g} billion" if count >= 1e9 else f"{count / 1e6:.3g} million"


def _cold(results: Figures) -> list[str]:
    def row(it: Figures) -> list[str]:
        return [it["title"], *_rate_cells(it["cold"])]

    limit = ["Reading the Parquet straight through", "", f"{disk_limit(results) / 1e6:,.0f}", ""]
    return [
        "## Speed from the disk",
        _text(
            f"{results['machine']}. Real copies of the data, with "
            f"{millions(results['cold_tokens'])} tokens in {_megabytes(results['cold_bytes'])} MB "
            "of Parquet, are dropped from the page cache before each timing. The disk gives "
            f"{_megabytes(results['disk_bytes_per_second'])} MB/s. tokenlane reads 95% of an "
            "epoch, and a peer is timed for its first seconds. Where the copies fit in memory, a "
            "peer that maps them keeps all that the kernel reads ahead, which flatters it."
        ),
        _table(["Loader", *_RATE_HEAD], [limit, *map(row, results["loaders"].values())]),
    ]


def _rate_cells(it: Figures) -> list[str]:
    return [
        str(it.get("workers", "default" if "rounds" in it else "")),
        _cell(it, "tokens_per_second", lambda rate: f"{rate / 1e6:,.0f}"),
        _cell(it, "cpu_ns_a_token", "{:.2f}".format),
    ]


def _speed(results: Figures) -> list[str]:
    def row(it: Figures) -> list[str]:
        converts = it["converts"]
        return [
            f"{it['title']} {it.get('version', '')}".strip(),
            *_rate_cells(it),
            _cell(it, "peak_bytes", _megabytes),
            _cell(it, "conversion_seconds", "{:.1f}".format) if converts else "none",
            _cell(it, "copy_bytes", _megabytes) if converts else "none",
        ]

    head = ["Loader", *_RATE_HEAD, "Peak MB"]
    return [
        "## Speed from the page cache",
        _text(
            f"The data has {millions(results['tokens'])} tokens in "
            f"{_megabytes(results['bytes'])} MB of Parquet, all in the page cache. Batches are "
            f"shuffled, {BATCH_SIZE} by {SEQ_LEN}, and the consumer reads every token. tokenlane "
            f"streams {millions(results['streamed_tokens'])} tokens of "
            f"{millions(results['linked_tokens'])}, made of links to the same files. Rates are "
            f"medians over the rounds ({results['rounds']}), from the first batch on. CPU and "
            "memory include workers and the consumer; memory includes imports, but no mapped file. "
            f"Copies hold {results['dtype']}, and their time is that for "
            f"{millions(results['conversion_tokens'])} tokens."
        ),
        _table([*head, "Conversion s", "Copy MB"], map(row, results["loaders"].values())),
    ]


def _starts(results: Figures) -> list[str]:
    def row(title: str, it: Figures, key: str) -> list[str]:
        cases = ("first", *CHECKPOINTS)
        return [title, *(_cell(it.get(key, {}), case, _milliseconds) for case in cases)]

    loaders = results["loaders"]
    rows = [row(it["title"], it, "start_seconds") for it in loaders.values()]
    for name, how in (("tokenlane", "without links"), ("hf-map", "without workers")):
        if name in loaders:
            rows.append(
                row(f"{loaders[name]['title']}, {how}", loaders[name], "like_start_seconds")
            )
    return [
        "## Milliseconds to the first batch",
        _text(
            "From the constructor's call, in a fresh process that has done its imports. A new run "
            "has no cached index, and a resume has."
        ),
        _table(
            ["Loader", "New run", *(f"Resume at {it:.0%}" for it in CHECKPOINTS.values())], rows
        ),
    ]


def _resumes(results: Figures) -> list[str]:
    refusals: dict[str, None] = {}

    def outcome(title: str, case: Figures) -> str:
        if "refused" in case:
            refusals[f"- {title}: {_quoted(case['refused'])}"] = None
            return "error"
        return f"{case['lost']:,} / {case['repeated']:,}"

    def row(it: Figures) -> list[str]:
        title = it["title"] + (" (by hand)" if it["resumes_by_hand"] else "")
        if "resumes" not in it:
            return [title, *["failed"] * (1 + len(cases))]
        outcomes = [outcome(it["title"], case) for case in it["resumes"]["cases"]]
        return [title, f"{it['resumes']['left_out_unbroken']:,}", *outcomes]

    cases = [f"On {ranks} at {cut:.0%}" for ranks in RANKS_AFTER for cut in CUTS]
    table = _table(["Loader", "Left out anyway", *cases], map(row, results["loaders"].values()))
    return [
        "## Tokens lost / repeated by a resume",
        _text(
            f"An epoch of {millions(results['origin_tokens'])} different ids begins on "
            f"{RANKS_BEFORE} ranks and is resumed on some number of ranks, with the same global "
            "batch size. The counts are against the same loader's unbroken epoch, which may itself "
            "leave tokens out. Where each rank has a state of its own, the new ranks take the old "
            "ones' in rotation. A loader marked as by hand keeps no state, so its adapter does."
        ),
        table,
        *(["\n".join(refusals)] if refusals else []),
    ]


def _failures(results: Figures) -> list[str]:
    lines = [
        f"- {it['title']}, while {stage}: {_quoted(error)} (see logs/{name}.log)"
        for name, it in results["loaders"].items()
        for stage, error in it["failures"].items()
    ]
    return ["## Failures", "\n".join(lines)] if lines else []


def _phases(results: Figures) -> list[str]:
    found = {
        it["title"]: it["phase_ns_a_token"]
        for it in results["loaders"].values()
        if "phase_ns_a_token" in it
    }
    if not found:
        return []
    rows = [[title, *(f"{ns:.3f}" for ns in phases.values())] for title, phases in found.items()]
    parts = [
        "## Nanoseconds a token, by phase",
        _text(
            "Hand-over is the CPU of the consumer's thread. The others are time by the clock, "
            "summed over the loader's threads."
        ),
        _table(["Loader", *map(str.capitalize, next(iter(found.values())))], rows),
    ]
    if ready := _ours(results, "next_us"):
        parts.append(
            _text(
                f"With a batch ready ({ready['ready_share']:.0%} of calls), `next()` takes "
                f"{ready['median']:.1f} µs at the median and {ready['p99']:.1f} µs at the 99th "
                "percentile."
            )
        )
    return parts


def _reads(results: Figures) -> list[str]:
    rows = [
        [
            f"{it['ranks']:,}",
            f"{it['lanes']:,}" if it["lanes"] else "default",
            str(it["ranks_run"]),
            _megabytes(it["bytes_a_rank"]),
            f"{it['times_the_data']:.2f}",
        ]
        for it in _ours(results, "reads") or []
    ]
    head = ["Ranks", "Lanes", "Ranks really run", "MB a rank", "Job's reads over the files' size"]
    return ["## Bytes that tokenlane reads in an epoch", _table(head, rows)] if rows else []


def _mixing(results: Figures) -> list[str]:
    if not (found := _ours(results, "mixing")):
        return []
    rows = [
        [name.replace("_", " "), f"{found[name]['mean']:.3f}", f"{found[name]['worst']:.3f}"]
        for name in ("tokenlane", "perfect_shuffle")
    ]
    return [
        "## Mixing on sorted data",
        _text(
            f"{millions(found['tokens'])} tokens are stored sorted by {found['sources']} sources. "
            f"This is the distance from the true mix, in total variation, of {found['steps']} "
            f"steps of {found['batch_size']} sequences from all over the epoch."
        ),
        _table(["Order", "Mean", "Worst"], rows),
    ]


def _goals(results: Figures) -> list[str]:
    verdicts = {True: "met", False: "MISSED", None: "not measured"}
    rows = [
        [it["what"], f"{it['figure']:.2f}" if it["figure"] else "", it["goal"], verdicts[it["met"]]]
        for it in results["goals"]
    ]
    return [
        "## Goals",
        _table(["In this run", "Figure", "Goal", "Verdict"], rows),
        "`python bench/decode.py` measures the goals for CPU against pyarrow, and for threads.",
    ]


def _ours(results: Figures, key: str) -> Any:
    return results["loaders"].get("tokenlane", {}).get(key)


def _cell(figures: Figures, key: str, show: Callable[[float], str]) -> str:
    return show(figures[key]) if key in figures else "failed"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f}"


def _quoted(error: str) -> str:
    """The JSON has the whole of it."""
    return f"`` {textwrap.shorten(error, 150)} ``"


def _text(paragraph: str) -> str:
    return textwrap.fill(paragraph, 100, break_on_hyphens=False)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    lines = [head, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (it - 1) + ":" for it in widths[1:])])
    return "\n".join(
        f"| {' | '.join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])} |"
        for first, *rest in lines
    )
