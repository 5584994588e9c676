"""A folder that is not one dataset is refused, and each way on that the error gives works."""

import json
import os
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import needs
from formats.format_kit import write_megatron, write_npy, write_parquet
from making import command, documents, random_lengths, read_documents, take, ways_on, write
from tokenlane import Column, ConfigError, DataError, Documents, Loader, Source, TableLoader
from tokenlane.cli import main

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def of(total, numbers, name="train-{:05}-of-{:05}.parquet"):
    return [name.format(number, total) for number in numbers]


def plain(numbers, name="shard-{:05}.parquet"):
    return [name.format(number) for number in numbers]


def make(folder, names):
    """In storage order, the n-th file holds the one document [n]. Gives each name's document."""
    held = {name: [number] for number, name in enumerate(sorted(names))}
    for name, document in held.items():
        write(folder / name, [document])
    return held


def refused(source, cause):
    with pytest.raises(DataError, match=cause) as caught:
        Loader(source, 2, 1)
    return ways_on(caught.value)


def as_a_stored_run(source):
    return read_documents(source, order=1)


MISSING = {
    "in the middle": (of(4, [0, 1, 3]), "3 of its 4, and lacks train-00002-of-00004.parquet"),
    "the last": (of(4, [0, 1, 2]), "lacks train-00003-of"),
    "either end": (of(4, [1, 2, 3]), "lacks train-00000-of.* or train-00004-of"),
    "all but one": (of(1024, [0], "c4.{:05}-of-{:05}.pq.gz"), "1 of its 1,024"),
    "one of many": (of(130, [*range(57), *range(58, 130)]), "lacks train-00057-of"),
    "counted from 1": (of(3, [1, 3], "p{}of{}"), "lacks p2of3"),
    "with hashes": (of(3, [0, 2], "t-{0}-of-{1}-{0}a1b2c3d4e5f6a7b.parquet"), "lacks t-1-of-3"),
    "in one folder": (of(2, [0, 1], "a/{}-of-{}") + of(2, [0], "b/{}-of-{}"), "b/0-of-2 has 1"),
    "a folder": (of(3, [1, 3], "shard_{:02}_of_{:02}/a.pq"), "lacks shard_02_of_03"),
}


@pytest.mark.parametrize("case", MISSING)
def test_a_missing_shard_is_named(tmp_path, case):
    names, cause = MISSING[case]
    held = make(tmp_path, names)
    [as_they_are] = refused(tmp_path, f"{cause}.*Finish the copy")
    assert read_documents(as_they_are) == list(held.values())


@pytest.mark.parametrize("ending", ["incomplete", "tmp", "crdownload", "_COPYING_", "1a2B3c4d"])
def test_an_unfinished_file_is_refused_until_it_is_there(tmp_path, ending):
    make(tmp_path, [*plain([0, 1]), f"shard-00002.parquet.{ending}"])
    for source in (tmp_path, tmp_path / "*.parquet"):
        [as_they_are] = refused(source, "there is no shard-00002.parquet")
        assert read_documents(as_they_are) == [[0], [1]]
    write(tmp_path / "shard-00002.parquet", [[7]])
    assert read_documents(tmp_path) == [[0], [1], [7]]


MIXED = {  # What is kept, what is left out, and why.
    "two totals": (of(4, range(4)), of(3, range(3)), "two series"),
    "whole and parts": (of(2, [0, 1]), ["train.parquet"], "whole of the series"),
    "two codecs": (["x.parquet"], ["x.snappy.parquet"], "stored in two ways"),
    "a test file": (["data/train-0.pq", "data/train-1.pq"], ["data/test-0.pq"], "several splits"),
    "split folders": (["de/train/a.pq", "en/train/a.pq"], ["de/dev/a.pq"], "several splits"),
    "split last": (["pretrain_train.pq", "sft_train.pq"], ["pretrain_a_test.pq"], "several splits"),
    "both words": (["b/train/x.pq", "b/train/y.pq"], ["a/train_val/x.pq"], "several splits"),
    "partitions": (["split=train/a.pq"], ["split=holdout/a.pq"], "several splits"),
    "camel case": (["trainData.pq"], ["valData.pq"], "several splits"),
    "glued before": (["owttrain_0.pq", "owttrain_1.pq"], ["owtdev_0.pq"], "several splits"),
    "glued folders": (["trainingset/a.pq"], ["TestData/a.pq"], "several splits"),
    "folders of other files": (["myTrainSplit/a.pq"], ["myEvalSplit/b.pq"], "several splits"),
    "a folder of evaluations": (["train.pq"], ["evals/a.pq"], "several splits"),
    "a plural": (["train.pq"], ["tests.pq"], "several splits"),
    "glued, in a word": (["retrievalTrain.pq"], ["retrievalEval.pq"], "several splits"),
    "glued series": (
        of(2, [0, 1], "trainsft-{0}-of-{1}-{0}a1b2c3d4e5f6a7b.pq"),
        ["testsft-0-of-1-ffa1b2c3d4e5f6a7.pq"],
        "several splits",
    ),
    "numbered splits": (["train0.pq", "train1.pq"], ["valid0.pq"], "several splits"),
    "named splits": (["train_gen.pq", "train_sft.pq"], ["test_sft.pq"], "several splits"),
    "beside its plain name": (["corpus.pq"], ["corpus_val.pq"], "several splits"),
    "a test set": (["books.pq", "web.pq"], ["testset.pq"], "several splits"),
    "no training name": (["books.pq", "web.pq"], ["validation.pq"], "several splits"),
    "many languages": (plain(range(7), "{}/train.pq"), plain(range(7), "{}/val.pq"), "splits"),
}


@pytest.mark.parametrize("case", MIXED)
def test_what_does_not_belong_is_left_out_by_the_first_way_on(tmp_path, case):
    kept, stale, cause = MIXED[case]
    held = make(tmp_path / "run[1]", kept + stale)
    right, as_they_are = refused(tmp_path / "run[1]", cause)
    assert read_documents(right) == [held[it] for it in kept]
    assert as_a_stored_run(as_they_are) == list(held.values())


def test_a_way_on_reads_nothing_that_the_glob_left_out(tmp_path):
    held = make(tmp_path, ["train-0.pq", "train-1.pq", "train_old/a.pq", "train.parq", "test.pq"])
    right, _ = refused(tmp_path / "*.pq", "several splits")
    assert read_documents(right) == [held["train-0.pq"], held["train-1.pq"]]


CARDS = {  # A card's configs, and the files that are for training.
    "splits": (
        "- {config_name: x, data_files: [{split: train, path: [a/*, b/*]}, {split: b, path: c/*}]}",
        "ab",
    ),
    "a sample": (
        "- {config_name: default, data_files: '[ab]/*'}\n- {config_name: 1, data_files: c/1.pq}",
        "ab",
    ),
    "a folder": (
        "- {config_name: x, data_dir: b, data_files: ['*.pq'], default: true}\n"
        "- {config_name: no, data_files: '**/*.pq'}",
        "b",
    ),
    "languages": ("\n".join(f"- {{config_name: {it}, data_files: {it}/*}}" for it in "abc"), "abc"),
    "topics": ("- {config_name: default, data_files: [{split: math, path: a/*}]}", "abc"),
    "nonsense": ("- data_files: [", "abc"),
}


@pytest.mark.parametrize("case", CARDS)
def test_a_downloaded_dataset_goes_by_its_card(tmp_path, case):
    configs, wanted = CARDS[case]
    held = make(tmp_path, ["a/1.pq", "b/1.pq", "c/1.pq"])
    (tmp_path / "README.md").write_text(f"---\nlicense: mit\nconfigs:\n{configs}\n---\n# Words")
    right, as_they_are = 2 * [tmp_path] if wanted == "abc" else refused(tmp_path, "README.md puts")
    assert read_documents(right) == [held[f"{it}/1.pq"] for it in wanted]
    assert read_documents(as_they_are) == list(held.values())


def test_a_shard_that_the_index_of_its_folder_does_not_list_is_refused(tmp_path):
    make(tmp_path / "out", plain(range(3)))
    shards = [{"file": it, "bytes": (tmp_path / "out" / it).stat().st_size} for it in plain([0, 1])]
    (tmp_path / "out/index.json").write_text(
        json.dumps({"format": "tokenlane-shards", "shards": shards})
    )
    ways = refused(tmp_path, "index.json does not list out/shard-00002.parquet")
    assert [read_documents(it) for it in ways] == [[[0], [1]], [[0], [1], [2]]]


def test_data_that_is_not_read_is_not_passed_over_among_parquet(tmp_path):
    make(tmp_path, ["a.parquet"])
    (tmp_path / "shard.00000.mds").write_bytes(bytes(64))
    refused(tmp_path, "MDS.*leave it out with a glob")
    assert read_documents(tmp_path / "*.parquet") == [[0]]


def test_two_uploads_of_one_shard_are_refused(tmp_path):
    make(tmp_path, ["t-0-of-1-0123456789ab.pq", "t-0-of-1-ba9876543210.pq"])
    [as_they_are] = refused(tmp_path, "same number")
    assert as_a_stored_run(as_they_are) == [[0], [1]]


@pytest.mark.parametrize(
    "copy",
    ["x (1).pq", "x copy 2.pq", "x - Copy (2).pq", "Copy of x.pq", "x_old.pq", "x.pq.1"],
)
def test_a_file_that_is_named_as_a_copy_is_refused_if_it_is_one(tmp_path, copy):
    shutil.copy(write(tmp_path / "x.pq", [[1]]), tmp_path / copy)
    right, as_they_are = refused(tmp_path, f"{re.escape(copy)} is a copy of x.pq")
    assert (read_documents(right), as_a_stored_run(as_they_are)) == ([[1]], [[1], [1]])
    write(tmp_path / copy, [[2]])
    assert sorted(read_documents(tmp_path)) == [[1], [2]]


def test_a_copy_under_any_name_is_refused_but_not_a_file_with_the_same_footer(tmp_path):
    rows, plainly = documents([100, 100]), {"use_dictionary": False, "compression": "none"}
    write(tmp_path / "web.pq", rows, **plainly)
    write(tmp_path / "saved/books.pq", rows[::-1], **plainly)
    assert read_documents(tmp_path) == rows[::-1] + rows
    shutil.copy(tmp_path / "web.pq", tmp_path / "saved/books.pq")
    assert read_documents(refused(tmp_path, "books.pq is a copy of web.pq")[0]) == rows


@pytest.mark.parametrize(
    ("writer", "whole", "part"),
    [
        (write_megatron, "books_text_document", "books_{}_text_document"),
        (write_megatron, "everything", "parts/x{}"),
        (write_parquet, "merged", "part-{}"),
        (write_parquet, "corpus", "{1}"),
    ],
)
def test_parts_beside_their_join_are_refused(tmp_path, writer, whole, part):
    rows = documents(random_lengths(300))
    (tmp_path / "parts").mkdir()
    for number, topic in enumerate(["wiki", "news", "code"]):
        writer(tmp_path / part.format(number, topic), rows[number::3])
    writer(tmp_path / whole, rows)
    right, as_they_are = refused(tmp_path, f"{whole}.* is the join of 3 files")
    assert read_documents(right) == rows
    assert sorted(as_a_stored_run(as_they_are)) == sorted(2 * rows)
    with pytest.raises(DataError, match=f"{whole}.* is the join of 3 files"):
        read_documents(as_they_are)


def test_the_same_rows_in_other_shards_are_refused(tmp_path):
    rows = documents(random_lengths(300))
    for folder, count in ("merged", 2), ("raw", 5):
        for number in range(count):
            write(tmp_path / f"{folder}/part-{number}.pq", rows[number::count])
    right, _ = refused(tmp_path, "series of merged/part-0.pq is the join of 5 files")
    assert sorted(read_documents(right)) == rows


def test_a_writer_that_ran_twice_is_refused(tmp_path):
    table = pa.table({"input_ids": documents([70] * 4), "day": [1, 1, 2, 2]})
    for _ in range(2):
        pq.write_to_dataset(table, tmp_path, partition_cols=["day"])
    right, _ = refused(tmp_path, "is a copy of day=1/")
    assert read_documents(right) == documents([70] * 4)


@pytest.mark.parametrize("make_second", [os.symlink, os.link, shutil.copy])
def test_a_list_that_has_a_file_twice_is_refused_unless_the_run_is_under_way(tmp_path, make_second):
    write(tmp_path / "a/web.pq", documents([100, 100]))
    write(tmp_path / "b/code.pq", documents([50], 2))
    make_second(tmp_path / "a/web.pq", tmp_path / "b/latest.pq")
    table = {"input_ids": Column(length=8)}
    for paths in [tmp_path / "a", tmp_path / "b/*.pq"], sorted(tmp_path.glob("*/*")):
        for read in read_documents, Documents, lambda it: [*TableLoader(it, table, 1)]:
            with pytest.raises(DataError, match=r"latest\.pq is a copy of .*web\.pq"):
                read(paths)
    stored, again = Loader(paths, 8, 2, order=1), Loader(paths, 8, 2)
    take(stored, 3)
    again.resume(stored.checkpoint())
    assert take(again, 20) == take(stored, 20)
    assert len(Documents(paths, order=1)) == 5
    assert "is a copy of" in command("verify", *paths).stdout


def test_a_file_that_was_written_again_in_another_way_is_refused(tmp_path):
    rows = documents(random_lengths(40))
    write(tmp_path / "web/a.pq", rows)
    write(tmp_path / "web/b.pq", documents(random_lengths(40), 40))
    assert len(read_documents(tmp_path / "web")) == 80
    write(tmp_path / "web/b.pq", rows, compression="zstd", row_group_size=20)
    write_megatron(tmp_path / "b", rows)
    for source in tmp_path / "web", [tmp_path / "web/a.pq", tmp_path / "b"]:
        with pytest.raises(DataError, match=r"/b\.\w+ has the counts and the first tokens of"):
            read_documents(source)


def test_a_list_of_two_series_is_refused_and_two_sources_read_both(tmp_path):
    make(tmp_path, of(2, range(2)) + of(3, range(3)))
    with pytest.raises(DataError, match=r"two series.*two sources"):
        read_documents(sorted(tmp_path.iterdir()))
    both = {f"{it}": tmp_path / f"*-of-0000{it}.parquet" for it in (2, 3)}
    assert sorted(read_documents(both)) == [[it] for it in range(5)]


@pytest.mark.parametrize("second", ["all/code", "link.pq", "copy.pq"])
def test_a_file_in_two_sources_needs_weights(tmp_path, capsys, second):
    write(tmp_path / "all/web.pq", documents([100]))
    code = write(tmp_path / "all/code/a.pq", documents([100, 100], 1))
    os.symlink(code, tmp_path / "link.pq")
    shutil.copy(code, tmp_path / "copy.pq")
    paths = {"all": tmp_path / "all", "code": tmp_path / second}
    with pytest.raises(ConfigError, match="is in both source 'all' and source 'code'"):
        read_documents(paths)
    weighted = Loader({name: Source(it, 1) for name, it in paths.items()}, 10, 2)
    assert sorted(next(iter(weighted)).sources) == ["all", "code"]
    twice = read_documents(paths | {"code": Source(paths["code"], times=1)})
    assert sorted(it[0] for it in twice) == [0, 1000, 1000, 2000, 2000]
    held = {name: Source(it, holdout=0.999).held_out() for name, it in paths.items()}
    assert sorted(read_documents(held)) == sorted(twice)
    flags = [f"--source={name}={it}" for name, it in paths.items()]
    assert main(["plan", *flags, "--weight=all=1", "--weight=code=1", "--seq-len=10"]) == 0
    assert "its tokens come twice" in capsys.readouterr().out
    assert main(["inspect", *flags, "--seq-len=10"]) == 0
    assert "A new run is refused" in capsys.readouterr().out


def test_counts_that_add_up_by_chance_are_no_join(tmp_path):
    rows = documents([8] * 800)
    for name, some in [("books", rows[:400]), ("web-0", rows[400:600]), ("web-1", rows[600:])]:
        write_megatron(tmp_path / name, some)
    assert read_documents(tmp_path) == rows


def test_two_formats_are_refused_and_a_list_may_have_both(tmp_path):
    write_parquet(tmp_path / "sample", [[1]])
    for number in (2, 3):
        write_megatron(tmp_path / f"tokens-{number}", [[number]])
    ways = refused(tmp_path, r"two formats, sample.parquet and tokens-2.bin \(Megatron\)")
    assert [read_documents(it) for it in ways] == [[[1]], [[2], [3]], [[1], [2], [3]]]


@pytest.mark.parametrize(
    ("stray", "dtype"), [("where", "int64"), ("doc_idx", "uint16"), ("a.jsonl.idx", "uint16")]
)
def test_an_array_that_is_not_tokens_is_refused(tmp_path, stray, dtype):
    write_npy(tmp_path / "tokens", [[5, 6, 7, 8]], "uint16")
    write_npy(tmp_path / stray, [[1, 4]], dtype)
    right, as_they_are = refused(tmp_path, rf"{stray}\.npy .*no token ids")
    assert read_documents(right) == [[5, 6, 7, 8]]
    assert sorted(read_documents(as_they_are)) == [[1, 4], [5, 6, 7, 8]]


def test_one_series_may_have_ids_of_two_widths(tmp_path):
    write_npy(tmp_path / "part-0", [[5]], "uint16")
    write_npy(tmp_path / "part-1", [[70_000]], "uint32")
    assert read_documents(tmp_path) == [[5], [70_000]]


def test_megatrons_pair_of_another_key_is_not_tokens(tmp_path):
    write_megatron(tmp_path / "x_input_ids_document", [[5, 6]])
    write_megatron(tmp_path / "x_attention_mask_document", [[1, 1]])
    assert read_documents(refused(tmp_path, "attention_mask.* no token ids")[0]) == [[5, 6]]


def test_the_splits_of_a_saved_dataset_dict_may_have_any_names(tmp_path):
    datasets = needs.module("datasets")
    splits = {name: {"input_ids": [[number]]} for number, name in enumerate(["fit", "probe"])}
    splits = {name: datasets.Dataset.from_dict(it) for name, it in splits.items()}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    ways = refused(tmp_path, "has the splits fit, probe")
    assert [read_documents(it) for it in ways] == [[[0]], [[0], [1]]]


DATA_FILE = f"data/00000-0-{UUID}.parquet"
TABLES = {
    "Delta": ("day=1/a.parquet", "_delta_log/00000000000000000000.json"),
    "Iceberg": (DATA_FILE, f"metadata/00001-{UUID}.metadata.json"),
    "Hudi": ("day=1/a.parquet", ".hoodie/hoodie.properties"),
    "Paimon": ("bucket-0/a.parquet", "snapshot/snapshot-1"),
    "Spark stream": ("day=1/a.parquet", "_spark_metadata/0"),
    "Hive": ("base_0000005/bucket_0", "delete_delta_0000006_0000006_0000/bucket_0"),
}
# Parts of a table, and tables whose log lies elsewhere.
TOLD_BY_NAME = {
    "Hudi": ["2024/a.parquet", "2024/.hoodie_partition_metadata"],
    "Paimon": [f"day=1/bucket-0/data-{UUID}-0.parquet"],
    "DuckLake": [f"ducklake-{UUID}.parquet"],
    "Hive.* table,": ["delta_0000001_0000004_v0000042/000000_0"],
    "Hive": ["base_0000001/000000_0", "base_0000002/000000_0"],
}


@pytest.mark.parametrize("kind", TOLD_BY_NAME)
def test_a_table_is_told_without_its_log(tmp_path, kind):
    make(tmp_path, TOLD_BY_NAME[kind])
    for source in tmp_path, (tmp_path / TOLD_BY_NAME[kind][0]).parent:
        refused(source, kind)


@pytest.mark.parametrize(
    ("start", "end"), [("_temporary/0/a.parquet", "_SUCCESS"), ("_started_42", "_committed_42")]
)
def test_a_spark_job_is_refused_until_it_has_committed(tmp_path, start, end):
    held = make(tmp_path, ["out/part-0.parquet", f"out/{start}", "web/a.parquet"])
    for source in tmp_path, tmp_path / "out/*.parquet":
        refused(source, f"/out: has .* and no {end}")
    assert read_documents(tmp_path / "w*") == [held["web/a.parquet"]]
    (tmp_path / "out" / end).touch()
    assert read_documents(tmp_path / "out") == [held["out/part-0.parquet"]]


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_with_a_log_is_read_only_as_a_list_of_files(tmp_path, kind):
    data, log = (tmp_path / "t" / it for it in TABLES[kind])
    write(data, [[1]])
    log.parent.mkdir()
    log.write_text("{}")
    sources = [tmp_path, tmp_path / "t", tmp_path / "t/**/*"]
    for source in sources + [data.parent] * (kind in ("Delta", "Iceberg", "Hudi", "Spark stream")):
        refused(source, f"/t: is .*{kind}")
    assert read_documents([data]) == [[1]]
    write(tmp_path / "web/a.parquet", [[2]])
    assert read_documents(tmp_path / "w*") == [[2]]


ORDINARY = {
    "from 0": of(4, range(4)),
    "from 1": of(4, range(1, 5)),
    "up to the total": of(4, range(5)),
    "configs": of(3, range(3), "en/{}-of-{}.parquet") + of(2, range(2), "de/{}-of-{}.parquet"),
    "languages last": of(2, range(2), "{}-of-{}.en.pq") + of(1, [0], "{}-of-{}.de.pq"),
    "dealt among folders": of(4, [0, 1], "a/{}-of-{}.pq") + of(4, [2, 3], "b/{}-of-{}.pq"),
    "hashes": of(2, [0, 1], "t-{0}-of-{1}-{0}a1b2c3d4e5f6a7b.parquet"),
    "hive": plain([0, 1, 3], "day=1/part.{}.parquet") + plain([0, 1, 3], "day={}/part-0.parquet"),
    "spark": plain([0, 1, 3], f"part-{{:05}}-{UUID}-c000.snappy.parquet"),
    "spark's appends": [f"part-00000-{it}-c000.parquet" for it in (UUID, UUID.replace("f", "e"))],
    "copied out of Iceberg": [DATA_FILE],
    "duckdb": plain([0, 1, 3], "data_{}.parquet"),
    "days": plain([1, 2, 3, 5], "2024-01-{:02}.pq"),
    "years": plain([2019, 2020, 2022], "{}.pq"),
    "ids": plain([1, 7, 42, 1000], "book{}.pq"),
    "a later range": plain([10, 11, 13]),
    "numbered in brackets": plain([1, 2, 3], "scan ({}).pq"),
    "words": ["copy.pq", "old.pq", "photocopy.pq", "photo.pq", "10-of-3.pq"],
    "one name in two folders": ["a/x.parquet", "b/x.parquet"],
    "one held-out split": of(2, range(2), "test-{}-of-{}.pq"),
    "topics": ["dev/a.pq", "test-prep/a.pq", "latest.pq", "web.pq"],
    "words that end so": ["la.pq", "latest.pq", "medi.pq", "medieval.pq", "train.pq", "values.pq"],
    "mailing lists": ["python.pq", "python-dev.pq"],
    "topics in camel case": ["DevOps/train.pq", "UnitTest/train.pq", "Web/train.pq"],
    "topics in training": ["train/unit-test.pq", "train/web.pq"],
}


@pytest.fixture
def advice(capsys):
    def of_inspect(source):
        assert main(["inspect", str(source), "--json", "--seq-len=2"]) == 0
        lines = json.loads(capsys.readouterr().out)["advice"]
        return [it for it in lines if it.startswith(f"{source}: ")]

    return of_inspect


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_layout_is_read_whole_with_no_word(tmp_path, advice, case):
    held = make(tmp_path, ORDINARY[case])
    assert read_documents(tmp_path) == list(held.values())
    assert advice(tmp_path) == []


@pytest.mark.parametrize(
    ("names", "doubt"),
    [
        (plain([0, 1, 3]), "skip shard-00002.parquet"),
        (plain([*range(1, 7), *range(8, 12)], "c_{}.pq"), "skip c_7.pq"),
        (plain([0, 2, 3], "000_{:05}.parquet"), "skip 000_00001"),
        (["en/x.parquet", "en (1)/x.parquet"], "is named as a copy of en/x.parquet"),
    ],
)
def test_a_guess_from_names_is_said_only_by_inspect(tmp_path, advice, names, doubt):
    held = make(tmp_path, names)
    assert read_documents(tmp_path) == list(held.values())
    [line] = advice(tmp_path)
    assert doubt in line


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("train-0000[0-2]-of-*", of(8, range(3))),
        ("train-0000[1-3]-of-*", of(4, [1, 2, 3])),
        ("**/*0-of-*.parquet", of(30, [0, 10, 20])),
        ("train-00001-of-00008.parquet", of(8, [1])),
        ("shard_1_of_3", ["shard_1_of_3/a.pq"]),
    ],
)
def test_what_a_glob_leaves_out_is_not_missing(tmp_path, glob, names):
    held = make(tmp_path, names)
    assert read_documents(tmp_path / glob) == list(held.values())


@pytest.mark.parametrize("glob", ["*.parquet", "train-*", "train-0000[0-2]-of-*"])
def test_what_a_glob_would_have_found_is_missing(tmp_path, glob):
    make(tmp_path, of(8, [0, 2]))
    refused(tmp_path / glob, "lacks train-00001-of-00008")


def test_every_reader_refuses_with_a_cold_cache_and_a_warm_one(tmp_path):
    make(tmp_path, of(4, [0, 1, 3]))
    for open_it in 2 * [Documents, lambda it: TableLoader(it, ["input_ids"], 1)]:
        with pytest.raises(DataError, match="lacks train-00002-of-00004"):
            open_it(tmp_path)
    done = command("verify", tmp_path)
    assert (done.returncode, "lacks train-00002-of-00004" in done.stdout) == (1, True)


def test_a_stored_run_goes_on_by_its_index_or_by_the_last_way_on(tmp_path):
    for number in range(3):
        write(
            tmp_path / f"data/{number}.pq", documents(random_lengths(30, seed=number), 30 * number)
        )
    with Loader(Source(tmp_path / "data", holdout=0.1), 8, 2) as first:
        take(first, 5)
        state, expected = first.checkpoint(), take(first, 20)
    for number, name in enumerate(["test-0-of-2.pq", "train-0-of-3.pq", "train-2-of-3.pq"]):
        os.rename(tmp_path / f"data/{number}.pq", tmp_path / "data" / name)
    source = Source(refused(tmp_path / "data", "several splits")[-1], holdout=0.1)
    with Loader(source, 8, 2) as again:
        again.resume(state)
        assert take(again, 20) == expected
        again.save_index(tmp_path / "run.index")
    with Loader(Source(tmp_path / "run.index", holdout=0.1), 8, 2) as again:
        again.resume(state)
        assert take(again, 20) == expected
