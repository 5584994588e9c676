"""The real Hub client, against a stand-in on loopback."""

import json
import os

import pytest
from text_kit import ids_of, jsonl, numbered_texts, texts_of

import needs
from fault_proxy import FaultProxy
from hub_stand_in import Hub
from tokenlane import ConfigError, DataError, StorageError

URL = "hf://datasets/org/web"
REPO = "datasets/org/web"


@pytest.fixture
def hub(desk, monkeypatch):
    constants = needs.module("huggingface_hub.constants")
    needs.module("datasets")
    with Hub() as hub:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(desk.folder / "hub"))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(desk.folder / "home"))
        yield hub
        hub.shutdown()


def named(*names):
    """Files whose one document is their name, beside those that every repository has."""
    return {"README.md": "A card", ".gitattributes": ""} | {name: jsonl([name]) for name in names}


CARD = [
    {
        "config_name": "default",
        "data_files": [
            {"split": "train", "path": "en/a-*"},
            {"split": "held", "path": ["en/b.jsonl", "de/b.jsonl"]},
        ],
    },
    {"config_name": "de", "data_dir": "de"},
    {"config_name": "all", "data_files": "**/b.jsonl"},
]
FILES = named("en/a-0.jsonl", "en/a-1.jsonl", "en/b.jsonl", "de/b.jsonl", "de/c é.jsonl")


@pytest.mark.parametrize(
    ("below", "choice", "found"),
    [
        ("", {}, ["en/a-0.jsonl", "en/a-1.jsonl"]),
        ("", {"split": "held"}, ["de/b.jsonl", "en/b.jsonl"]),
        ("", {"config": "de"}, ["de/b.jsonl", "de/c é.jsonl"]),
        ("", {"config": "all"}, ["de/b.jsonl", "en/b.jsonl"]),
        ("", {"split": "train", "files": "*-1.*"}, ["en/a-1.jsonl"]),
        ("", {"files": "c*"}, ["de/c é.jsonl"]),
        ("/de", {}, ["de/b.jsonl", "de/c é.jsonl"]),
        ("@main/*/b.jsonl", {}, ["de/b.jsonl", "en/b.jsonl"]),
    ],
)
def test_only_the_chosen_files_are_downloaded_and_read(desk, hub, below, choice, found):
    hub.commit(REPO, FILES, configs=CARD)
    assert desk.read(URL + below, **choice) == found == sorted(hub.downloads)


@pytest.mark.parametrize(
    ("names", "choice", "found"),
    [
        (["a.jsonl", "latest.jsonl"], {}, [0, 1]),
        (["train.jsonl", "test.jsonl", "x_valid.jsonl"], {}, [0]),
        (["train.jsonl", "test.jsonl", "x_valid.jsonl"], {"split": "validation"}, [2]),
        (
            ["data/train-00000-of-00001.jsonl", "data/odd-00000-of-00001.jsonl"],
            {"split": "odd"},
            [1],
        ),
        (["en/train/0.jsonl", "en/test/0.jsonl", "de/train/0.jsonl"], {"config": "en"}, [0]),
    ],
)
def test_without_a_card_the_paths_tell_the_splits(desk, hub, names, choice, found):
    hub.commit(REPO, named(*names))
    assert desk.read(URL, **choice) == [names[number] for number in found]


def listed(**paths):
    return {"data_files": [{"split": split, "path": path} for split, path in paths.items()]}


@pytest.mark.parametrize(
    ("names", "config", "train"),
    [
        (["data/a.jsonl", "data/held/b.jsonl"], listed(train="data/*", test="data/held/*"), [0]),
        (["train.jsonl", "train_raw/b.jsonl"], listed(train="train*"), [0]),
        (["data/_b.jsonl", "data/a.jsonl"], listed(train="data/*.jsonl"), [0, 1]),
        (["train/a.jsonl", "test/b.jsonl", "misc/train_copy_of_test.jsonl"], None, [0]),
        (["dev-docs/a.jsonl", "dev-docs/b.jsonl"], {"data_dir": "dev-docs"}, [0, 1]),
        (["training/train.jsonl", "training/test.jsonl"], {"data_dir": "training"}, [0]),
    ],
)
def test_a_split_has_the_documents_that_datasets_loads(desk, hub, names, config, train):
    commit = hub.commit(REPO, named(*names), configs=config and [{"config_name": "x"} | config])
    assert desk.read(URL, split="train") == [names[number] for number in train]
    for name, content in hub.revisions[REPO, commit][1].items():
        desk.write(f"clone/{name}", content)
    theirs = needs.module("datasets").load_dataset(
        str(desk.folder / "clone"), split="train", cache_dir=str(desk.folder / "theirs")
    )
    assert texts_of(desk.out) == list(theirs["text"])


def test_the_configs_may_be_in_a_file_of_their_own(desk, hub):
    hub.commit(REPO, FILES | {".huggingface.yaml": json.dumps({"configs": CARD})})
    assert desk.read(URL) == ["en/a-0.jsonl", "en/a-1.jsonl"]


def test_files_in_no_split_are_left_out_only_if_a_split_is_named(desk, hub):
    hub.commit(REPO, named("train.jsonl", "more.jsonl"))
    with pytest.raises(ConfigError, match=r"such as more\.jsonl, are named for no split.*--split"):
        desk.read(URL)
    assert desk.read(URL, split="train") == ["train.jsonl"]


def test_a_card_that_names_an_absent_file_is_refused_and_files_can_still_be_picked(desk, hub):
    hub.commit(REPO, named("a.jsonl"), configs=[{"config_name": "x"} | listed(train="b.jsonl")])
    with pytest.raises(DataError, match=r"cannot tell its splits.*b\.jsonl.*--files"):
        desk.read(URL)
    assert desk.read(URL, files="*.jsonl") == ["a.jsonl"]


def test_the_token_goes_neither_to_a_next_page_elsewhere_nor_to_the_cdn(desk, hub):
    hub.commit(REPO, {name: text.encode() for name, text in FILES.items()})
    with FaultProxy(hub.server_port) as other:
        hub.cdn, hub.next_pages = f"http://localhost:{other.port}", other.endpoint
        assert desk.read(URL + "/en/b*", storage_options={"token": "hf_hush"}) == ["en/b.jsonl"]
    assert {call.path.split("/")[1] for call in other.calls} == {"api", "blobs"}
    assert not any("authorization" in call.headers for call in other.calls)


def test_other_users_of_the_client_keep_their_headers(desk, hub):
    hub.commit(REPO, named("a.jsonl"))
    desk.read(URL)
    with FaultProxy(hub.server_port) as other:
        needs.module("huggingface_hub").HfApi(other.endpoint, token="hf_own").dataset_info(
            "org/web"
        )
    assert other.calls[0].headers["authorization"] == "Bearer hf_own"


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("card", [CARD, None])
@pytest.mark.parametrize("pin", ["commit", "tag"])
@pytest.mark.parametrize("fetched_by", ["tokenize", "hf download"])
def test_a_cached_dataset_needs_no_network(desk, hub, monkeypatch, card, pin, fetched_by):
    files = {name: text for name, text in FILES.items() if name != "README.md"}
    commit = hub.commit(REPO, files, configs=card, branch="v1")
    choice = {"revision": commit if pin == "commit" else "v1", "cache_dir": desk.folder / "cache"}
    if fetched_by == "tokenize":
        desk.tokenize(URL, desk.folder / "online", config="de", **choice)
    else:
        needs.module("huggingface_hub").snapshot_download("org/web", repo_type="dataset", **choice)
    hub.revisions.clear()
    if pin == "tag":
        go_offline(monkeypatch)
    assert desk.read(URL, config="de", **choice) == ["de/b.jsonl", "de/c é.jsonl"]


def test_offline_a_file_that_the_cache_lacks_is_an_error(desk, hub, monkeypatch):
    commit = hub.commit(REPO, FILES, configs=CARD)
    desk.tokenize(URL, desk.folder / "online", split="train", files="a-0*")
    go_offline(monkeypatch)
    with pytest.raises(StorageError, match=r"en/a-1\.jsonl cannot be had"):
        desk.read(URL, revision=commit)


@pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")
@pytest.mark.parametrize(("config", "ids"), [('{"pad_token": "ab"}', [258]), (None, [*b"ab"])])
def test_a_tokenizer_comes_with_its_config_offline_too(desk, hub, monkeypatch, config, ids):
    files = {"tokenizer.json": desk.tokenizer.read_text(), "tokenizer_config.json": config}
    hub.commit("org/model", {name: text for name, text in files.items() if text})
    source = desk.write("a.txt", "ab")
    for out in (desk.folder / "online", desk.folder / "offline"):
        desk.tokenize(source, out, tokenizer="org/model", literal_special_tokens="id")
        assert ids_of(out) == [ids]
        go_offline(monkeypatch)


def test_offline_a_tokenizer_cached_without_its_config_is_refused(desk, hub, monkeypatch):
    hub.commit("org/model", {"tokenizer.json": desk.tokenizer.read_text()})
    file = needs.module("huggingface_hub").hf_hub_download("org/model", "tokenizer.json")
    go_offline(monkeypatch)
    source = desk.write("a.txt", "a")
    with pytest.raises(StorageError, match=r"tokenizer_config.json of org/model.*hf download"):
        desk.read(source, tokenizer="org/model")
    assert desk.read(source, tokenizer=file) == ["a"]


@pytest.mark.parametrize(
    ("url", "choice", "error", "message"),
    [
        (URL, {}, ConfigError, "--config with one of: de, all"),
        (URL, {"config": "de", "split": "test"}, ConfigError, "--split with one of: train"),
        (URL, {"files": "*.csv"}, StorageError, "no file that --files"),
        (URL, {"revision": "v9"}, StorageError, "Revision Not Found"),
        (URL + "@v1", {"revision": "v2"}, ConfigError, "disagree"),
        (URL + "s", {}, StorageError, "Repository Not Found.*hf auth login"),
        ("hf://org/web", {}, ConfigError, "write hf://datasets/org/name"),
        (
            URL,
            {"tokenizer": "org/absent", "config": "de"},
            StorageError,
            "tokenizer.json of org/absent",
        ),
    ],
)
def test_a_wrong_choice_says_what_there_is(desk, hub, url, choice, error, message):
    hub.commit(REPO, FILES, configs=CARD[1:])
    with pytest.raises(error, match=message):
        desk.read(url, **choice)


def test_a_run_outlives_a_new_card_but_new_data_needs_the_old_revision(desk, hub):
    files = {"a.jsonl": jsonl(numbered_texts(60))}
    first = hub.commit(REPO, files)
    desk.tokenize(URL, shard_size=5000, part=(0, 3))
    hub.commit(REPO, files | {"README.md": "New"})
    desk.tokenize(URL, shard_size=5000, part=(1, 3))
    hub.commit(REPO, {"a.jsonl": files["a.jsonl"].replace("lane", "lame")})
    with pytest.raises(ConfigError, match=r"a\.jsonl was modified"):
        desk.tokenize(URL, shard_size=5000)
    assert desk.tokenize(URL, shard_size=5000, revision=first).documents == 60


def test_the_command_takes_both_from_the_hub_and_its_workers_fill_the_cache(desk, hub):
    texts = numbered_texts(600)
    files = {f"{number}.jsonl": jsonl(texts[number::6]) for number in range(6)}
    hub.commit(REPO, files, branch="refs/pr/1")
    hub.commit("org/model", {"tokenizer.json": desk.tokenizer.read_text()}, branch="v1")
    desk.tokenizer, cache = "org/model@v1", desk.folder / "cache"
    result = desk.run(f"{URL}@refs/pr/1", desk.out, "--cache-dir", cache, "--workers", 2)
    assert result.returncode == 0, result.stderr
    assert sorted(texts_of(desk.out)) == sorted(texts)
    assert sorted(hub.downloads) == [*files, "tokenizer.json"]
    assert "datasets--org--web" in os.listdir(cache)
