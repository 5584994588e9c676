"""The commands with a recipe, and the manual's page on recipes."""

import re
import shlex
from pathlib import Path

import pytest
from command_kit import as_json, refusal

import needs
from making import SHARED_LANES, take, write, write_folder
from tokenlane import Loader, Source

RECIPE = """
source:
  web: {path: data/web, weight: {0: 3, 1K: {ramp_to: 1, steps: 4}}}
  code: {path: data/code, weight: 1, eos: 9}
seq_len: 8
global_batch_size: {0: 4, 400: 8}
seed: 5
lanes: 2
format: shifted
"""
FLAGS = shlex.split(
    "--source web=data/web --source code=data/code --weight web=0:3,250:2.5,500:2,750:1.5,1K:1 "
    "--weight code=1 --source-eos code=9 --seq-len 8 --global-batch-size 0:4,400:8 --seed 5 "
    "--lanes 2"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_folder(folder / "web")
    write_folder(folder / "code", (20, 9), first=500)
    return folder


@pytest.fixture(autouse=True)
def in_a_runs_folder(data, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(data)
    (tmp_path / "run.yaml").write_text(RECIPE)
    monkeypatch.chdir(tmp_path)


def pieces(loader, *batch):
    return [piece._asdict() for piece in loader.documents(*batch)]


@pytest.mark.parametrize("line", ["inspect", "plan --tokens 2K", "index", "explain --step 30"])
@pytest.mark.parametrize(
    "overrides", ["", "--seq-len 16 --weight code=5 --source-eos code=none --no-shuffle"]
)
def test_a_recipe_does_what_its_flags_would(run, line, overrides):
    for words in (f"{line} {overrides}", f"{line} {overrides} --json"):
        result = run(*words.split(), "--recipe", "run.yaml")
        command, *rest = words.split()
        assert result[:2] == (0, run(command, *FLAGS, *rest)[1])


def test_bench_counts_by_the_recipe(run):
    flags = "--recipe", "run.yaml", "--steps", 3, "--json"
    assert as_json(run("bench", *flags, "--world-size", 2))["tokens"] == 3 * 2 * 8
    assert as_json(run("bench", *flags, "--batch-size", 5))["tokens"] == 3 * 5 * 8


@pytest.mark.filterwarnings("always:--source adds")
def test_flags_move_a_source_and_keep_its_other_keys(run):
    def inspect(*flags):
        return run("inspect", "--recipe", "run.yaml", *flags, "--json")

    moved = as_json(inspect("--source", "code=data/web"))["sources"]
    assert moved["code"]["tokens"] == moved["web"]["tokens"] + moved["web"]["documents"]
    assert "adds 'cod'" in inspect("--source", "cod=data/web", "--weight", "cod=1")[2]
    assert "give --source NAME=DATA" in refusal(inspect("data/web"))
    Path("run.yaml").write_text("source: {path: elsewhere, eos: 9}")
    assert as_json(inspect("data/web"))["tokens"] == moved["code"]["tokens"]


def test_verify_checks_each_source_against_the_recipe(run):
    assert as_json(run("verify", "--recipe", "run.yaml", "--json"))["documents"] == 92 + 29
    write("long.parquet", {"input_ids": [[1]], "ids": [[1] * 9]})
    Path("run.yaml").write_text("{source: long.parquet, column: ids, seq_len: 8, packing: rows}")
    status, out, _ = run("verify", "--recipe", "run.yaml")
    assert (status, "9 tokens, more than 8" in out) == (1, True)
    assert run("verify", "--recipe", "run.yaml", "--seq-len", 9)[0] == 0


def test_explain_knows_a_coming_batch_ramp_with_or_without_a_checkpoint(run):
    loader = Loader.from_recipe("run.yaml")
    take(loader, 3)
    Path("state").write_bytes(loader.checkpoint())
    for step in (1, 30):
        for more in ([], ["--checkpoint", "state"]):
            flags = "explain", "--recipe", "run.yaml", "--step", step, "--json", *more
            result = run(*flags)
            assert (as_json(result), result[2]) == (pieces(loader, step), "")
            assert as_json(run(*flags, "--rank", 1, "--world-size", 2)) == pieces(
                loader, step, 1, 2
            )


@pytest.mark.filterwarnings(SHARED_LANES)
def test_explain_guesses_no_size(run):
    assert "--checkpoint" in refusal(run("explain", "data/web", "--seq-len", 8, "--step", 1))
    flags = "explain", "--recipe", "run.yaml", "--batch-size", 2, "--step", 4, "--json"
    assert "--world-size" in refusal(run(*flags))
    loader = Loader.from_recipe("run.yaml", global_batch_size=6)
    assert as_json(run(*flags, "--world-size", 3)) == pieces(loader, 4)


@pytest.mark.filterwarnings("always:--source adds")
def test_explain_follows_a_change_of_course(run):
    sources = {"web": Source("data/web"), "old": Source("data/code/part-0.parquet")}
    first = Loader.from_recipe("run.yaml", source=sources, seq_len=10, batch_size=3)
    take(first, 5)
    Path("before").write_bytes(first.checkpoint())
    second = Loader.from_recipe("run.yaml")
    second.resume(first.checkpoint(), allow_changes=True)
    take(second, 5)
    Path("after").write_bytes(second.checkpoint())

    def explain(state, step, *more):
        flags = "--recipe", "run.yaml", "--checkpoint", state, "--step", step, "--json"
        return run("explain", *flags, *more)

    assert "give --allow-changes" in refusal(explain("before", 30))
    assert as_json(explain("before", 30, "--allow-changes")) == pieces(second, 30)
    assert as_json(explain("after", 30)) == pieces(second, 30)
    assert "seed=6" in refusal(explain("after", 30, "--seed", 6))
    with_old = next(it for it in range(5) if "old" in first.batch_at(it).sources)
    assert "Give it that source again" in refusal(explain("after", with_old))
    for state in ("before", "after"):
        found = as_json(explain(state, 2, "--source", "old=data/code/part-0.parquet"))
        assert found == pieces(first, 2)


@pytest.mark.filterwarnings("ignore:source .* repeats")
def test_the_manuals_recipes_and_code_run(run):
    needs.module("torch")
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                assert run(*shlex.split(line)[1:])[0] == 0, line
        else:
            Path(f"run.{language}").write_text(code)
    assert Loader.from_recipe("run.toml").checkpoint() == names["loader"].checkpoint()
