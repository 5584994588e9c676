"""A recipe gives the loader that its arguments would, or an error that names the cause."""

import re

import pytest

import needs
from making import take, write_folder
from tokenlane import ConfigError, Loader, Source
from tokenlane._spec.recipe import Recipe
from tokenlane.recipe import read_sources

RECIPES = {
    "yaml": """
source:
  no: &base {path: ../web, weight: {0: 0.7, 0.2K: {ramp_to: 1e-1, steps: 2}, 1e11: 1}, eos: 5}
  2024: {<<: *base, path: ["../code/*.parquet"], weight: .3}
seq_len: 8
global_batch_size: {0: 4, 1_00: 8}
block_tokens: 1e2
lanes: 3
column:
format: shifted
dtype: int64
""",
    "toml": """
seq_len = 8
global_batch_size = {0 = 4, 1e2 = 8}
block_tokens = 1_00
lanes = 3
format = "shifted"
dtype = "int64"
[source.no]
path = "../web"
weight = {0 = 0.7, 200 = {ramp_to = 0.1, steps = 2}, 100B = 1}
eos = 5
[source.2024]
path = ["../code/*.parquet"]
weight = 0.3
eos = 5
""",
    "json": """{
"source": {
  "no": {"path": "../web", "eos": 5,
         "weight": {"0": 0.7, "2e2": {"ramp_to": 0.1, "steps": 2}, "100_000_000_000": 1}},
  "2024": {"path": ["../code/*.parquet"], "weight": 0.3, "eos": 5}},
"seq_len": 8e0, "global_batch_size": {"0": 4, "100": 8}, "block_tokens": "0.1K", "lanes": 3,
"column": null, "format": "shifted", "dtype": "int64"}
""",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes") / "run[1]"
    write_folder(folder / "web")
    write_folder(folder / "code", first=500)
    (folder / "recipes").mkdir()
    for suffix, text in RECIPES.items():
        (folder / f"recipes/run.{suffix}").write_text(text)
        (folder / f"recipes/WINDOWS.{suffix.upper()}").write_text(text, "utf-8-sig", newline="\r\n")
    return folder


def by_hand(root, make=Loader, **settings):
    weight = {0: 0.7, 100: 0.4, 200: 0.1, 10**11: 1}
    sources = {"no": Source(root / "web", weight, eos=5), "2024": Source(root / "code", 0.3, eos=5)}
    settings = {"global_batch_size": {0: 4, 100: 8}, "block_tokens": 100, "lanes": 3, **settings}
    return make(sources, 8, **settings)


def assert_same(loader, expected):
    assert take(loader, 9) == take(expected, 9)
    assert loader.checkpoint() == expected.checkpoint()


@pytest.mark.parametrize("suffix", RECIPES)
def test_each_format_gives_the_loader_written_in_python(root, suffix):
    for name in (f"run.{suffix}", f"WINDOWS.{suffix.upper()}"):
        assert_same(Loader.from_recipe(root / "recipes" / name), by_hand(root))


def test_overrides_go_before_the_file(root):
    overrides = {"batch_size": 2, "seed": 4, "rank": 1, "world_size": 3}
    loader = Loader.from_recipe(root / "recipes/run.yaml", **overrides)
    assert_same(loader, by_hand(root, global_batch_size=None, **overrides))


def test_the_sources_come_by_name_and_can_replace_the_mixture(root):
    sources = read_sources(root / "recipes/run.toml")
    assert list(sources) == ["no", "2024"]
    loader = Loader.from_recipe(root / "recipes/run.toml", source=sources["2024"], batch_size=2)
    assert_same(loader, Loader(Source(root / "code", eos=5), 8, 2, lanes=3, block_tokens=100))


def test_the_same_file_serves_a_dataset(root):
    torch, Dataset = needs.module("torch"), needs.module("tokenlane.torch").Dataset
    item = next(iter(Dataset.from_recipe(root / "recipes/run.yaml")))
    expected = next(iter(by_hand(root, Dataset, format="shifted")))
    assert item["input_ids"].dtype == torch.int64
    assert item["labels"].tolist() == expected["labels"].tolist()


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("010", {"default": ["HERE/010"]}),
        ("[2024-10-01, /b, ~/c]", {"default": ["HERE/2024-10-01", "/b", "/home/me/c"]}),
        ("{path: a, column: on}", {"default": ["HERE/a"]}),
        (
            "{path: {path: a}, true: 's3://bucket/b'}",
            {"path": ["HERE/a"], "true": ["s3://bucket/b"]},
        ),
    ],
)
def test_paths_are_text_and_start_at_the_recipe(tmp_path, monkeypatch, source, paths):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.chdir(tmp_path.parent)
    text = f"source: {source}\ncache_dir: cache\nstorage_options: {{ca_bundle: ca.pem}}"
    (tmp_path / "run.yml").write_text(text)
    found = {name: it.paths for name, it in read_sources(f"{tmp_path.name}/run.yml").items()}
    assert found == {
        name: tuple(path.replace("HERE", str(tmp_path)) for path in it)
        for name, it in paths.items()
    }
    assert Recipe.read(f"{tmp_path.name}/run.yml").settings == {
        "cache_dir": f"{tmp_path}/cache",
        "storage_options": {"ca_bundle": f"{tmp_path}/ca.pem"},
    }


def test_storage_options_are_overridden_one_by_one(small, tmp_path):
    text = f"{{source: {small.folder}, seq_len: 8, storage_options: {{access_key_id: a}}}}"
    (tmp_path / "run.yaml").write_text(text)
    options = {"secret_access_key": "b"}
    loader = Loader.from_recipe(tmp_path / "run.yaml", batch_size=1, storage_options=options)
    assert loader.num_tokens == small.tokens


def nested(value, around):
    """A billion values in a few hundred bytes."""
    for depth in range(9):
        value = around.format(f"&a{depth} {value}" + f",*a{depth}" * 9)
    return value


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("yaml", "sources: a", "'sources' is unknown. Did you mean 'source'?"),
        ("yaml", "seq-len: 8", "Did you mean 'seq_len'?"),
        ("yaml", "zzz: 8", "Use source, seq_len, "),
        ("yaml", "source: {a: {path: a, wieght: 1}}", "source 'a': the key 'wieght' is unknown"),
        ("yaml", "source: {a: {path: a, seed: 1}}", "'seed' belongs at the top"),
        ("yaml", "weight: 1", "'weight' belongs in a source"),
        ("yaml", "source: {a: {weight: 1}}", "source 'a': has no path"),
        ("yaml", "source: [{path: a}]", "Give each source a name"),
        ("yaml", "source: &a [*a]", "aliases written out"),
        ("yaml", f"seed: {nested('[x]', '[{}]')}", "aliases written out"),
        ("yaml", f"storage_options: {nested('{k: 1}', '{{<<: [{}]}}')}", "aliases written out"),
        ("yaml", "shuffle: !!bool HIDDEN", "Check its tags"),
        ("yaml", "seed: !!int HIDDEN", "Check its tags"),
        ("yaml", "storage_options:\n  secret_access_key: *HIDDEN", "line 2, column 22"),
        ("yaml", "storage_options:\n  secret_access_key: !HIDDEN", "not valid YAML"),
        ("yaml", "storage_options: {token: HIDDEN, token: HIDDEN}", "given twice"),
        ("yaml", "source: {path: {storage_options: {token: HIDDEN}}}", "give a folder"),
        ("yaml", "source: a", "has no seq_len"),
        ("yaml", "seq_len: 8", "has no source"),
        ("yaml", "seed:", "seed has no value"),
        ("yaml", "transform: mask.so", "from_recipe(path, transform=...)"),
        ("yaml", "seed: 1\nseed: 2", "line 2, column 1: that key is given twice"),
        ("yaml", "source:\n  1: a\n  '1': b", "line 3, column 3: that key is given twice"),
        ("yaml", "source: {path: a, weight: {0: 1, 1e3: 1, 1K: 2}}", "token 1,000 twice"),
        ("json", '{"source": {"a": "a", "a": "b"}}', "the key 'a' is given twice"),
        ("toml", "seed = 1\nseed = 2\n", "Cannot overwrite a value (at line 2"),
        ("toml", "source = {path = 'a', weight = {0 = 1, 1.5T = 2}}", "needs quotes"),
        ("yaml", "seed: !!python/object/apply:os.getpid []", "line 1, column 7: is not valid YAML"),
        ("yaml", "seed: 1\n---\nseed: 2", "line 2, column 1: is not valid YAML"),
        ("yaml", "storage_options: {session_token: 'HIDDEN}", "not valid YAML"),
        ("json", '{"seed": 1,}', "is not valid JSON"),
        ("json", "[" * 10_000, "is not valid JSON"),
        ("yaml", "# nothing", "holds no settings"),
        ("yaml", "\nsource: caf\udce9", "line 2 is not UTF-8"),
        ("ini", "seed = 1", "End it in .yaml, .yml, .toml, .json"),
    ],
    ids=lambda it: ascii(it)[:30],
)
def test_a_mistake_is_named(tmp_path, suffix, text, message):
    path = tmp_path / f"run.{suffix}"
    path.write_text(text, errors="surrogateescape")
    with pytest.raises(ConfigError, match=re.escape(message)) as refused:
        Loader.from_recipe(path)
    assert str(refused.value).startswith(f"{path}: ")
    assert "HIDDEN" not in str(refused.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "line", ["seed: 010", "shuffle: no", "lanes: 1:30", "lanes: 4k", "block_tokens: 2GB"]
)
def test_what_could_be_read_two_ways_is_not_guessed(small, tmp_path, line):
    (tmp_path / "run.yaml").write_text(f"source: {small.folder}\nseq_len: 8\n{line}")
    with pytest.raises(ConfigError, match="{} is '{}'".format(*line.split(": "))):
        Loader.from_recipe(tmp_path / "run.yaml", batch_size=1)
