"""An s3:// source is its local copy, for the loader and for the commands."""

import threading

import numpy as np
import pytest
from s3_kit import SETTINGS, STEPS, open_loader

import making
import tokenlane
from fault_proxy import forward, on_reads
from making import take
from minio_server import SECRET_KEY, MinioServer
from tokenlane import Source


def test_the_batches_and_checkpoints_are_those_of_the_local_copy(folder, url, options, reference):
    with open_loader(folder) as local, open_loader(url, options) as remote:
        assert take(remote, STEPS) == reference
        local.seek(STEPS)
        assert remote.checkpoint() == local.checkpoint()


def test_a_run_moves_to_s3_and_back_on_other_world_sizes(folder, url, options, reference):
    rows, state = [], None
    for source, world_size in [(folder, 2), (url, 3), (folder, 1)]:
        more, state = making.run_job(
            source, world_size, 9, state, storage_options=options, **SETTINGS
        )
        rows += more
    assert rows == reference[: 9 * 4 * 6]


@pytest.mark.parametrize(
    "settings",
    [{"eos": 7}, {"packing": "best_fit"}, {"packing": "rows"}],
    ids=lambda settings: str(*settings.values()),
)
@pytest.mark.parametrize("page_index", [False, True])
def test_a_large_row_group_is_cut_as_on_disk(minio, options, tmp_path, settings, page_index):
    layout = {"row_group_size": 999, "data_page_size": 512, "write_batch_size": 64}
    making.write_folder(tmp_path / "data", sizes=(200,), write_page_index=page_index, **layout)
    rows = []
    for source in (tmp_path / "data", minio.upload(tmp_path / "data")):
        with open_loader(source, options, block_tokens=1000, **settings) as loader:
            rows.append(take(loader, 30))
    assert rows[0] == rows[1]


@pytest.fixture(scope="module")
def tree(minio, tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    names = ["a b", "a+b", "a%2Bb", "a/z", "a-z", "größe=1/日本", "Z", ".hidden/x", "_temporary/x"]
    for number, name in enumerate([*names, "../data-old/a"]):
        making.write(root / "data" / f"{name}.parquet", making.documents([5, 9], 2 * number))
    (root / "data" / "_SUCCESS").touch()
    (root / "data" / "README.md").write_text("Tokens.")
    url = minio.upload(root, f"s3://{minio.new_bucket()}")
    minio.put(f"{url}/data/empty/", b"")
    return root, url


@pytest.mark.parametrize(
    ("patterns", "files"),
    [
        (["data"], 7),
        (["data/"], 7),
        ([""], 8),
        (["data/*.parquet"], 5),
        (["data/**/*.parquet"], 7),
        (["data/a?b.parquet"], 2),
        (["data/a[+-]*"], 2),
        (["data*/a*.parquet"], 5),
        (["data/größe=*/*"], 1),
        (["data/a%2Bb.parquet", "data-old", "data/a b.parquet"], 3),
    ],
)
def test_folders_globs_and_lists_name_the_same_files(tree, options, patterns, files):
    local, remote = (
        making.read_documents([f"{root}/{it}" for it in patterns], storage_options=options)
        for root in tree
    )
    assert remote == local
    assert len(remote) == 2 * files


def test_a_wrong_prefix_is_named(url, options):
    with pytest.raises(tokenlane.StorageError, match=f"{url[:-1]}: there is no such"):
        open_loader(url[:-1], options)


def test_a_warm_start_only_lists(url, proxy, options, tmp_path):
    open_loader(url, options, cache_dir=tmp_path).close()
    assert any(call.is_read for call in proxy.calls)
    proxy.calls.clear()
    with open_loader(url, options, cache_dir=tmp_path) as loader:
        assert loader.stats.requests == len(proxy.calls) <= 2
    assert all(call.is_listing for call in proxy.calls)


@pytest.mark.parametrize("threads", [1, 32])
def test_sixteen_reads_are_in_flight_whatever_the_threads(url, proxy, options, threads):
    with tokenlane.Loader(url, 64, 64, threads=threads, storage_options=options) as loader:
        sixteen = threading.Event()
        waiting = []

        def hold(call):
            waiting.append(call)
            if len(waiting) == 16:
                sixteen.set()
            if sixteen.wait(60):
                forward(call)

        proxy.rule = on_reads(hold)
        take(loader, 1)
        assert len(proxy.links) == 16


def test_no_secret_is_shown_or_saved(url, options, tmp_path):
    with open_loader(url, options, cache_dir=tmp_path) as loader:
        batch = next(iter(loader))
        shown = [loader, loader.stats, loader.state_dict(), loader.checkpoint(), batch]
    cached = [(it.name, it.read_bytes()) for it in tmp_path.iterdir()]
    assert cached
    assert SECRET_KEY not in repr([*shown, *cached])


def test_the_same_url_on_two_servers_is_two_sources(minio, tmp_path):
    with MinioServer() as other:
        local, remote = {}, {}
        for number, (name, server) in enumerate({"a": minio, "b": other}.items()):
            making.write_folder(tmp_path / name, first=100 * number)
            server.client.create_bucket(Bucket="namesake")
            local[name] = tmp_path / name
            url = server.upload(local[name], "s3://namesake/data")
            remote[name] = Source(url, storage_options=server.storage_options)
        with open_loader(local) as expected, open_loader(remote) as loader:
            rows = making.take(expected, 20)
            assert making.take(loader, 20) == rows
            loader.save_index(tmp_path / "run.index")
        with open_loader(remote, index=tmp_path / "run.index") as loader:
            assert making.take(loader, 20) == rows


def test_local_files_are_read_as_local_beside_a_remote_source(url, options, tmp_path):
    rows = np.random.default_rng(0).integers(0, 50_000, (1000, 1000)).tolist()
    making.write(tmp_path / "a.parquet", rows, data_page_size=10_000)

    def bytes_for_a_step(sources, cache):
        with open_loader(sources, options, cache_dir=tmp_path / cache, block_tokens=20_000) as it:
            before = it.stats.bytes_read
            it.batch_at(0)
            return it.stats.bytes_read - before

    local = {"local": Source(tmp_path / "a.parquet", 1)}
    alone = bytes_for_a_step(local, "one")
    assert bytes_for_a_step(local | {"remote": Source(url, 0)}, "two") < 1.5 * alone
