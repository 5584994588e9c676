"""The headline as a bar chart."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from contest.job import BATCH_SIZE, SEQ_LEN
from contest.report import Figures, disk_limit

_OURS, _IN_PLACE, _COPY, _FAINT = "#0b6bcb", "#57606a", "#c3cad2", "#57606a"


def draw(results: Figures, path: Path) -> None:
    def rate(name: str) -> float:
        return loaders[name]["cold"].get("tokens_per_second", 0) / 1e6

    def colour(name: str) -> str:
        if name.startswith("tokenlane"):
            return _OURS
        return _COPY if loaders[name]["converts"] else _IN_PLACE

    loaders = results["loaders"]
    names = sorted(loaders, key=rate)
    height = 1.1 + 0.33 * len(names)
    figure = Figure((8, height), layout="constrained", facecolor="white")
    axes = figure.subplots()
    titles = [loaders[it]["title"] for it in names]
    bars = axes.barh(titles, list(map(rate, names)), 0.7, color=list(map(colour, names)))
    labels = axes.bar_label(
        bars, [f"{it:,.0f}" if it else "failed" for it in map(rate, names)], padding=4
    )
    for name, *texts in zip(names, labels, axes.get_yticklabels(), strict=True):
        if colour(name) == _OURS:
            for text in texts:
                text.set_fontweight("bold")
    limit = disk_limit(results) / 1e6
    line = axes.axvline(limit, color=_FAINT, linestyle=":", zorder=0)
    line.set_label(f"reading the Parquet straight through: {limit:,.0f}")
    axes.set_xticks([])
    axes.margins(x=0.1, y=0.02)
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    kinds = {_IN_PLACE: "peer that reads Parquet", _COPY: "peer that needs a converted copy"}
    handles = [Patch(color=key, label=label) for key, label in kinds.items()]
    axes.legend(handles=[*handles, line], loc="lower right", edgecolor="white", framealpha=1)
    figure.suptitle(
        "Million tokens a second, from the disk", x=0.01, ha="left", fontweight="bold", fontsize=13
    )
    note = (
        f"Shuffled batches of {BATCH_SIZE} by {SEQ_LEN}, every token read; each peer at its best "
        f"worker count. {results['machine']}."
    )
    figure.supxlabel(note, x=0.01, ha="left", fontsize=8, color=_FAINT)
    with mpl.rc_context({"svg.hashsalt": "tokenlane"}):  # The same figures give the same file.
        figure.savefig(path, metadata={"Date": None})
