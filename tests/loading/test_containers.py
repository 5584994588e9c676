"""Odd users, homes and CPU quotas."""

import os
import tempfile
from pathlib import Path

import pytest

import needs
from making import python, write
from tokenlane._config import ranks

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize("home", [None, "", "/", "/no/such/folder"])
def test_a_user_with_no_name_and_no_home_to_write_in(home):
    if os.geteuid() != 0:
        needs.missing("root, to become another user")
    code = """
        import os, tokenlane.loader  # While this Python's own files can still be read.
        os.setuid(54321)
        print(next(iter(tokenlane.Loader("a.parquet", 3, 1, shuffle=False))).tokens.tolist())
    """
    env = {name: it for name, it in os.environ.items() if name not in ("HOME", "XDG_CACHE_HOME")}
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's.
        os.chmod(folder, 0o777)
        write(Path(folder, "a.parquet"), [[1, 2, 3]]).chmod(0o644)
        homes = {} if home is None else {"HOME": home}
        assert python(code, cwd=folder, env=env | homes) == "[[1, 2, 3]]\n"
        assert os.listdir(folder) == ["a.parquet"]


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/a:b", {"pod/cpu.max": "300000 100000", "pod/a:b/cpu.max": "max 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "5000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/box", {"cpu/cpu.cfs_quota_us": "200000", **V1_PERIOD}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", **V1_PERIOD}, 64),
        (
            "4:cpuset:/\n3:cpu,cpuacct:/job\n0::/",
            {"cpu/job/cpu.cfs_quota_us": "150000", "cpu/job/cpu.cfs_period_us": "50000"},
            3,
        ),
        ("", {}, 64),
    ],
)
def test_threads_keep_to_a_cpu_quota(tmp_path, monkeypatch, own, files, expected):
    """The control groups' files are stand-ins."""
    for name, content in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content and f"{content}\n")
    monkeypatch.setattr(ranks, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(ranks, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert ranks.usable_cores() == expected
    assert ranks.default_threads() == min(expected, 4)
