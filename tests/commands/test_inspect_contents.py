"""What `tokenlane inspect` says of lengths, padding and targets."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_kit import as_json, refusal

import making
import needs
from formats.format_kit import write_megatron
from making import documents, write


@pytest.fixture
def inspect(run):
    """Gives the first source's facts, and the report for people."""

    def call(*arguments):
        (facts,) = as_json(run("inspect", *arguments, "--json"))["sources"].values()
        return facts, re.sub(" +", " ", run("inspect", *arguments)[1])

    return call


@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
def test_a_small_source_is_measured_exactly(inspect, small, packing):
    facts, text = inspect(small.folder, "--seq-len=40", "--eos=7", f"--packing={packing}")
    lengths = np.array([len(it) + 1 for it in small.documents])
    wanted = np.percentile(lengths, [0, 10, 50, 90, 99, 100], method="inverted_cdf")
    assert list(facts["lengths"].values()) == wanted.tolist()
    assert f"over 40 {(lengths > 40).sum()} documents" in text
    assert (facts["targets"], "sample" in text.replace(str(small.folder), "")) == (None, False)

    settings = {"packing": packing, "truncate": packing == "rows", "repeat": False}
    with making.quiet_loader(small.folder, seq_len=40, batch_size=1, eos=7, **settings) as loader:
        padding = 1 - np.mean([it.lengths for it in loader]) / 40
    assert facts["padding"][packing] == (0 if packing == "concat" else pytest.approx(padding))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_labels_and_masks_decide_the_targets(inspect, tmp_path, suffix):
    rows = pa.table(
        {
            "input_ids": [[1, 2, 3, 4, 0], [], [5, 6, 7, 0, 0]] * 11,
            "labels": [[-100, 2, 3, 4, 0], [], [5, 6, 7, 0, 0]] * 11,
            "attention_mask": [[1, 1, 1, 1, 0], [], [1, 1, 1, 0, 0]] * 11,
            "assistant_masks": [[True] * 5, [], [False, False, True, True, True]] * 11,
            "loss_mask": [1, 0, 1] * 11,  # No list, so it says nothing of tokens.
        }
    )
    if suffix == "parquet":
        making.write(tmp_path / "t.parquet", rows.to_pydict())
    else:
        with pa.ipc.new_stream(tmp_path / "t.arrow", rows.schema) as writer:
            writer.write_table(rows)
    _, text = inspect(tmp_path)
    assert "targets 40.0% of the tokens, by labels and assistant_masks and attention_mask" in text
    assert "stored padding 30.0% of the tokens" in text


def test_labels_of_another_length_are_named(inspect, run, tmp_path):
    making.write(tmp_path / "t.parquet", {"input_ids": [[1, 2, 3]], "labels": [[4]]})
    assert re.search(r't.parquet.*"labels".*stored_targets=False', run("inspect", tmp_path)[2])
    _, text = inspect(tmp_path, "--no-stored-targets")
    assert re.search(r'targets unknown\. .*t.parquet.*"labels"', text)


def test_a_damaged_page_is_named_beside_the_layout(inspect, run, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"input_ids": [[1, 2], [3]]}), path, write_page_checksum=True)
    chunk, stored = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    stored[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(stored)
    facts, text = inspect(path)
    assert (facts["tokens"], "checksum" in facts["error"]) == (3, True)
    assert f"lengths unknown. {path}" in text
    assert "checksum" in refusal(run("inspect", path, "--plot", tmp_path / "lengths.png"))


def test_a_real_chat_file_has_few_targets(inspect):
    path = needs.corpus() / "public/fms-hf-tuning/chat_dataset_tokenized_sequence.parquet"
    labels = pq.read_table(path)["labels"].combine_chunks().flatten()
    assert 0 < inspect(path)[0]["targets"]["share"] == np.mean(labels.to_numpy() != -100)


def test_a_large_source_is_sampled_evenly_and_says_so(inspect, tmp_path, monkeypatch):
    """Lengths and targets grow through the storage, and row groups differ in size."""
    for name, limit in [("SCANNED", 100_000), ("DECODED", 9000)]:
        monkeypatch.setattr(f"tokenlane.cli.inspect._MOST_TOKENS_{name}", limit)
    for file in range(20):
        lengths = [1 + row // 20 for row in range(file * 100, file * 100 + 100)]
        columns = {
            "input_ids": [[1] * it for it in lengths],
            "loss_mask": [[it > 50] * it for it in lengths],
        }
        making.write(tmp_path / f"{file:02}.parquet", columns, row_group_size=2 + file)
    facts, text = inspect(tmp_path, "--seq-len=75")
    assert facts["documents_read"] < 1000
    assert [facts["lengths"][it] for it in ("p10", "p50", "p90")] == pytest.approx(
        [10, 50, 90], abs=3
    )
    assert facts["documents_over_seq_len"] == pytest.approx(500, abs=40)
    assert facts["targets"]["share"] == pytest.approx(0.75, abs=0.1)
    assert (text.count("an even sample of"), "over 75 about" in text) == (2, True)


def test_each_source_is_read_with_its_own_settings(run, tmp_path):
    np.array([1, 2, 9, 3, 9, 4, 5, 6, 7, 9], "uint16").tofile(tmp_path / "flat.bin")
    rows = {"a": [[1], [2]], "b": [[1, 2, 3], [4, 5]], "labels": [[-100, -100, 3], [4, 5]]}
    making.write(tmp_path / "t.parquet", rows)
    sources = {
        "flat": {"path": "flat.bin", "dtype": "uint16", "ends_with": 9, "eos": False, "weight": 1},
        "chat": {"path": "t.parquet", "column": "b", "weight": 2},
    }
    recipe = {"source": sources, "seq_len": 4, "eos": 0, "packing": "best_fit"}
    (tmp_path / "run.json").write_text(json.dumps(recipe))
    found = as_json(run("inspect", "--recipe", tmp_path / "run.json", "--json"))["sources"]
    flat, chat = found["flat"], found["chat"]
    assert (flat["lengths"]["min"], flat["lengths"]["max"], flat["targets"]) == (2, 5, None)
    assert (flat["documents_over_seq_len"], chat["documents_over_seq_len"]) == (1, 0)
    assert (chat["lengths"]["min"], chat["lengths"]["max"]) == (3, 4)
    assert chat["padding"] == {"best_fit": 1 / 8, "rows": 1 / 8}
    assert (chat["targets"]["share"], chat["targets"]["is_sample"]) == (3 / 5, False)


def test_the_lengths_are_drawn(run, small, tmp_path):
    needs.module("matplotlib")
    one = making.write(tmp_path / "t.parquet", [[1]])
    command = ["inspect", f"--source=$a_{{$={small.folder}", f"--source=_b={one}", "--plot"]
    assert run(*command, tmp_path / "lengths.svg")[0] == 0
    drawn = (tmp_path / "lengths.svg").read_text()
    assert all(it in drawn for it in ("$a_{$", "_b", "seq_len 2,048", "tokens in a document"))
    assert "--plot is" in refusal(run(*command, tmp_path / "lengths.doc"))


def test_it_says_which_files_have_checksums(run, tmp_path):
    def found(*paths):
        (facts,) = as_json(run("inspect", *paths, "--json"))["sources"].values()
        return facts["files_without_checksums"], run("inspect", *paths)[1]

    rows = [[]] * 3 + documents([5] * 9)
    sure = write(tmp_path / "a.parquet", rows, write_page_checksum=True, row_group_size=3)
    plain = write(tmp_path / "b.parquet", rows)
    flat = write_megatron(tmp_path / "c", rows)
    for paths, without, words in [
        ([sure], 0, "in every file"),
        ([plain], 1, "none, so damage"),
        ([sure, plain, flat], 2, "none in 2 of the files"),
    ]:
        count, text = found(*paths)
        assert (count, words in text) == (without, True)
