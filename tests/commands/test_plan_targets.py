"""`tokenlane plan` gives the targets that a job then has of each source."""

import collections

import pytest
from command_kit import as_json

from making import write
from tokenlane import Loader, Source


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (["--seq-len=40"], {"seq_len": 40}),
        (["--seq-len=40", "--eos=0"], {"seq_len": 40, "eos": 0}),
        (["--seq-len=12", "--truncate"], {"seq_len": 12, "truncate": True}),
    ],
    ids=["whole", "with an EOS", "truncated"],
)
def test_the_targets_are_those_of_the_batches(run, tmp_path, flags, settings):
    rows = [[7 + n] * (10 + n % 9) for n in range(90)]
    labels = [[-100] * 8 + it[8:] for it in rows]
    write(tmp_path / "chats/a.parquet", {"input_ids": rows, "labels": labels})
    write(tmp_path / "replay/a.parquet", rows[:50])
    flags = [*flags, *(f"--source={it}={tmp_path / it}" for it in ("chats", "replay"))]
    flags += ["--where=chats=_row >= 20", "--batch-size=4", "--whole-epochs"]
    sources = {
        "chats": Source(tmp_path / "chats", where="_row >= 20"),
        "replay": tmp_path / "replay",
    }
    found = collections.Counter()
    for batch in Loader(sources, batch_size=4, whole_epochs=True, **settings):
        for source, row in zip(batch.sources, batch.labels, strict=True):
            found[source] += int((row != -100).sum())
    for name, planned in as_json(run("plan", *flags, "--json"))["sources"].items():
        assert planned["targets"] == found[name]
        assert planned["share_of_targets"] == found[name] / found.total()
        assert f"{found[name] / found.total():.1%}" in run("plan", *flags)[1]
