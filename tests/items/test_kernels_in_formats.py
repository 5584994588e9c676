"""A kernel's labels in each format, and beside the files' own."""

import subprocess

import pytest

import making
import needs
import tokenlane
from tokenlane.kernel import get_include

torch = needs.module("torch")
needs.module("tokenlane.torch")

X = -100
SOURCE = """#include <tokenlane_kernel.h>
#define EACH for (int64_t i = 0; i < it->length; ++i)
TOKENLANE_KERNEL(hide_first)(const tokenlane_sequence* it) {
  it->labels[0] = it->tokens[0];
  it->tokens[0] = 99;
  return 0;
}
TOKENLANE_KERNEL(label_all_but_3)(const tokenlane_sequence* it) {
  EACH if (it->tokens[i] != 3) it->labels[i] = it->tokens[i];
  return 0;
}
TOKENLANE_KERNEL(shift_all_but_3)(const tokenlane_sequence* it) {
  EACH if (i > 0 && it->tokens[i] != 3) it->labels[i - 1] = it->tokens[i];
  return 0;
}
TOKENLANE_KERNEL(drop_3)(const tokenlane_sequence* it) {
  EACH if (it->labels[i] == 3) it->labels[i] = -100;
  return 0;
}"""
TEXT = [[1, 2, 3, 4, 5, 6]]
CHATS = {"input_ids": [[1, 2, 3, 4], [5, 6]], "completion_mask": [[0, 0, 1, 1], [0, 1]]}
CAUSAL = [("label_all_but_3", None), ("drop_3", True)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    (folder / "some.c").write_text(SOURCE)
    flags = ["-shared", "-fPIC", "-I", get_include()]
    subprocess.run([needs.program("cc"), *flags, "some.c", "-o", "some.so"], cwd=folder, check=True)
    return folder / "some.so"


@pytest.fixture
def item_of(tmp_path, library):
    def first(table, name, causal, seq_len=4, **settings):
        making.write(tmp_path / "a.parquet", table)
        kernel = tokenlane.Kernel(library, name, causal=causal)
        data = tokenlane.torch.Dataset(
            tmp_path,
            seq_len,
            8 // seq_len,
            shuffle=False,
            repeat=False,
            transform=kernel,
            **settings,
        )
        return {k: v.tolist() if torch.is_tensor(v) else v for k, v in next(iter(data)).items()}

    return first


@pytest.mark.parametrize(
    ("format", "causal"), [("plain", None), ("transformers", None), ("shifted", False)]
)
def test_labels_for_their_own_places_are_used_as_they_are(item_of, format, causal):
    item = item_of(TEXT, "hide_first", causal, format=format)
    assert item["input_ids"] == [[99, 2, 3, 4], [99, 6, 0, 0]]
    assert item["labels"] == [[1, X, X, X], [5, X, X, X]]
    with pytest.raises(tokenlane.ConfigError, match="extra_columns has 'labels'"):
        item_of(TEXT, "hide_first", causal, format=format, extra_columns=["labels"])


@pytest.mark.parametrize(("name", "causal"), [*CAUSAL, ("shift_all_but_3", None)])
def test_causal_labels_are_shifted_once_and_look_ahead(item_of, name, causal):
    assert item_of(TEXT, name, causal, format="shifted")["labels"] == [[2, X, 4, 5], [6, X, X, X]]
    item = item_of(TEXT, name, causal, format="megatron")
    assert item["labels"] == [[2, 0, 4, 5], [6, 0, 0, 0]]
    assert item["loss_mask"] == [[1, 0, 1, 1], [1, 0, 0, 0]]


@pytest.mark.parametrize(("name", "causal"), CAUSAL)
def test_a_prompt_stays_out_of_the_loss(item_of, name, causal):
    for format in ("plain", "transformers"):
        item = item_of(CHATS, name, causal, seq_len=8, format=format)
        assert item["labels"] == [[X, X, X, 4, X, 6, X, X]]
        assert item["position_ids"] == [[0, 1, 2, 3, 0, 1, 0, 1]]
    item = item_of(CHATS, name, causal, seq_len=8, format="shifted")
    assert item["labels"] == [[X, X, 4, X, 6, X, X, X]]
    item = item_of(CHATS, name, causal, seq_len=8, format="shifted", stored_targets=False)
    assert item["labels"] == [[2, X, 4, 5, 6, X, X, X]]


def test_labels_of_two_meanings_are_refused_where_it_matters(item_of):
    with pytest.raises(tokenlane.ConfigError, match=r"in sequence 0, .* causal=False"):
        item_of(TEXT, "hide_first", None, format="shifted")
    item = item_of(TEXT, "hide_first", True, format="shifted")
    assert (item["input_ids"][0], item["labels"][0]) == ([99, 2, 3, 4], [2, 3, 4, 5])


@pytest.mark.parametrize(("name", "causal"), CAUSAL)
@pytest.mark.parametrize("format", ["plain", "transformers"])
def test_no_document_predicts_the_next_ones_first_token(item_of, name, causal, format):
    item = item_of([[1, 2, 3, 4], [5, 6]], name, causal, seq_len=8, format=format)
    assert item["labels"] == [[X, 2, X, 4, X, 6, X, X]]
