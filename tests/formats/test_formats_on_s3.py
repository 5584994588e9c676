"""The formats that are not Parquet, on S3."""

# ruff: noqa: F811
import json
import re

import pytest
from format_kit import FORMATS, write_datatrove, write_state

import needs
from making import documents, random_lengths, take
from minio_server import minio  # noqa: F401
from tokenlane import DataError, Documents, Loader, Source, StorageError, _core

if not _core.HAS_S3:
    needs.missing("a build with the AWS SDK")

FILES = [documents(random_lengths(30, seed=seed), first=30 * seed) for seed in range(2)]
SETTINGS = {"seq_len": 32, "batch_size": 4, "lanes": 3, "block_tokens": 300, "eos": 5}


@pytest.mark.parametrize("name", FORMATS)
def test_s3_gives_the_local_stream_and_takes_its_checkpoint(name, tmp_path, minio):
    stored, told = FORMATS[name].write(tmp_path, FILES), FORMATS[name].source
    source, options = Source(minio.upload(tmp_path), **told), minio.storage_options
    with (
        Loader(Source(tmp_path, **told), **SETTINGS) as local,
        Loader(source, **SETTINGS, storage_options=options) as remote,
    ):
        take(local, 3)
        remote.resume(local.checkpoint())
        assert take(remote, 20) == take(local, 20)
    assert Documents(source, storage_options=options)[-1].tolist() == stored[-1][-1]


@pytest.mark.parametrize("named", ["part-1", "part-1.idx", "part-1.bin", "*1.bin"])
def test_megatrons_partner_is_found_from_any_name(named, tmp_path, minio):
    FORMATS["megatron"].write(tmp_path, FILES)
    found = Documents(f"{minio.upload(tmp_path)}/{named}", storage_options=minio.storage_options)
    assert [row.tolist() for row in found.__getitems__(range(len(found)))] == FILES[1]


def allow(minio, url, *statements):
    """Gives the options of one who has no keys, and so only what the bucket's policy allows."""
    bucket = url.split("/")[2]
    rules = [
        {
            "Effect": effect,
            "Principal": "*",
            "Action": [action],
            "Resource": [f"arn:aws:s3:::{bucket}{keys}"],
        }
        for effect, action, keys in statements
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
    minio.client_of("s3").put_bucket_policy(Bucket=bucket, Policy=policy)
    return {"endpoint_url": minio.storage_options["endpoint_url"], "anonymous": True}


@pytest.mark.parametrize("name", FORMATS)
def test_a_bucket_that_may_be_read_but_not_listed(name, tmp_path, minio):
    stored, told = FORMATS[name].write(tmp_path, FILES), FORMATS[name].source
    url = minio.upload(tmp_path, f"s3://{minio.new_bucket()}/data")
    files = sorted(tmp_path.iterdir())
    options = allow(minio, url, *(("Allow", "s3:GetObject", f"/data/{it.name}") for it in files))
    names = [it.name for it in files if re.fullmatch(r"part-1\.(bin|npy|ds|arrow)", it.name)]
    for named in names + ["part-1"] * (name == "megatron"):
        found = Documents(Source(f"{url}/{named}", **told), storage_options=options)
        assert [row.tolist() for row in found.__getitems__(range(len(found)))] == stored[1]


def test_a_partner_that_is_denied_is_not_taken_for_absent(tmp_path, minio):
    write_datatrove(tmp_path / "a", FILES[0], loss=[[1] * len(it) for it in FILES[0]])
    url = minio.upload(tmp_path, f"s3://{minio.new_bucket()}/data")
    allowed = ("Allow", "s3:GetObject", "/*"), ("Allow", "s3:ListBucket", "")
    options = allow(minio, url, *allowed, ("Deny", "s3:GetObject", "/*.loss"))
    with pytest.raises(StorageError, match=r"a\.ds\.loss: .*403"):
        Documents(f"{url}/a.ds", storage_options=options)


def test_a_shard_that_was_not_uploaded_is_named(tmp_path, minio):
    FORMATS["arrow_stream"].write(tmp_path, FILES)
    write_state(tmp_path, ["part-0.arrow", "part-1.arrow", "part-2.arrow"])
    with pytest.raises(DataError, match=r"s3://\S+/part-2\.arrow"):
        Loader(minio.upload(tmp_path), 8, 1, storage_options=minio.storage_options)
