"""What holds in every store that fsspec reads."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sites import SITES
from store_kit import STEPS, open_loader, rows_until_error

import making
import needs
import tokenlane
from fault_proxy import (
    Call,
    altered,
    busy_for_a_second,
    first,
    forward,
    halfway,
    on_reads,
    refuse,
    sometimes,
)
from making import take
from tokenlane import ConfigError, Source, StorageError
from tokenlane._storage.access import Access
from tokenlane.cli import main


def shift_range(reply):
    if "content-range" in reply.headers and len(reply.body) > 1:
        reply.headers["content-range"] = "bytes 0-0/" + reply.headers["content-range"].split("/")[1]
        reply.body = reply.body[:1]


FAULTS = [
    refuse(503),
    refuse(429),
    Call.reset,
    Call.hang,
    halfway(Call.hang_up),
    halfway(Call.hang),
    altered(shift_range),
    altered(lambda reply: setattr(reply, "body", b"?" + reply.body)),
]


def test_the_stream_is_the_local_one_through_faults(site, folder, reference):
    rule = forward
    for fault in FAULTS:
        rule = first(1, fault, sometimes(0.01, fault, rule))
    with open_loader(site.upload(folder), site.options | {"read_timeout": 1}) as loader:
        site.proxy.rule = on_reads(rule)
        assert take(loader, STEPS) == reference
        assert loader.stats.retries >= 2 and loader.stats.bytes_read > 0


def test_opening_outlasts_faults_too(site, folder, reference):
    url = site.upload(folder)
    site.proxy.rule = first(2, refuse(503), first(1, forward, first(1, Call.reset)))
    with open_loader(url, site.options) as loader:
        assert take(loader, 3) == reference[:12]


@pytest.mark.parametrize("content", [None, "as long"], ids=["deleted", "overwritten"])
def test_a_file_that_changes_is_never_mixed_in(site, folder, content):
    url = site.upload(folder)
    with open_loader(folder) as loader:
        reference = take(loader, 3 * STEPS)
    with open_loader(url, site.options) as loader:
        old = (folder / "part-2.parquet").read_bytes()
        site.put(f"{url}/part-2.parquet", content and old.replace(b"\x01\x00", b"\x02\x00"))
        if url.startswith("hf://"):  # The commit is still there.
            assert take(loader, 3 * STEPS) == reference
            return
        cause = "changed since it was listed" if content else "deleted"
        rows = rows_until_error(loader, f"^{re.escape(url)}/part-2.parquet: .*{cause}")
        assert rows == reference[: len(rows)]
        assert loader.stats.retries == 0


@pytest.mark.parametrize("denial", [refuse(403, "AccessDenied"), refuse(401)])
def test_a_denial_is_an_error_at_once_that_loses_nothing(site, folder, reference, denial):
    with open_loader(site.upload(folder), site.options | {"retry_seconds": 5}) as loader:
        site.proxy.rule = on_reads(denial)
        at_once = r"part-\d\.parquet: cannot read it: (?!.*still after).*(40[13]|Forbidden)"
        rows = rows_until_error(loader, at_once)
        site.proxy.rule = forward
        assert rows + take(loader, STEPS - loader.step) == reference


def test_folders_globs_and_lists_give_the_files_that_a_disk_would(site, tmp_path):
    names = ["a/é z", "a/b/2", "a-b/1", "a/Z", "_hidden/1", "10"]
    for number, name in enumerate(names):
        making.write(tmp_path / "in" / f"{name}.parquet", [[number]])
    (tmp_path / "in/a/_SUCCESS").write_text("{}")
    (tmp_path / "in/a/notes.txt").write_text("Words.")
    url = site.upload(tmp_path / "in")
    for endings in ([""], ["/a"], ["/a/*.parquet"], ["/**/[12].parquet"], ["/a/b", "/10.parquet"]):
        local = making.read_documents([f"{tmp_path}/in{it}" for it in endings])
        remote = [url + it for it in endings]
        assert making.read_documents(remote, storage_options=site.options) == local
    with pytest.raises(StorageError, match="absent: there is no such file or folder"):
        open_loader(f"{url}/absent", site.options)


def test_flat_files_tables_and_selections_are_read_there(site, tmp_path):
    needs.module("duckdb")
    making.write(tmp_path / "in/rows/a.parquet", {"input_ids": [[1], [2, 3], [4]], "id": [7, 8, 9]})
    pq.write_table(pa.table({"id": [9]}), tmp_path / "in/bad.parquet")
    np.save(tmp_path / "in/ids.npy", np.arange(12, dtype=np.uint16).reshape(3, 4))
    url, access = site.upload(tmp_path / "in"), {"storage_options": site.options}
    assert making.read_documents(f"{url}/ids.npy", **access)[2] == [8, 9, 10, 11]
    chosen = Source(f"{url}/rows", where="id > 7", without=f"{url}/bad.parquet", **access)
    assert making.read_documents(chosen) == [[2, 3]]
    assert tokenlane.Documents(chosen)[0].tolist() == [2, 3]
    with tokenlane.TableLoader(f"{url}/rows", ["id"], 3, shuffle=False, **access) as table:
        assert np.asarray(next(iter(table))["id"]).tolist() == [7, 8, 9]


def test_the_commands_read_there(site, folder, reference, tmp_path, capsys):
    url = site.upload(folder)
    flags = [f"--storage-option={name}={it}" for name, it in site.options.items()]
    index = tmp_path / "saved.index"
    for command in (["inspect"], ["verify"], ["index", f"--output={index}"]):
        assert main([*command, url, *flags]) == 0, capsys.readouterr().err
    with open_loader(index, site.options) as loader:
        assert take(loader, 10) == reference[:40]


def test_text_is_tokenized_from_there(site, tmp_path, monkeypatch):
    tokenizers = needs.module("tokenizers")
    monkeypatch.setattr(needs.module("huggingface_hub.constants"), "HF_HUB_CACHE", str(tmp_path))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "</s>": 2}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    url = site.new_folder()
    for name, text in [("0", "a b"), ("1", "b b b")]:
        line = json.dumps({"text": text})
        site.put(f"{url}/{name}.jsonl", line if url.startswith("hf://") else line.encode())
    tokenlane.tokenize(
        url,
        tmp_path / "out",
        tokenizer=tmp_path / "tokenizer.json",
        eos="</s>",
        workers=2,
        storage_options=site.options,
    )
    assert sorted(it.tolist() for it in tokenlane.Documents(tmp_path / "out")) == [
        [0, 1, 2],
        [1, 1, 1, 2],
    ]


@pytest.mark.full
def test_a_checkpoint_moves_from_store_to_store(sites, folder):
    def open_in(source, options):
        return open_loader(Source(source, holdout=0.1), options)

    with open_in(folder, None) as loader:
        state = loader.checkpoint()
        reference = take(loader, 10 * len(SITES))
    rows = []
    for site in map(sites, SITES):
        with open_in(site.upload(folder), site.options) as loader:
            loader.resume(state)
            rows += take(loader, 10)
            state = loader.checkpoint()
    assert rows == reference


@pytest.mark.full
def test_a_mixture_spans_stores_and_a_recipe_can_say_so(sites, tmp_path):
    local, remote = {}, {}
    for number, name in enumerate(["disk", *SITES]):
        making.write_folder(tmp_path / name, first=100 * number)
        local[name] = remote[name] = str(tmp_path / name)
        if name in SITES:
            site = sites(name)
            remote[name] = {"path": site.upload(tmp_path / name), "storage_options": site.options}
    recipe = tmp_path / "run.json"
    recipe.write_text(
        json.dumps(
            {"source": remote, "seq_len": 64, "batch_size": 4, "lanes": 4, "block_tokens": 2000}
        )
    )
    with open_loader(local) as expected, tokenlane.Loader.from_recipe(recipe) as loader:
        assert take(loader, 60) == take(expected, 60)
        assert loader.checkpoint() == expected.checkpoint()
        assert loader.stats.requests > sum(call.is_read for call in site.proxy.calls) > 0


def test_one_stores_options_never_go_to_another(sites, folder):
    hub, web = sites("hub"), sites("http")
    sources = {"a": hub.upload(folder), "b": web.upload(folder)}
    with pytest.raises(ConfigError, match=r"would go to hf:// and to http://.*each Source its own"):
        open_loader(sources, hub.options)
    assert not web.proxy.calls
    sources["b"] = Source(sources["b"], storage_options={})
    open_loader(sources, hub.options).close()
    assert hub.options["token"] not in str([call.headers for call in web.proxy.calls])
    assert hub.options["token"] not in repr(Source("a", storage_options=hub.options))


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_that_the_server_names_is_kept(site, as_date):
    site.put(url := f"{site.new_folder()}/blob", b"content")
    access = Access(None, site.options | {"retry_seconds": 0.1})
    access.reach(url)
    info = access.storage.find(url).info
    site.proxy.rule, times = busy_for_a_second(as_date)
    assert access.storage.read(info, 0, 7) == b"content"
    assert times[1] - times[0] >= 1
