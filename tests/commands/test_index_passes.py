"""A pass over the data is paid once: in parts, after a kill, or with a word from the rank."""

import json

import pytest
from command_kit import as_json

from making import python, take, write_folder
from tokenlane import Loader, _core
from tokenlane._catalog import passes
from tokenlane.errors import TokenlaneWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*is padding")


@pytest.fixture
def recipe(tmp_path):
    write_folder(tmp_path / "data", sizes=[20] * 70)
    sources = {
        "even": {"path": "data", "where": "_row % 2 = 0", "holdout": 0.1, "weight": 1},
        "odd": {"path": "data", "where": "_row % 2 = 1", "weight": 3, "max_epochs": 2},
    }
    settings = {"seq_len": 64, "batch_size": 4, "lanes": 4, "packing": "best_fit"}
    (path := tmp_path / "run.json").write_text(
        json.dumps({"source": sources, "cache_dir": "cache", **settings})
    )
    return path


@pytest.fixture
def files_read(monkeypatch):
    found, read = [], _core.read_row_lengths

    def counted(store, files):
        found.extend(it.info.path for it in files)
        return read(store, files)

    monkeypatch.setattr(_core, "read_row_lengths", counted)
    return found


@pytest.mark.full
def test_parts_share_the_files_and_give_one_machines_index(run, recipe, files_read, tmp_path):
    index = tmp_path / "run.index"
    results = [
        as_json(run("index", "--recipe", recipe, "--part", f"{part}/3", "-o", index, "--json"))
        for part in (2, 0, 1)
    ]
    assert [it["finished"] for it in results[:2]] == [False, False]
    assert len(files_read) == len(set(files_read)) == 70
    saved = Loader.from_recipe(recipe, index=index, cache_dir=tmp_path / "empty")
    assert len(files_read) == 70
    assert not list(tmp_path.glob("cache/*.parts"))
    assert take(saved, 30) == take(Loader.from_recipe(recipe, cache_dir=tmp_path / "other"), 30)


def test_it_goes_on_after_a_kill(run, recipe, files_read):
    python(
        """
        import os, sys
        from tokenlane import _core, cli
        read = _core.read_row_lengths

        def once(*arguments):
            _core.read_row_lengths = lambda *_: os._exit(0)
            return read(*arguments)

        _core.read_row_lengths = once
        sys.exit(cli.main(["index", "--recipe", sys.argv[1]]) + 1)
        """,
        recipe,
    )
    assert run("index", "--recipe", recipe)[0] == 0
    assert len(files_read) == 70 - 32
    Loader.from_recipe(recipe)
    assert len(files_read) == 70 - 32


@pytest.mark.parametrize("chooses", [True, False])
def test_a_rank_that_starts_a_large_pass_names_the_command(recipe, monkeypatch, chooses, recwarn):
    monkeypatch.setattr(passes, "LARGE_PASS_BYTES", 1000)
    overrides = {} if chooses else {"source": recipe.parent / "data"}
    with pytest.warns(TokenlaneWarning, match="starts a pass over .* run `tokenlane index`"):
        Loader.from_recipe(recipe, **overrides)
    Loader.from_recipe(recipe, **overrides)
    assert not [it for it in recwarn if "starts a pass" in str(it.message)]


@pytest.mark.filterwarnings("ignore:source 'even' repeats")
def test_plan_and_checkpoint_show_tell_what_runs_out_and_what_is_lost(run, recipe, tmp_path):
    planned = as_json(run("plan", "--recipe", recipe, "--tokens", "1M", "--json"))["sources"]
    last = planned["odd"]["runs_out_at_step"]
    assert f"odd runs out at step {last}," in run("plan", "--recipe", recipe)[1]
    loader = Loader.from_recipe(recipe)
    assert "odd" in loader.batch_at(last - 1).sources
    loader.exclude(files=[f"part-{it}.parquet" for it in range(30)])
    loader.skip(last)
    assert {name for _ in range(20) for name in next(loader.stream()).sources} == {"even"}
    (state := tmp_path / "state").write_bytes(loader.checkpoint())
    shown, stats = as_json(run("checkpoint", "show", state, "--json"))["accounts"], loader.stats
    for name, account in shown.items():
        assert account == {kind: getattr(stats, f"{kind}_tokens")[name] for kind in account}
    assert min(shown["even"][it] for it in ("trained", "skipped", "excluded")) > 0
    text = run("checkpoint", "show", state)[1]
    assert "0 documents, 0 row groups, 30 files" in text
    assert f"Skipped: steps 0 to {last - 1}." in text
