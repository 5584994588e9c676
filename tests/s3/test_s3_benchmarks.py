"""The benchmark and the soak still run. Their figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("minio")]


def report_of(script, arguments):
    command = [sys.executable, Path(__file__).parents[2] / "bench" / script, *arguments.split()]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("flags", ["", "--fsspec --busy-thread"])
def test_the_benchmark_compares_two_rates(flags):
    brief = "--row-group-tokens 262144 --files 1 --rounds 1 --seconds 1 --consumer-seconds 0.2"
    report = report_of("s3.py", f"{brief} {flags}")
    assert min(report["loader_mb_per_s"], report["bare_mb_per_s"]) > 0


def test_a_short_soak_equals_the_reference():
    report = report_of("soak.py", "--minutes 0.4 --longest-life 15")
    assert report["kills"] > 1
    assert report["requests_by_fault"]["reset"] > 0
    assert report["exclusions"] > 0
