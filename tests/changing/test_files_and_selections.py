"""Other files and other rows at a resume: what they cost, keep out and need."""

import itertools
import os
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import needs
from changing.counting import Corpus, epoch_of, run, seen_of, tokens_of
from making import spoil, write
from tokenlane import CheckpointError, Loader, Source, StorageError
from tokenlane.checkpoint import Checkpoint

JOB = {"seq_len": 16, "global_batch_size": 4, "block_tokens": 200}


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "all")


@pytest.fixture
def folder(corpus, tmp_path):
    """With the first two files, which `grow` adds to."""
    (tmp_path / "web").mkdir()
    for it in corpus.paths[:2]:
        shutil.copy(it, tmp_path / "web")
    return tmp_path / "web"


def once(path, **settings):
    return Source(path, max_epochs=1, **settings)


def test_a_grown_folder_is_taken_in_only_when_that_is_asked_for(corpus, folder):
    first, state = run(once(folder), 2, 10, **JOB)
    shutil.copy(corpus.paths[2], folder)
    with pytest.raises(CheckpointError, match=r"files were added.*allow_changes=True"):
        Loader(once(folder), **JOB).resume(state)
    rest, _ = run(once(folder), 1, 10**6, state, **JOB)
    assert Counter(tokens_of(first + rest)) == epoch_of(Source(folder))


def test_runs_that_differ_in_their_eos_alone_keep_their_rests_apart(corpus, tmp_path):
    for eos in 0, None:
        job = JOB | {"eos": eos, "packing": "rows", "seq_len": 80, "cache_dir": tmp_path}
        first, state = run(once(corpus.paths[0]), 1, 3, **job)
        chosen = once(corpus.paths[0], where="_row >= 5")
        rest, _ = run(chosen, 1, 10**6, state, **job)
        given = Counter(tokens_of(first))
        assert Counter(tokens_of(rest)) == epoch_of(chosen) - given


def test_rests_with_several_pages_of_blocks_lose_no_token(tmp_path):
    tokens = np.arange(1001, 401_001, dtype=np.int32).reshape(4, 100, -1)
    paths = [write(tmp_path / f"{n}.parquet", it.tolist()) for n, it in enumerate(tokens)]
    job = {"seq_len": 50, "global_batch_size": 100, "block_tokens": 2, "lanes": 7}
    found, state = [], None
    for files, steps in (2, 9), (3, 9), (4, 9), (4, 10**6):
        rows, state = run(once(paths[:files]), 1, steps, state, **job)
        found += tokens_of(rows)
    assert sorted(found) == tokens.ravel().tolist()


def test_a_source_that_has_run_out_gives_only_what_is_new(corpus, folder):
    first, state = run(
        {"default": once(folder, weight=1), "b": Source(corpus.paths[3], 1)}, 1, 90, **JOB
    )
    assert Counter(tokens_of(first)) == epoch_of(Source(folder))
    shutil.copy(corpus.paths[2], folder)
    rest, _ = run(
        {"default": once(folder, weight=1), "b": Source(corpus.paths[3], 1)}, 1, 90, state, **JOB
    )
    assert Counter(tokens_of(rest)) == epoch_of(Source(corpus.paths[2]))


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_the_files_that_stay_are_not_read_for_a_new_one(corpus, folder, packing):
    source, job = Source(folder, where="score > 0", holdout=0.1), JOB | {"packing": packing}
    _, state = run(source, 1, 5, **job)
    shutil.copy(corpus.paths[2], folder)
    later = Loader(source, **job)
    later.resume(state, allow_changes=True)
    assert Checkpoint.from_bytes(later.checkpoint()).sources["default"].since.left
    alone = Loader(source._with(path=corpus.paths[2]), **job)
    assert later.stats.bytes_read <= alone.stats.bytes_read


def test_a_file_that_a_list_does_not_touch_has_no_token_read(corpus):
    path = corpus.paths[0]
    _, state = run(Source(path), 1, 5, **JOB)
    times = os.stat(path)
    spoil(path, 0)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.warns(match="no row matches"):
        later = Loader(Source(path, without=pa.table({"id": [1234]})), **JOB)
    later.resume(state, allow_changes=True)
    assert later.checkpoint() == state


def test_ranks_that_find_other_files_are_stopped(corpus, folder):
    _, state = run(Source(folder), 1, 5, **JOB)

    def resume(rank):
        Loader(folder, **JOB, rank=rank, world_size=2).resume(state, allow_changes=True)

    resume(0)
    shutil.copy(corpus.paths[2], folder)
    with pytest.raises(StorageError, match="other files than rank 0"):
        resume(1)
    resume(0)  # The job starts again.
    resume(1)


def test_a_file_that_was_rewritten_is_refused(corpus, folder):
    _, state = run(Source(folder), 1, 5, **JOB)
    shutil.copy(corpus.paths[2], folder / "part-1.parquet")
    with pytest.raises(CheckpointError, match=r"part-1.parquet: has been rewritten"):
        Loader(folder, **JOB).resume(state, allow_changes=True)


def test_no_held_out_document_enters_training(corpus):
    def web(files, **more):
        return Source(corpus.paths[:files], **{"holdout": 0.3} | more)

    first, state = run(web(2), 1, 10, **JOB)
    rest, later = run(web(4, times=2), 2, 200, state, **JOB)
    assert epoch_of(web(4).held_out()).keys().isdisjoint(tokens_of(first + rest))
    for holdout in (None, 0.2, 0.4):
        with pytest.raises(CheckpointError, match=r"holdout=0.3"):
            Loader(web(4, holdout=holdout), **JOB).resume(state, allow_changes=True)
    for sources in ({"anneal": corpus.paths[3]}, {"default": web(1), "anneal": corpus.paths[1]}):
        with pytest.raises(CheckpointError, match=r"'anneal'.* would train on documents"):
            Loader(sources, **JOB).resume(later, allow_changes=True)


def test_exclusions_follow_their_files(corpus):
    first = Loader(corpus.paths[1:3], **JOB)
    first.exclude(
        [(corpus.paths[2], 5)], row_groups=[(corpus.paths[2], 2)], files=[corpus.paths[1]]
    )
    rest, _ = run(once(corpus.paths, times=2), 2, 10**6, first.checkpoint(), **JOB)
    gone = {(corpus.paths[2], row) for row in (5, *range(18, 27))}
    kept = (
        it
        for place, it in corpus.documents.items()
        if place[0] != corpus.paths[1] and place not in gone
    )
    assert Counter(tokens_of(rest)) == dict.fromkeys(itertools.chain(*kept), 2)


def test_the_index_alone_lets_another_cluster_go_on(corpus, tmp_path):
    def source(root, files, **more):
        return Source([root / f"part-{it}.parquet" for it in files], **more)

    here, there, bad = tmp_path / "all", tmp_path / "there", pa.table({"id": [1, 2, 2003]})
    job = JOB | {"packing": "best_fit"}
    first, state = run(source(here, (0, 1), where="score > 1"), 1, 4, **JOB)
    second, state = run(source(here, (0, 2), without=bad), 1, 4, state, **job)
    loader = Loader(source(here, (0, 2), where="score < 4"), **job)
    loader.resume(state, allow_changes=True)
    loader.save_index(tmp_path / "run.index")
    state = loader.checkpoint()
    wanted, _ = run(source(here, (0, 2), where="score < 4"), 1, 30, state, **job)

    shutil.move(here, there)
    moved, job["cache_dir"] = source(there, (0, 2), where="score < 4"), tmp_path / "empty"
    with pytest.raises(CheckpointError, match="neither the cache nor an index knows"):
        Loader(moved, **job).resume(state)
    with pytest.warns(match="has moved"):
        loader = Loader(moved, **job, index=tmp_path / "run.index")
    loader.resume(state)
    loader.save_index(tmp_path / "there.index")
    job |= {"cache_dir": tmp_path / "other", "index": tmp_path / "there.index"}
    assert run(moved, 2, 30, state, **job)[0] == wanted
    found = {(os.path.basename(file), row): it for (file, row), it in seen_of(loader).items()}
    trained = {
        (os.path.basename(file), row): it
        for (file, row), it in corpus.seen(tokens_of(first + second)).items()
    }
    lost = {("part-1.parquet", row): None for row in range(25)}
    assert found == trained | lost


def test_an_index_that_is_written_again_keeps_what_it_had(corpus, tmp_path):
    job = JOB | {"index": tmp_path / "run.index"}
    Loader(Source(corpus.paths, where="score > 1"), **JOB).save_index(job["index"])
    first, state = run(once(corpus.paths, where="score > 1"), 1, 9, **job)
    for where in ("score > 2", "score > 3"):
        Loader(Source(corpus.paths, where=where), **job).save_index(job["index"])
    source = once(corpus.paths, where="score > 3")
    rest, _ = run(source, 1, 10**6, state, **job, cache_dir=tmp_path / "empty")
    assert Counter(tokens_of(rest)) == epoch_of(source) - Counter(tokens_of(first))


def test_what_was_trained_on_cannot_be_held_out_by_a_new_source(corpus):
    _, state = run(Source(corpus.paths), 1, 9, **JOB)
    sources = {"default": corpus.paths, "new": Source(corpus.paths[0], holdout=0.2)}
    with pytest.raises(CheckpointError, match="may have trained on"):
        Loader(sources, **JOB).resume(state, allow_changes=True)


@pytest.mark.parametrize("change", [{"without": pa.table({"id": [1, 2]})}, {"times": 2}])
def test_a_setting_that_is_only_added_needs_no_cache(corpus, folder, tmp_path, change):
    first, state = run(once(folder, where="score > 0"), 1, 5, **JOB)
    shutil.copy(corpus.paths[2], folder)
    source = once(folder, where="score > 0", **change)
    rest, _ = run(source, 1, 10**6, state, **JOB, cache_dir=tmp_path / "empty")
    assert Counter(tokens_of(rest)) == epoch_of(source) - Counter(tokens_of(first))


@pytest.mark.parametrize(("before", "after"), [("concat", "best_fit"), ("best_fit", "best_fit")])
def test_partly_read_documents_need_a_choice(corpus, before, after):
    first, state = run(once(corpus.paths), 1, 20, **JOB, packing=before)
    job = JOB | {"seq_len": 80, "packing": after}
    with pytest.raises(CheckpointError, match=r'partly_read="rest".*"whole"'):
        Loader(once(corpus.paths), **job).resume(state, allow_changes=True)
    rest, later = run(once(corpus.paths), 1, 10**6, state, "whole", **job)
    given, again = Counter(tokens_of(first)), Counter(tokens_of(rest))
    repeats = Checkpoint.from_bytes(later).sources["default"].since.repeats
    assert repeats == (given & again).total() > 0
    rows = [" ".join(map(str, row)) for _, _, row in rest]
    for tokens in (it for it in corpus.documents.values() if len(it) > 16 and again[it[0]]):
        assert any(" ".join(map(str, tokens)) in row for row in rows)


def test_bins_of_documents_that_were_never_split_grow_with_no_choice(corpus):
    _, state = run(Source(corpus.paths), 1, 5, **JOB | {"seq_len": 80}, packing="best_fit")
    longer = Loader(corpus.paths, **JOB | {"seq_len": 160})
    longer.resume(state, allow_changes=True)
    assert next(longer.stream()).tokens.shape == (4, 160)


def test_a_file_that_only_looks_like_a_removed_one_is_new(tmp_path):
    def add(number):
        ids = np.random.default_rng(number).permutation(1600).reshape(-1, 16) + 1
        ids[ids > 1] += 1600 * number * (ids[ids > 1] < 1600)
        ids[ids == 1600] = 10**6
        write(
            tmp_path / f"p{number}.parquet", ids.tolist(), compression="none", use_dictionary=False
        )

    add(0), add(1)
    first, state = run(once(tmp_path), 1, 20, **JOB)
    (tmp_path / "p0.parquet").unlink(), add(2)
    loader = Loader(once(tmp_path), **JOB)
    marks = (
        Checkpoint.from_bytes(it).sources["default"].fingerprint
        for it in (state, loader.checkpoint())
    )
    assert len({it.digest for it in marks}) == 1
    with pytest.raises(CheckpointError, match="files were added"):
        loader.resume(state)
    rest, _ = run(once(tmp_path), 1, 10**6, state, **JOB)
    left = epoch_of(Source(tmp_path)) - Counter(tokens_of(first))
    assert {it for it in tokens_of(rest) if 1 < it < 10**6} == {it for it in left if 1 < it < 10**6}


def test_a_rewritten_file_is_refused_after_a_move_or_an_absence(corpus, folder, tmp_path):
    _, before = run(Source(folder), 1, 5, **JOB)
    (folder / "part-1.parquet").unlink()
    _, absent = run(Source(folder), 1, 5, before, **JOB)
    shutil.copy(corpus.paths[2], folder / "part-1.parquet")
    for path, state in (folder, absent), (shutil.copytree(folder, tmp_path / "moved"), before):
        with pytest.raises(CheckpointError, match=r"part-1.parquet: has been rewritten"):
            Loader(path, **JOB).resume(state, allow_changes=True)


def test_a_holdout_cannot_grow_over_what_another_source_has_trained_on(corpus):
    def sources(*files):
        return {
            "web": corpus.paths[:2],
            "good": Source([corpus.paths[it] for it in files], holdout=0.2),
        }

    _, state = run(sources(2), 1, 5, **JOB)
    Loader(sources(2, 3), **JOB).resume(state, allow_changes=True)
    with pytest.raises(CheckpointError, match="'web' may have trained on"):
        Loader(sources(1, 2), **JOB).resume(state, allow_changes=True)


def test_a_grown_source_under_a_new_name_is_refused(corpus, folder):
    _, state = run(Source(folder), 1, 5, **JOB)
    shutil.copy(corpus.paths[2], folder)
    with pytest.raises(CheckpointError, match="call it 'default'"):
        Loader({"web": folder, "code": corpus.paths[3]}, **JOB).resume(state, allow_changes=True)


def test_a_list_still_counts_its_matches_when_files_are_added(corpus, folder):
    source = Source(folder, without=pa.table({"id": [1, 2, 1003]}))
    Loader(source, **JOB)
    shutil.copy(corpus.paths[2], folder)
    opened = Loader(source, **JOB)._run.sources["default"]
    assert opened.selections.left_out(opened.selection) == 3


def test_a_size_of_blocks_that_was_only_picked_holds_through_a_change(corpus):
    job = {"seq_len": 16, "global_batch_size": 4}
    first, state = run(once(corpus.paths[:2]), 1, 9, **job)
    job |= {"block_tokens": 2**20, "lanes": 1}
    second, state = run(once(corpus.paths, times=1), 1, 9, state, **job)
    Loader(once(corpus.paths, times=1), **job).resume(state)
    rest, _ = run(once(corpus.paths, times=1), 1, 10**6, state, **job)
    assert Counter(tokens_of(first + second + rest)) == epoch_of(Source(corpus.paths))


@pytest.mark.parametrize("micro", [None, 2])
def test_no_shifted_label_leaps_over_what_was_read(corpus, micro):
    needs.module("torch")
    from tokenlane.torch import Dataset

    _, state = run(Source(corpus.paths[:2]), 1, 15, **JOB)
    job = JOB | {"format": "shifted", "micro_batch_size": micro, "allow_changes": True}
    dataset = Dataset(once(corpus.paths), **job)
    dataset.resume(state)
    stored = itertools.chain(*corpus.documents.values())
    following, labels = dict(itertools.pairwise(stored)), []
    for item in dataset.stream():
        labels += zip(
            item["input_ids"].ravel().tolist(), item["labels"].ravel().tolist(), strict=True
        )
    assert all(label in (-100, following.get(token)) for token, label in labels)
    assert sum(label == -100 for token, label in labels if token) < 61
