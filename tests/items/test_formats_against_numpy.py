"""Every format, on every kind of stored data, against the same in NumPy."""

import itertools
import random

import numpy as np
import numpy_oracle as oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import making
import needs
import tokenlane

torch = needs.module("torch")
needs.module("tokenlane.torch")

X, EOS, PAD, EOD = -100, 41, 42, 7
INCLUDABLE = [
    "attention_mask", "cu_seqlens", "cu_seqlens_unpadded", "lengths", "max_seqlen", "position_ids",
    "seq_idx", "sequence_ids", "sources",
]  # fmt: skip


def columns_of(kind, ids, rng):
    prompt = rng.randrange(len(ids) - 1)
    mask = [it > prompt for it in range(len(ids))]
    labels = [it if is_target else X for it, is_target in zip(ids, mask, strict=True)]
    split = rng.randrange(1, len(ids))
    return {
        "text": {},
        "labels": {"labels": labels},
        "masks": {"loss_mask": mask, "completion_mask": [int(it != 3) for it in ids]},
        "shifted": {"labels": [*labels[1:], X], "loss_mask": [*mask[1:], False]},
        "other id": {"labels": [PAD if it == X else it for it in labels]},
        "nemo": {"loss_mask": [*mask[1:], False], "seq_start_id": [0, split]},
        "numbered": {"attention_mask": [1] * split + [rng.choice([0, 2])] * (len(ids) - split)},
    }[kind] | {"input_ids": ids, "kind": [it % 3 for it in ids]}


KINDS = ["text", "labels", "masks", "shifted", "other id", "nemo", "numbered"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("kinds"), random.Random(0)
    for kind in KINDS:
        documents = [rng.choices(range(1, 40), k=rng.randint(2, 23)) for _ in range(40)]
        documents += [[5] * 23] * 30 * (kind == "text")
        rows = [columns_of(kind, it, rng) for it in documents]
        making.write(folder / f"{kind}.parquet", {key: [it[key] for it in rows] for key in rows[0]})
    return folder


@st.composite
def jobs(draw):
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=2, unique=True))
    is_packed, maybe = bool({"nemo", "numbered"} & {*kinds}), lambda *it: draw(st.sampled_from(it))
    job = {
        "format": (format := maybe("plain", "transformers", "shifted", "megatron")),
        "packing": (packing := maybe("concat", "best_fit", "rows")),
        "seq_len": maybe(24, 48, 72),
        "batch_size": maybe(1, 3, 5),
        "micro_batch_size": maybe(None, None, 1, 2),
        "repeat": maybe(True, False),
        "pad": maybe(0, 5),
        "dtype": maybe("int32", "int64"),
        "mask_repeats": maybe(False, False, True),
        "flatten": format != "megatron" and maybe(False, True),
        "cross_documents": format == "plain" or maybe(True, False),
        "eos": None if is_packed else maybe(None, EOS),
        "include": draw(st.lists(st.sampled_from(INCLUDABLE[format == "transformers" :]))),
    }
    if packing != "concat" and not is_packed and maybe(False, True):
        job["piece_multiple"] = maybe(2, 8)
    else:
        job["eod"] = maybe(None, EOD)
    if packing == "concat" and format != "transformers":
        job["lookahead"] = maybe(None, True, False)
    named = {"labels": ["labels"], "masks": ["loss_mask"], "shifted": ["labels", "loss_mask"]}
    nameable = ["kind", *named.get(kinds[0], []) * (len(kinds) == 1)]
    job["extra_columns"] = draw(st.lists(st.sampled_from(nameable), unique=True)) or None
    return kinds, job


def assert_same(ours, theirs):
    if isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)
    else:
        assert ours == theirs


@settings(max_examples=300)
@given(jobs())
def test_items_and_batches_are_those_of_numpy(files, job):
    kinds, settings = job
    sources = {it: files / f"{it}.parquet" for it in kinds}
    with tokenlane.torch.Dataset(sources, **settings) as data:
        if len(data) > 12 and not settings["repeat"]:
            data.seek(data._run.end_step - 3)
        items = itertools.groupby(data.stream(), lambda it: it.step)
        for step, ours in itertools.islice(items, 3):
            expected, targets = oracle.items_at(data._run, step)
            for item, (arrays, real_rows) in zip(ours, expected, strict=True):
                assert item.keys() == arrays.keys()
                assert (item.real_rows, item.step_targets) == (real_rows, targets)
                for key, it in arrays.items():
                    assert_same(item[key], it)

            batch, theirs = data.batch_at(step), oracle.Batch(data._run, step)
            for name in ("tokens", "mask", "labels", "cu_seqlens"):
                assert_same(getattr(batch, name), getattr(theirs, name))
            assert batch.extra.keys() == theirs.extra.keys()
            for name, it in theirs.extra.items():
                assert_same(batch.extra[name], it)


@pytest.mark.parametrize(
    "more", [{"format": "shifted", "eod": 3001}, {"packing": "best_fit", "piece_multiple": 4}]
)
def test_a_micro_batchs_pieces_are_in_step_with_its_tokens(tmp_path, more):
    making.write(tmp_path / "a.parquet", making.documents(making.random_lengths(50, 20)))
    include = ["pieces", "cu_seqlens", "attention_mask"]
    data = tokenlane.torch.Dataset(tmp_path, 16, 5, micro_batch_size=2, include=include, **more)
    for item in data:
        pieces, starts = item["pieces"], item["cu_seqlens"][:-1]
        assert pieces.cu_seqlens.tolist() == item["cu_seqlens"].tolist()
        is_real = item["attention_mask"].flatten()[starts].numpy()
        assert (pieces.is_padding != is_real).all()
        firsts = item["input_ids"].flatten()[starts].numpy()
        assert (firsts == 1000 * pieces.row + pieces.start)[is_real].all()
