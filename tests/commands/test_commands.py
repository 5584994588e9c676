"""The `tokenlane` command, as a user runs it."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
from command_kit import as_json

import needs
from making import command, pieces_of, take, write
from tokenlane import Loader, Source


def test_the_demo_makes_its_own_data_and_leaves_nothing(tmp_path):
    done = command("demo", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert "tokens/s" in done.stdout
    assert "The stream is the same" in done.stdout
    assert re.search(r"24,000 documents, 500 are flagged, 4\d\d are held out", done.stdout)
    assert re.search(r"web +web/part-\d\.parquet .*books +books\.bin", done.stdout, re.DOTALL)
    assert not list(tmp_path.iterdir())


def test_the_demo_runs_on_each_writers_defaults(run, monkeypatch):
    monkeypatch.setattr("tokenlane.cli.demo._SECONDS", 0.02)
    folders = sorted(needs.corpus().glob("writers/default_*"))
    assert len(folders) == 7
    for folder in folders:
        status, out, _ = run("demo", folder)
        assert (status, "The stream is the same" in out) == (0, True)


def test_inspect_counts_and_forecasts(run, small):
    settings = "--seq-len", 16, "--world-size", 2, "--eos", 0
    facts = as_json(run("inspect", small.folder, *settings, "--json"))
    tokens = small.tokens + len(small.documents)
    assert (facts["files"], facts["documents"], facts["tokens"]) == (3, 92, tokens)
    assert facts["steps_per_epoch"] == -(-tokens // 256)
    assert facts["sources"]["default"]["column"] == "input_ids"
    reads = f"reads of the job  about {facts['cost']['job_reads']:.2f} times"
    assert reads in run("inspect", small.folder, *settings)[1]


def test_inspects_forecast_is_near_what_streaming_takes(run, tmp_path):
    rows = [[row % 97 * k % 5000 for k in range(100)] for row in range(6000)]
    write(tmp_path / "a.parquet", rows, row_group_size=50)
    flags = "--seq-len", 128, "--batch-size", 4, "--lanes", 8, "--world-size", 2, "--json"
    cost = as_json(run("inspect", tmp_path, *flags, "--block-tokens", 5000, "--no-repeat"))["cost"]
    job = {"lanes": 8, "block_tokens": 5000, "rank": 0, "world_size": 2, "repeat": False}
    loader = Loader(tmp_path, 128, 4, stored_targets=False, **job)  # It then takes no samples.
    list(loader)
    assert cost["lanes"] == 8
    assert 0.8 < loader.stats.bytes_read / cost["epoch_bytes"] < 1.1


def test_index_counts_bins_ahead(run, small, tmp_path):
    flags = "--packing", "best_fit", "--seq-len", 24, "--cache-dir", tmp_path
    assert as_json(run("index", small.folder, *flags, "--json"))["tokens"] == small.tokens
    assert Loader(small.folder, 24, 1, packing="best_fit", cache_dir=tmp_path).stats.bytes_read == 0


def test_verify_lists_every_fault(run, small, tmp_path):
    write(tmp_path / "a.parquet", [[1], [2, -5], [3], [4, None], [900]], row_group_size=2)
    write(tmp_path / "b.parquet", [[1]])
    (tmp_path / "c.parquet").write_bytes(b"PAR1")
    status, out, _ = run("verify", tmp_path, "--vocab-size", 900, "--json")
    places = [(it["file"][-9], it["row_group"], it["row"]) for it in json.loads(out)["faults"]]
    assert (status, places) == (1, [("a", 0, 1), ("a", 1, 3), ("a", 2, 4), ("c", None, None)])
    assert run("verify", small.folder)[:2] == (
        0,
        f"3 files, 92 documents, {small.tokens:,} tokens. Faults: none.\n",
    )


def test_verify_finds_long_and_misaligned_rows_ahead(run, tmp_path):
    write(
        tmp_path / "a.parquet", {"input_ids": [[1], [2, 3, 4], [5]], "labels": [[1], [2], [-3] * 3]}
    )
    _, out, _ = run("verify", tmp_path, "--seq-len", 2, "--extra-columns", "labels", "--json")
    faults = [(it["row"], it["message"].rpartition("has ")[2]) for it in json.loads(out)["faults"]]
    assert faults == [
        (1, "3 tokens, more than 2."),
        (1, "1 values for 3 tokens."),
        (2, "3 values for 1 tokens."),
    ]


def test_checkpoints_are_shown_and_merged(run, small, tmp_path):
    loader = Loader(small.folder, 8, 2)
    for name, step in [("a", 7), ("b", 7), ("late", 8)]:
        loader.seek(step)
        (tmp_path / name).write_bytes(loader.checkpoint())
    assert (
        run("checkpoint", "merge", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "job")[0] == 0
    )
    assert (tmp_path / "job").read_bytes() == (tmp_path / "a").read_bytes()
    shown = as_json(run("checkpoint", "show", tmp_path / "job", "--json"))
    assert (shown["step"], shown["tokens"]) == (7, 112)
    assert "input_ids" in run("checkpoint", "show", tmp_path / "job")[1]
    status, _, error = run("checkpoint", "merge", tmp_path / "a", tmp_path / "late")
    assert (status, "step 8 against 7" in error) == (1, True)


@pytest.mark.parametrize("step", [2, 30])
@pytest.mark.filterwarnings("always:the checkpoint ends before step")
def test_explain_prints_a_steps_documents_and_their_text(run, tmp_path, step):
    tokenizers = needs.module("tokenizers")
    words = {f"w{number}": number for number in range(50)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    a = write(tmp_path / "a.parquet", [list(range(n, 2 * n)) for n in range(1, 12)])
    b = write(tmp_path / "b.parquet", [[40, 41, 42]] * 9, column="ids")
    sources = {"a": Source(a, {0: 1, 200: 3}), "b": Source(b, 2)}
    loader = Loader(sources, 6, 4, seed=5, lanes=3, eos=49)
    take(loader, 5)
    (tmp_path / "state").write_bytes(loader.checkpoint())
    flags = "--source", f"a={a}", "--source", f"b={b}", "--checkpoint", tmp_path / "state"
    pieces = as_json(run("explain", *flags, "--step", step, "--tokenizer", tmp_path, "--json"))
    texts = [piece.pop("text") for piece in pieces]
    assert pieces == [piece._asdict() for piece in loader.documents(step)]
    assert texts == [" ".join(f"w{t}" for t in it) for it in pieces_of(loader.batch_at(step))]
    _, table, warnings = run("explain", *flags, "--step", step)
    assert len(table.splitlines()) == len(pieces) + 1
    assert ("4 sequences" in warnings) == (step > 5)


@pytest.mark.filterwarnings("always:source 'code' repeats")
def test_plan_reports_epochs_and_mixing_from_the_index_alone(run, tmp_path):
    for number in range(20):
        write(tmp_path / f"web/{number:02}.parquet", [[number] * 50] * 40, row_group_size=5)
    write(tmp_path / "$code$.parquet", [[7] * 100])
    flags = ["--source", f"web={tmp_path}/web", "--source", f"code={tmp_path}/$code$.parquet"]
    flags += ["--weight", "web=0.75", "--weight", "code=0:0.25,1e9:1", "--tokens", "2.048e4"]
    flags += ["--seq-len", 8, "--batch-size", 128, "--lanes", 128, "--plot", tmp_path / "mix.png"]
    needs.module("matplotlib")
    result = run("plan", *flags, "--json")
    plan = as_json(result)
    shares = {"targets": 15_360, "share_of_targets": 0.75}
    assert plan["sources"]["web"] == {"tokens": 15_360, "epochs": 0.384, **shares}
    assert "'code' repeats 51.2 times" in result[2]
    assert sum(plan["mixing"]["distances"]) < sum(plan["mixing"]["shuffle_distances"])
    assert (tmp_path / "mix.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "inspect",
        "inspect missing",
        "inspect DATA --seq-len 0",
        "inspect DATA --seq-len 1/0",
        "inspect DATA --seq-len many",
        "inspect DATA --column nothing",
        "inspect DATA --storage-option nonsense",
        "index DATA --output DATA/part-0.parquet",
        "index DATA --cache-dir /dev/null/cache",
        "verify DATA --vocab-size 0",
        "verify DATA --column \udcff",
        "checkpoint show DATA/part-0.parquet",
        "checkpoint show DATA",
        "explain DATA --checkpoint missing --step 1",
        "plan DATA --weight other=1",
        "plan DATA --weight default=heavy",
        "plan DATA --seq-len 8 --plot mix.doc",
        "demo missing",
    ],
)
def test_a_mistake_gets_one_line(run, small, line):
    status, _, error = run(*line.replace("DATA", str(small.folder)).split())
    assert status != 0
    assert len(error.splitlines()) == 1


def test_a_terminal_gets_a_progress_bar(small):
    code = """if True:
        import time
        from tokenlane.cli._output import progress_bar
        with progress_bar("indexing") as show:
            show(1, 7), time.sleep(0.4), show(5, 7)
    """
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "rows", "24", "cols", "80"], stdin=theirs, check=True)
    subprocess.run([sys.executable, "-c", code], stderr=theirs, check=True)
    assert b"5/7" in os.read(ours, 4096)
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


@pytest.mark.parametrize(
    "line",
    [
        "s3://KEY:HID/DEN@bucket/web",
        "web --storage-options secret_access_key=HIDDEN",
        "web --storage-option secret_access_key:HIDDEN==",
    ],
)
def test_a_slip_does_not_print_a_secret(run, line):
    status, _, error = run("inspect", *line.split())
    assert status != 0
    assert "HID" not in error.replace(os.getcwd(), "")
