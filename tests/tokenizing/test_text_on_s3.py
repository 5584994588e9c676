"""Text on a real MinIO gives the shards that it gives on a disk."""

import gzip
import os
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from text_kit import contents, index_of, jsonl, numbered_texts, texts_of

from fault_proxy import FaultProxy, refuse, sometimes
from tokenlane import ConfigError, DataError, StorageError
from tokenlane.pretokenize._read.files import READ_BYTES
from tokenlane.pretokenize._read.inputs import list_inputs
from tokenlane.pretokenize._settings import TokenizeSpec

TEXTS = numbered_texts(300)


def shards_of(out):
    return {name: data for name, data in contents(out).items() if name != "index.json"}


@pytest.fixture
def url(desk, minio):
    desk.write("in/lines/a +%é.jsonl", jsonl(TEXTS[:100]))
    desk.write("in/lines/deep/b.jsonl.gz", gzip.compress(jsonl(TEXTS[100:]).encode()))
    desk.write("in/lines/empty.jsonl", "")
    desk.write("in/lines/_SUCCESS", "")
    desk.write("in/a.csv", "text\nfrom a table\n".encode("utf-16"))
    with zipfile.ZipFile(desk.folder / "in/a.jsonl.zip", "w") as archive:
        archive.writestr("a.jsonl", jsonl(TEXTS))
    desk.write("in/cut.parquet", "PAR1, and then no more")
    table = pa.table({"id": range(len(TEXTS)), "text": TEXTS})
    pq.write_table(table, desk.folder / "in/a.parquet", row_group_size=70)
    return minio.upload(desk.folder / "in")


@pytest.mark.parametrize(
    "below", ["lines", "lines/", "**/*.gz", "lines/a +%é.jsonl", "a.csv", "a.parquet", "*.zip"]
)
def test_a_folder_glob_or_object_gives_the_shards_of_its_local_copy(desk, minio, url, below):
    desk.tokenize(f"{desk.folder}/in/{below}", desk.folder / "local", shard_size="20KB")
    desk.tokenize(f"{url}/{below}", shard_size="20KB", storage_options=minio.storage_options)
    assert shards_of(desk.out) == shards_of(desk.folder / "local")


def test_the_commands_workers_get_its_options_and_variables_and_no_key_is_saved(desk, minio, url):
    keys = {name: value for name, value in minio.environment.items() if "KEY" in name}
    options = ["--storage-option", f"endpoint_url={minio.endpoint}", "--workers", 2]
    result = desk.run(f"{url}/lines", desk.out, *options, env=os.environ | keys)
    assert result.returncode == 0, result.stderr
    assert sorted(texts_of(desk.out)) == sorted(TEXTS)
    assert "dummy" not in str(index_of(desk.out)).replace(str(desk.folder), "")


def test_workers_get_the_keys_in_storage_options(desk, minio, url):
    assert desk.read(f"{url}/lines", workers=2, storage_options=minio.storage_options) == TEXTS


def test_an_unfinished_run_holds_no_key(desk, minio, url):
    options = minio.storage_options
    desk.tokenize(f"{url}/lines", shard_size="20KB", part=(0, 2), storage_options=options)
    plan = (desk.out / "_unfinished/plan.json").read_text()
    assert options["secret_access_key"] not in plan and options["access_key_id"] not in plan


def test_a_bad_object_is_explained_as_a_bad_file_is(desk, minio, url):
    with pytest.raises(DataError, match=r"cut\.parquet starts as Parquet but has no footer"):
        desk.read(f"{url}/cut.parquet", storage_options=minio.storage_options)


def test_a_store_that_often_refuses_loses_nothing(desk, minio, url):
    with FaultProxy(minio.port) as proxy:
        proxy.rule = sometimes(0.3, refuse(503))
        options = minio.storage_options | {"endpoint_url": proxy.endpoint}
        assert desk.read(f"{url}/lines", storage_options=options) == TEXTS


def test_an_object_overwritten_with_as_many_bytes_is_noticed(desk, minio):
    url, options = f"s3://{minio.new_bucket()}/a.txt", minio.storage_options
    minio.put(url, b"aaa\n" * 2000)
    desk.tokenize(url, shard_size="5KB", part=(0, 2), storage_options=options)
    spec = TokenizeSpec(source=url, out=desk.out, tokenizer=desk.tokenizer, storage_options=options)
    [(file, _)] = list_inputs(spec)
    with file.open() as opened:
        minio.put(url, b"bbb\n" * 2000)
        with pytest.raises(StorageError, match=r"a\.txt.*changed"):
            opened.read(READ_BYTES)
    with pytest.raises(StorageError, match=r"a\.txt changed"):
        file.open()
    desk.tokenize(url, shard_size="5KB", storage_options=options)
    assert texts_of(desk.out) == ["bbb"] * 2000
    minio.put(url, b"ccc\n" * 2000)
    with pytest.raises(ConfigError, match="an input was modified"):
        desk.tokenize(url, shard_size="5KB", storage_options=options)


@pytest.mark.parametrize(
    ("below", "options", "message"),
    [
        ("absent", {}, "absent: there is no such file"),
        ("lines", {"secret_access_key": "dummy-wrong"}, "lines.*403"),
    ],
)
def test_a_wrong_url_or_key_is_named(desk, minio, url, below, options, message):
    with pytest.raises(StorageError, match=message):
        desk.tokenize(f"{url}/{below}", storage_options=minio.storage_options | options)
    assert not desk.out.exists()
