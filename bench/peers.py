"""tokenlane beside other loaders, on the same data and cores, in turns.

It writes peers.json, peers.md, peers.svg and each loader's log. The first run also installs the
peers and makes their copies of the data, under TOKENLANE_BENCH_DATA (by default bench/data/).
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from contest import chart, inputs, report
from contest.job import BATCH_SIZE, SEQ_LEN, Dataset
from contest.roster import ROSTER
from contest.run import Contest
from tokenlane import TokenlaneError

_LEAST_TOKENS = 16 * BATCH_SIZE * SEQ_LEN
_LEAST_SCALE = 0.005


def parse_arguments() -> argparse.Namespace:
    names = [it.name for it in ROSTER]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        help="your own Parquet: a local folder, file or glob, of which the first files are used, "
        "up to 250 million tokens (default: synthetic data)",
    )
    parser.add_argument("--column", help="of your Parquet (default: as for the loader)")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="of the data and of each timing (default: 1)"
    )
    parser.add_argument("--rounds", type=int, default=3, help="of the timings (default: 3)")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    if not args.scale >= _LEAST_SCALE or args.rounds < 1:
        parser.error(f"--scale must be at least {_LEAST_SCALE}, and --rounds at least 1.")
    if args.data and "://" in args.data:
        parser.error("the data must be on a local disk. bench/s3.py measures S3.")
    return args


def find_dataset(args: argparse.Namespace) -> Dataset:
    if not args.data:
        return inputs.synthetic(args.scale)
    with tempfile.TemporaryDirectory() as cache:
        try:
            dataset = inputs.users_own(args.data, args.column, args.scale, Path(cache))
        except TokenlaneError as error:
            sys.exit(f"{type(error).__name__}: {error}")
    if dataset.tokens < _LEAST_TOKENS:
        sys.exit(f"{args.data} has {dataset.tokens:,} tokens; give at least {_LEAST_TOKENS:,}.")
    return dataset


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def main() -> None:
    args = parse_arguments()
    contest = Contest(find_dataset(args), args.scale, args.rounds)
    logs = args.out / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    results = {"machine": describe_machine(), "data": args.data or "synthetic", "scale": args.scale}
    results |= contest.run([it for it in ROSTER if it.name in args.only], logs)
    results["goals"] = report.goals(results)
    (args.out / "peers.json").write_text(json.dumps(results, indent=1) + "\n")
    table = report.markdown(results)
    (args.out / "peers.md").write_text(table, encoding="utf-8")
    chart.draw(results, args.out / "peers.svg")
    print(f"\n{table}\nThe figures, tables and chart are in {args.out}.")


if __name__ == "__main__":
    main()
