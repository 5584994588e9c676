"""Finding and listing objects."""

import re
from urllib.parse import quote_plus

import pytest
from s3_kit import BLOB, open_store, put_blob

from fault_proxy import Reply, altered, first, refuse, when
from tokenlane import ConfigError, StorageError

ODD_KEYS = [
    "a b",
    "a+b",
    "100%",
    "a%20b",
    "größe/日本語",
    "lang=en/x&y<z>",
    "q?#;:@$,'\"",
    "tab\there",
    "edge ",
]


def paths(entries):
    return sorted(entry.info.path for entry in entries)


def page(keys, next_token=None):
    objects = "".join(f"<Contents><Key>{quote_plus(key)}</Key></Contents>" for key in keys)
    more = f"<NextContinuationToken>{next_token}</NextContinuationToken>" if next_token else ""
    body = (
        f"<ListBucketResult><Name>b</Name><EncodingType>url</EncodingType>{objects}{more}"
        f"<IsTruncated>{str(next_token is not None).lower()}</IsTruncated></ListBucketResult>"
    )
    return Reply(200, body=body.encode())


def test_any_key_is_listed_found_and_read(minio, options):
    root = f"s3://{minio.new_bucket()}/a b+c%"
    for key in ODD_KEYS:
        minio.put(f"{root}/{key}", key.encode())
    store = open_store(options)
    entries = store.list(root, True)
    assert paths(entries) == sorted(f"{root}/{key}" for key in ODD_KEYS)
    for entry in entries:
        for info in (entry.info, store.find(entry.info.path).info):
            assert f"{root}/{store.read(info, 0, info.size).decode()}" == entry.info.path
    assert f"{root}/größe" in paths(store.list(root, False))


@pytest.mark.parametrize("key", ["a//b", "a/../b", "/a"])
def test_keys_that_look_like_untidy_paths_are_asked_for_as_they_are(proxy, options, key):
    proxy.rule = when(
        lambda call: call.is_listing, lambda call: call.send(page([key])), refuse(404)
    )
    store = open_store(options)
    with pytest.raises(StorageError):
        store.read(store.list("s3://bucket", True)[0].info, 0, 1)
    assert proxy.calls[-1].target == f"/bucket/{key}"


def test_a_prefix_does_not_take_in_its_namesakes(minio, options):
    root = f"s3://{minio.new_bucket()}"
    for key in ("data/a", "data/deep/b", "data-old/a", "data.parquet", "data/empty/"):
        minio.put(f"{root}/{key}", b"")
    store = open_store(options)
    assert paths(store.list(f"{root}/data", True)) == [f"{root}/data/a", f"{root}/data/deep/b"]
    shallow = {entry.info.path: entry.is_folder for entry in store.list(root, False)}
    assert shallow == {
        f"{root}/data": True,
        f"{root}/data-old": True,
        f"{root}/data.parquet": False,
    }
    for folder in (root, f"{root}/data"):
        for spelling in (folder, f"{folder}/"):
            assert store.find(spelling).is_folder
            assert store.find(spelling).info.path == folder
    assert not store.find(f"{root}/data.parquet").is_folder
    assert store.find(f"{root}/dat") is None


@pytest.mark.full
def test_a_listing_longer_than_a_page_is_whole(minio, proxy, options):
    root = f"s3://{minio.new_bucket()}/many"
    urls = [f"{root}/{number:04} +" for number in range(1010)]
    for url in urls:
        minio.put(url, b"")
    assert paths(open_store(options).list(root, True)) == urls
    assert len(proxy.calls) == 2


def test_paging_goes_on_past_empty_pages_and_faults(proxy, options):
    pages = {None: page([], "1"), "1": page(["d/a"], "2+/="), "2+/=": page(["d/b"])}
    faults = iter([False, True] * 10)
    proxy.rule = when(
        lambda _: next(faults),
        refuse(503),
        lambda call: call.send(pages[call.query.get("continuation-token")]),
    )
    store = open_store(options)
    assert paths(store.list("s3://bucket/d", True)) == ["s3://bucket/d/a", "s3://bucket/d/b"]
    assert store.find("s3://bucket/d").is_folder


def test_a_listing_that_breaks_off_is_never_taken_for_whole(proxy, options):
    proxy.rule = lambda call: call.send(page(["d/a"], ""))
    with pytest.raises(StorageError, match="breaks off"):
        open_store(options).list("s3://bucket/d", True)


@pytest.mark.parametrize("keep", [0, 300])
def test_a_listing_that_is_cut_short_is_asked_for_again(minio, proxy, options, keep):
    blob = put_blob(minio)
    proxy.rule = first(1, altered(lambda reply: setattr(reply, "body", reply.body[:keep])))
    assert paths(open_store(options).list(blob.path.removesuffix("/blob"), True)) == [blob.path]


def test_one_object_needs_no_right_to_list(minio, proxy, options):
    blob = put_blob(minio)
    proxy.rule = when(lambda call: call.is_listing, refuse(403, "AccessDenied"))
    store = open_store(options)
    assert store.read(store.find(blob.path).info, 0, len(BLOB)) == BLOB
    folder = blob.path.removesuffix("/blob")
    with pytest.raises(StorageError, match=f"{re.escape(folder)}: .*403.*s3:ListBucket"):
        store.find(folder)


def test_a_missing_bucket_is_named(options):
    with pytest.raises(StorageError, match=r"s3://absent/data: .*NoSuchBucket"):
        open_store(options).find("s3://absent/data")
    with pytest.raises(ConfigError, match="names no bucket"):
        open_store(options).find("s3://")
