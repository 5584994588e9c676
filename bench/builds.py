"""The CPU that other builds take, against this one's.

python bench/builds.py ~/envs/wheel/bin/python ~/envs/plain/bin/python
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import corpora
from timing import report

MEASURE = """
import functools, sys, decode, timing
run = functools.partial(decode.stream, sys.argv[1], int(sys.argv[2]))
run()
print(timing.timed(run).cpu_ns_a_token)
"""


def cpu_ns_a_token(python: str, folder: Path, tokens: int) -> float:
    command = [python, "-c", MEASURE, str(folder), str(tokens)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pythons", nargs="+", help="each with another build installed")
    parser.add_argument("--tokens", type=int, default=10**9)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for files in (corpora.web(), corpora.web(checksums=True), corpora.web("plain-zstd")):
        corpora.warm(files)
        ratios: dict[str, list[float]] = {python: [] for python in args.pythons}
        for _ in range(args.rounds):
            ours = cpu_ns_a_token(sys.executable, corpora.linked(files), args.tokens)
            for python, found in ratios.items():
                found.append(cpu_ns_a_token(python, corpora.linked(files), args.tokens) / ours)
        for python, found in ratios.items():
            report(f"{files.name}, {python}", statistics.median(found), 1.15, at_most=True)


if __name__ == "__main__":
    main()
