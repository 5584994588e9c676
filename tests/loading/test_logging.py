"""Figures for a logger, and the one warning of waits. The clock and the meter are stand-ins."""

import dataclasses
import json
import types

import pytest

from making import take, write_folder
from tokenlane import Loader, TokenlaneWarning
from tokenlane._checks import watch


def test_stats_are_a_flat_dict_of_numbers(tmp_path):
    write_folder(tmp_path / "web")
    write_folder(tmp_path / "code", first=100)
    loader = Loader({"web": tmp_path / "web", "code": tmp_path / "code"}, 16, 4, lanes=2)
    take(loader, 3)
    stats = loader.stats
    flat = json.loads(json.dumps(stats.flat()))
    assert flat["data/tokens/web"] + flat["data/tokens/code"] == 3 * 4 * 16
    assert flat["data/bytes_read"] == stats.bytes_read > 0
    assert all(isinstance(it, int | float) for it in flat.values())
    assert {it.split("/")[0] for it in stats.flat("")} == dataclasses.asdict(stats).keys()


@pytest.mark.filterwarnings("ignore:.*ranks share lanes")
@pytest.mark.parametrize(
    ("busy", "settings", "cure"),
    [
        ("read_seconds", {}, "storage is slow.*requests_in_flight"),
        ("decode_seconds", {"threads": 3}, "decoding, on threads=3"),
        ("read_seconds", {"rank": 0, "world_size": 8}, "more lanes"),
    ],
)
def test_one_warning_names_the_cure_once_waits_pass_a_twentieth(
    tmp_path, monkeypatch, busy, settings, cure
):
    write_folder(tmp_path)
    names = ["wait", "read", "decompress", "decode", "pack"]
    meter, now = types.SimpleNamespace(**{f"{it}_seconds": 0.0 for it in names}), [1.0]
    monkeypatch.setattr(watch, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    loader = Loader(tmp_path, 16, 1, lanes=4, **settings)
    queue, see = types.SimpleNamespace(meter=meter, resident_bytes=0), loader._watch.see
    loader._watch.see = lambda run, packed, _: see(run, packed, queue)

    def after(seconds, waiting):
        now[0] += seconds
        meter.wait_seconds += waiting
        vars(meter)[busy] += waiting
        take(loader, 1)

    after(100, 100)  # The first batch.
    after(1000, 49)
    with pytest.warns(TokenlaneWarning, match=f"6% of the last 1000 s.*{cure}"):
        after(1000, 60)
    after(1000, 900)
