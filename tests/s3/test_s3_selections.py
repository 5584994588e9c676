"""Selections, saved indexes and lost objects on S3."""

import pytest
from s3_kit import open_loader

from making import take, write, write_folder
from tokenlane import Source, TokenlaneWarning


def test_a_runs_index_follows_the_files_into_the_store(minio, options, tmp_path):
    write_folder(folder := tmp_path / "data")
    local = open_loader(Source(folder, holdout=0.2))
    local.save_index(tmp_path / "run.index")
    url = minio.upload(folder)
    minio.delete(f"{url}/part-1.parquet")
    with pytest.warns(TokenlaneWarning, match="has moved"):
        remote = open_loader(Source(url, holdout=0.2), options, index=tmp_path / "run.index")
    for loader in (local, remote):
        loader.exclude(files=["part-1.parquet"])
    assert take(remote, 30) == take(local, 30)


def test_a_selection_and_its_index_are_read_through_the_store(minio, options, tmp_path):
    write_folder(tmp_path / "data", sizes=(300, 70, 130))
    write(tmp_path / "keys" / "bad.parquet", {"_row": [2, 4]})
    url, keys = minio.upload(tmp_path / "data"), minio.upload(tmp_path / "keys")

    def source(data, keys):
        chosen = {"where": "_row % 2 = 0 AND input_ids[1] > 0", "holdout": 0.1}
        return Source(data, without=f"{keys}/bad.parquet", **chosen)

    local = open_loader(source(tmp_path / "data", tmp_path / "keys"))
    remote = open_loader(source(url, keys), options)
    assert take(remote, 30) == take(local, 30)
    remote.save_index(tmp_path / "saved" / "run.index")

    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    minio.client_of("s3").delete_object(Bucket=bucket, Key=f"{prefix}/part-1.parquet".lstrip("/"))
    saved = {
        "index": f"{minio.upload(tmp_path / 'saved')}/run.index",
        "cache_dir": tmp_path / "new",
    }
    again = open_loader(source(url, keys), options, **saved)
    again.resume(remote.checkpoint())
    for loader in (local, again):
        loader.exclude(files=["part-1.parquet"])
    assert take(again, 60) == take(local, 60)
