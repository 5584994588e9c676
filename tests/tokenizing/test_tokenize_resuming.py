"""The shards are the same bytes for any workers and parts, and after any interruption."""

import contextlib
import gzip
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from chat_kit import save
from text_kit import EOS, Desk, byte_tokenizer, contents, index_of, jsonl, numbered_texts, texts_of

import needs
from tokenlane import ConfigError, DataError, StorageError, TokenlaneWarning
from tokenlane._config.ranks import usable_cores

SIZE = "1000KB"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """One large file, and what an unbroken run makes of it."""
    needs.module("tokenizers")
    desk = Desk(tmp_path_factory.mktemp("clean"))
    desk.source = desk.write("large.jsonl", jsonl(numbered_texts(12_000)))
    desk.summary = desk.tokenize(desk.source, shard_size=SIZE)
    assert desk.summary.shards == 3
    return desk


def saves(out):
    """Those that are there, which is none while the run deletes a shard's."""
    with contextlib.suppress(FileNotFoundError):
        return set(out.glob("_unfinished/*/*.save"))
    return set()


@contextlib.contextmanager
def under_way(clean, out, workers, more_saves=3):
    """The command in a process group of its own, as a shell starts it, once it has saved more."""
    before = saves(out)
    command = clean.command(clean.source, out, "--shard-size", SIZE, "--workers", workers)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            while len(saves(out) - before) < more_saves:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            yield process
        finally:
            process.kill()
            process.stderr.read()  # Ends only when every worker has gone too.


def resume(clean, out, **settings):
    summary = clean.tokenize(clean.source, out, shard_size=SIZE, **settings)
    assert contents(out) == contents(clean.out)
    return summary


@pytest.mark.full
def test_one_file_killed_three_times_gives_the_clean_shards_and_redoes_nothing_saved(clean, desk):
    stamps = {}
    for workers in (2, 1, 4):
        with under_way(clean, desk.out, workers):
            pass
        assert (desk.out / "_unfinished").exists() and not (desk.out / "index.json").exists()
        for path in saves(desk.out):
            assert stamps.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
    summary = resume(clean, desk.out, workers=2)
    assert 0 < summary.new_tokens < summary.tokens * (1 - 8 / 48)


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_saves_and_says_how_to_go_on(clean, desk, workers):
    with under_way(clean, desk.out, workers) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read() == (
            "tokenlane: interrupted. The work so far is saved: run the same command to go on.\n"
        )
        assert process.wait() == 130
    assert resume(clean, desk.out).new_tokens < clean.summary.tokens


def test_a_killed_worker_is_reported(clean, desk):
    with under_way(clean, desk.out, 2) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(children.split()[0]), signal.SIGKILL)
        assert "a worker ended with status -9" in process.stderr.read()
        assert process.wait() == 1
    resume(clean, desk.out)


@pytest.fixture
def stopped(clean, desk):
    """The folder of a run that found no room for its first shard."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, usual[1]))
    try:
        with pytest.raises(StorageError, match="Make room and run the same command again"):
            clean.tokenize(clean.source, desk.out, shard_size=SIZE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    return desk.out


def test_after_a_full_disk_the_run_goes_on(clean, stopped):
    assert not list(stopped.glob("**/*.tmp"))
    assert resume(clean, stopped).new_tokens < clean.summary.tokens * 0.7


def test_saves_that_a_power_cut_damaged_are_made_again(clean, stopped):
    emptied, cut, zeroed, *_ = sorted(saves(stopped))
    emptied.write_bytes(b"")
    os.truncate(cut, 1000)
    with zeroed.open("r+b") as file:
        file.seek(5000)
        file.write(bytes(4096))
    resume(clean, stopped)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv"])
def test_workers_share_a_file_that_must_be_scanned(desk, name):
    texts = numbered_texts(1500)
    quoted = "text\n" + "".join('"{}\nmore"\n'.format(text.replace('"', '""')) for text in texts)
    source = desk.write(name, quoted if name == "a.csv" else gzip.compress(jsonl(texts).encode()))
    desk.tokenize(source, desk.folder / "one", shard_size="150KB", shuffle_buffer=50)
    desk.tokenize(source, shard_size="150KB", shuffle_buffer=50, workers=3)
    assert contents(desk.out) == contents(desk.folder / "one")
    assert len(texts_of(desk.out)) == len(texts)


def test_a_workers_error_reaches_the_caller(desk):
    source = desk.write("a.jsonl", jsonl(numbered_texts(1500)) + "{oops")
    with pytest.raises(DataError, match="line 1501"):
        desk.tokenize(source, workers=2)


def test_parts_give_one_machines_shards_and_the_last_writes_the_index(clean, desk):
    for part, left in [(2, 2), (0, 1), (2, 1)]:
        summary = clean.tokenize(clean.source, desk.out, shard_size=SIZE, part=(part, 3))
        assert (summary.finished, summary.shards_left) == (False, left)
        assert not (desk.out / "index.json").exists()
    assert summary.new_tokens == 0
    assert resume(clean, desk.out, part=(1, 3)).finished


def test_parts_and_whole_runs_may_all_run_at_once(clean, desk):
    command = clean.command(clean.source, desk.out, "--shard-size", SIZE, "--workers", 1)
    runs = [subprocess.Popen([*command, "--part", part]) for part in ("0/2", "1/2", "0/1")]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert contents(desk.out) == contents(clean.out)


@pytest.fixture
def small(desk):
    """An input of two shards."""
    desk.write("in/a.jsonl", jsonl(numbered_texts(30)))
    desk.write("in/b.jsonl", jsonl(numbered_texts(31)))
    return lambda **settings: desk.tokenize(desk.folder / "in", **{"shard_size": 9000} | settings)


def in_array(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))


def test_the_part_comes_from_a_job_array_with_any_start_and_step(desk, small, monkeypatch):
    in_array(monkeypatch, ID=15, MIN=10, MAX=15, STEP=5, COUNT=2)
    assert not small().finished
    assert [path.name for path in desk.out.glob("shard*")] == ["shard-00001.parquet"]
    in_array(monkeypatch, STEP=1)
    with pytest.raises(ConfigError, match="pass --part"):
        small()
    assert small(part=(0, 1)).finished


def test_the_workers_default_to_the_cores_that_the_job_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert 1 <= usable_cores() <= len(os.sched_getaffinity(0))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1


def test_more_parts_than_shards_get_a_warning(small):
    with pytest.warns(TokenlaneWarning, match="2 shard.*smaller --shard-size"):
        assert [small(part=(part, 4)).finished for part in range(3)] == [False, False, True]


CHANGES = {
    "--seed was 42 and is now 1": lambda desk: {"seed": 1},
    "--shard-size was 9000": lambda desk: {"shard_size": 5000},
    "--format was": lambda desk: {"format": "npy"},
    "--literal-special-tokens was": lambda desk: {"literal_special_tokens": "text"},
    "--dtype was": lambda desk: {"dtype": "int32"},
    r"\(--eos\) was \[\] and is now \[257\]": lambda desk: {"eos": EOS},
    "the tokenizer was": lambda desk: (
        byte_tokenizer(desk.tokenizer, model={"vocab": {"aa": 258}}) and {}
    ),
    "input (c.jsonl was added|was 2 file)": lambda desk: desk.write("in/c.jsonl", "\n") and {},
    "input (b.jsonl was removed|was 2 file)": lambda desk: (desk.folder / "in/b.jsonl").unlink(),
    "input (a.jsonl is now empty|was 2 file)": lambda desk: desk.write("in/a.jsonl", "") and {},
}


@pytest.mark.parametrize("parts", [1, 2], ids=["finished", "unfinished"])
@pytest.mark.parametrize("message", CHANGES)
def test_another_tokenizer_setting_or_input_is_refused(desk, small, message, parts):
    small(part=(0, parts))
    before = sorted(desk.out.rglob("*"))
    with pytest.raises(ConfigError, match=f"holds another run: .*{message}"):
        small(**CHANGES[message](desk) or {})
    assert sorted(desk.out.rglob("*")) == before


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_finished_folder_takes_the_same_bytes_again_and_no_others(desk, format):
    texts = [f"{number} {'word ' * 999}" for number in range(700)]

    def export(texts, time):
        path = save(desk, format, *({"text": it} for it in texts))
        os.utime(path, (time, time))
        return desk.tokenize(path, shard_size="1MB")

    assert export(texts, 1).shards > 1
    assert export(texts, 2).already_finished
    for row in (0, 350, 699):
        with pytest.raises(ConfigError, match=r"holds another run: .*input"):
            export([*texts[:row], texts[row].replace("word", "ward"), *texts[row + 1 :]], 3)


def test_only_the_shards_of_a_mended_file_are_made_again(desk):
    files = [[f"{name} {it}" for it in numbered_texts(1500)] for name in "abc"]

    def export(*last):
        for name, texts in zip("abc", files, strict=True):
            desk.write(f"in/{name}.jsonl", jsonl(texts) + "".join(last) * (name == "c"))
        return desk.tokenize(desk.folder / "in", shard_size="100KB", shuffle_buffer=0)

    with pytest.raises(DataError, match=r"c\.jsonl, line 1501"):
        export("{oops")
    files[2][:2] = ["a longer text " * 99]
    with pytest.raises(DataError, match=r"c\.jsonl, line 1500"):
        export("{oops")
    del files[2][:900]
    summary = export(jsonl(["mended"]))
    assert texts_of(desk.out) == [*files[0], *files[1], *files[2], "mended"]
    assert {it["file"] for it in index_of(desk.out)["shards"]} == {*contents(desk.out)} - {
        "index.json"
    }
    assert 0 < summary.new_tokens < 0.7 * summary.tokens
    assert export(jsonl(["mended"])).already_finished


def test_a_run_goes_on_after_its_input_tokenizer_and_output_have_moved(desk, small):
    first = small(part=(0, 2))
    source, tokenizer, out = (
        (desk.folder / name).rename(desk.folder / f"moved-{name}")
        for name in ("in", "tokenizer.json", "out")
    )
    summary = desk.tokenize(source, out, tokenizer=tokenizer, shard_size=9000)
    assert summary.finished and summary.new_tokens == summary.tokens - first.tokens


def test_a_run_recorded_without_the_newer_keys_goes_on_as_it_began(desk, small):
    small(out=desk.folder / "unbroken", literal_special_tokens="id")
    small(part=(0, 2))
    path = desk.out / "_unfinished/plan.json"
    plan = json.loads(path.read_text())
    del plan["config_tokens"], plan["settings"]["csv_quotes"]
    del plan["settings"]["literal_special_tokens"]
    path.write_text(json.dumps(plan))
    with pytest.raises(ConfigError, match='--literal-special-tokens was "id"'):
        small(literal_special_tokens="text")
    desk.write("tokenizer_config.json", '{"pad_token": "lane"}')
    for already_finished in (False, True):
        assert small().already_finished == already_finished
    assert contents(desk.out) == contents(desk.folder / "unbroken")


def test_other_tokens_in_the_tokenizers_config_are_refused(desk, small):
    desk.write("tokenizer_config.json", '{"pad_token": "<a>"}')
    small(part=(0, 2))
    desk.write("tokenizer_config.json", '{"pad_token": "<b>"}')
    with pytest.raises(ConfigError, match=r"tokenizer_config\.json adds was .*<a>"):
        small()


def test_an_input_that_changes_in_mid_run_is_an_error(clean, desk):
    desk.source = desk.write("growing.jsonl", clean.source.read_bytes())
    with under_way(desk, desk.out, 1) as process:
        with desk.source.open("a") as file:
            file.write(jsonl(["late"]))
        assert "growing.jsonl changed while" in process.stderr.read()


@pytest.mark.parametrize("name", ["notes.txt", "shard-00000.parquet", "index.json"])
def test_a_folder_with_other_data_is_refused_and_left_alone(desk, small, name):
    desk.write(f"out/{name}", "{}")
    with pytest.raises(ConfigError, match="other data"):
        small()
    assert contents(desk.out) == {name: b"{}"}


def test_a_lost_shard_is_made_again_until_the_index_is_written_and_is_an_error_after(desk, small):
    small(part=(0, 2))
    (desk.out / "shard-00000.parquet").unlink()
    assert small().documents == len(texts_of(desk.out)) == 61
    (desk.out / "shard-00000.parquet").unlink()
    with pytest.raises(DataError, match=r"shard-00000\.parquet is missing"):
        small()


def test_a_run_killed_just_after_its_index_is_tidied_up(desk, small):
    small()
    before = contents(desk.out)
    desk.write("out/_unfinished/0.json", "{}")
    assert small().already_finished
    assert contents(desk.out) == before


def test_a_later_version_of_the_format_is_refused(desk, small):
    small()
    index = desk.out / "index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"version": 2}))
    with pytest.raises(ConfigError, match=r"version 2.*Upgrade"):
        small()
