"""A batch as text, and which of its tokens are targets."""

import io
import sys
from html.parser import HTMLParser

import pytest

import making
import needs
from tokenlane import ConfigError
from tokenlane._config.targets import TARGET_COLUMNS
from tokenlane._show import Shown

tokenizers = needs.module("tokenizers")

HOSTILE = "\x1b]0;x\x07\x9b2J\r\u202e<script>&amp;\"'$é$\n"
WORDS = ["<e>", "▁Say", "▁hi", "▁there", "!", "▁", HOSTILE]


@pytest.fixture
def tokenizer():
    made = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: it for it, word in enumerate(WORDS)}, "<e>")
    )
    made.decoder = tokenizers.decoders.Metaspace()
    made.add_special_tokens(["<e>"])
    return made


def batch_of(source, seq_len=8, **settings):
    settings = {"batch_size": 2, "packing": "best_fit", "shuffle": False, **settings}
    with making.quiet_loader(source, seq_len=seq_len, repeat=False, **settings) as loader:
        return next(iter(loader))


@pytest.fixture
def chat(tmp_path):
    rows = {"input_ids": [[1, 2, 2, 3, 0], [5, 4]], "labels": [[-100, -100, 2, 3, 0], [-100, 4]]}
    return batch_of(making.write(tmp_path / "t.parquet", rows), extra_columns=["labels"])


@pytest.mark.parametrize("kind", ["tokenizers", "transformers", "file", "folder"])
def test_pieces_targets_and_padding_are_marked(chat, tokenizer, kind, tmp_path, capsys):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    if kind == "transformers":
        tokenizer = needs.module(kind).PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    chat.show({"file": str(tmp_path / "tokenizer.json"), "folder": tmp_path}.get(kind, tokenizer))
    assert capsys.readouterr().out.splitlines() == [
        "row 0: sequence 0",
        "  + 0:2  context  'Say hi'",
        "  | 2:5  target   ' hi there<e>'",
        "  + 5:6  context  ''",
        "  | 6:7  target   '!'",
        "  + 7:8  padding  (1 of padding)",
        "row 1: filler",
        "  + 0:8  padding  (8 of padding)",
    ]


def test_stored_padding_and_ids_that_the_tokenizer_lacks_show(tmp_path, tokenizer, capsys):
    rows = {"input_ids": [[4], [0, 1, 99, 98, 2]], "attention_mask": [[1], [0, 1, 1, 1, 1]]}
    path = making.write(tmp_path / "t.parquet", rows)
    batch = batch_of(path, 5, packing="rows", extra_columns=["attention_mask"], pad=-1)
    batch.show(tokenizer, rows=[-1])
    assert capsys.readouterr().out.splitlines() == [
        "row 1: sequence 1",
        "  + 0:1  padding  (1 of padding)",
        "  | 1:2  target   'Say'",
        "  | 2:4  target   (ids that the tokenizer lacks: 99, 98)",
        "  | 4:5  target   ' hi'",
    ]


@pytest.fixture
def hostile(tmp_path):
    path = making.write(tmp_path / "t.parquet", [[6]])
    return batch_of({HOSTILE: path, "other": making.write(tmp_path / "u.parquet", [[6]])}, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_nothing_in_the_data_acts_in_a_terminal(hostile, tokenizer, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    hostile.show(tokenizer)
    lines = sys.stdout.buffer.getvalue().decode().removesuffix("\n").split("\n")
    assert [it.isprintable() for it in lines] == [True] * 4
    assert lines[1] == f"  + 0:1  text     {(ascii if encoding == 'ascii' else repr)(HOSTILE)}"


def test_a_notebook_gets_text_as_text(hostile, chat, tokenizer):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Shown(hostile, tokenizer, None)._repr_html_())
    assert {tag for tag, _ in tags} == {"pre", "b", "span"}
    assert texts[1] == "\\x1b]0;x\\x07\\x9b2J\\r\\u202e<script>&amp;\"'$é$\n"
    tags.clear()
    parser.feed(Shown(chat, tokenizer, [0])._repr_html_())
    marked = [it["title"] for _, it in tags if "background" in it.get("style", "")]
    assert marked == ["target 2:5", "target 6:7"]


def test_what_is_no_tokenizer_is_refused(chat, tmp_path):
    for wrong in (None, b"gpt2", tmp_path / "missing.json"):
        with pytest.raises(ConfigError, match="tokenizer"):
            chat.show(wrong)


def test_each_column_takes_targets_away(tmp_path):
    rows = {name: [[int(it != k) for it in range(6)]] for k, name in enumerate(TARGET_COLUMNS)}
    rows |= {"input_ids": [[1] * 6], "labels": [[-100, 0, 0, 0, 0, 0]], "other": [[0] * 6]}
    path = making.write(tmp_path / "t.parquet", rows)
    assert batch_of(path, stored_targets=False).labels is None
    for k, name in enumerate(TARGET_COLUMNS):
        found = batch_of(path, extra_columns={name: 1}, stored_targets=False).labels != -100
        assert found.tolist() == [[it != k and it < 6 for it in range(8)], [False] * 8]
    assert (batch_of(path, extra_columns=TARGET_COLUMNS).labels != -100).sum() == 1
