"""Run the fuzz targets from fresh seeds. `make fuzz` calls this."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from write_seeds import write_seeds

# The short run counts inputs, not seconds, so that a slow machine checks as much as a fast one.
SHORT_RUNS = {
    "page_header": 100_000,
    "snappy": 200_000,
    "levels": 30_000,
    "values": 10_000,
    "parquet": 4_000,
    "sidecar": 8_000,
    "selection": 6_000,
    "table": 6_000,
    "flat": 6_000,
    "ipc": 4_000,
    "checkpoint": 30_000,
    "recipe": 3_000,
    "run_index": 1_000,
    "text": 5_000,
}


def fuzz(target, programs, folder, seconds):
    """Whether the target found nothing."""
    corpus = folder / ("corpus" if seconds else "short") / target
    for inputs in (corpus, folder / "seeds" / target):
        inputs.mkdir(parents=True, exist_ok=True)
    program = [programs / ("fuzz_arrays" if target in ("flat", "ipc") else f"fuzz_{target}")]
    if (script := Path(__file__).with_name(f"{target}_target.py")).exists():
        program = [sys.executable, script]
    length = (
        [f"-max_total_time={seconds}"] if seconds else [f"-runs={SHORT_RUNS[target]}", "-seed=1"]
    )
    options = [*length, "-timeout=30", f"-artifact_prefix={folder}/{target}-"]
    done = subprocess.run(
        [*program, *options, corpus, folder / "seeds" / target],
        env={"UBSAN_OPTIONS": "print_stacktrace=1"} | dict(os.environ),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    lines = done.stdout.splitlines()
    coverage = re.search(r"DONE +cov: (\d+)", done.stdout)
    if done.returncode == 0 and coverage:
        print(f"{target}: {lines[-1]}, {coverage[1]} edges, no finding", flush=True)
        return True
    report = "\n".join(line for line in lines if not re.match(r"#\d|\tNEW_FUNC", line))
    again = " ".join(map(str, [f"FUZZ_SEEDS={folder / 'seeds'}", *program]))
    print(f"{report}\n{target}: FAILED. To see it again: {again} INPUT", flush=True)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the sanitizer build")
    parser.add_argument("--folder", type=Path, required=True, help="for inputs and findings")
    parser.add_argument("--seconds", type=int, help="search on, from what earlier searches kept")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("targets", nargs="+", choices=SHORT_RUNS)
    options = parser.parse_args()

    for stale in ("seeds", "short"):
        shutil.rmtree(options.folder / stale, ignore_errors=True)
    os.environ["FUZZ_SEEDS"] = str(options.folder / "seeds")
    write_seeds(options.folder / "seeds")
    subprocess.run([options.programs / "derive_seeds", options.folder / "seeds"], check=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = pool.map(
            lambda target: fuzz(target, options.programs, options.folder, options.seconds),
            options.targets,
        )
        return 0 if all(list(clean)) else 1


if __name__ == "__main__":
    sys.exit(main())
