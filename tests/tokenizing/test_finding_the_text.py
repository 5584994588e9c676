"""The text is found where it is, and is never changed or passed over without a word."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from text_kit import index_of, jsonl, numbered_texts, table_of, texts_of

from tokenlane import ConfigError, DataError
from tokenlane.cli import main

pytestmark = pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")


def saved(name, records):
    if name.endswith(".parquet"):
        sink = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(records), sink, row_group_size=2)
        return sink.getvalue()
    if name.endswith(".json"):
        return json.dumps(records)
    return "".join(json.dumps(record) + "\n" for record in records)


NESTING = ["a.jsonl", "a.json", "a.parquet"]


@pytest.mark.parametrize("name", NESTING)
def test_dots_name_a_nested_field(desk, name):
    documents = [{"body": {"Text": "a"}, "n": 1}, None, {"body": {"Text": None}, "n": 3}]
    documents += [{"body": {"Text": "b"}, "n": 4}]
    source = desk.write(name, saved(name, [{"doc": it} for it in documents]))
    with pytest.raises(DataError, match=r"no column 'text' among \['doc', 'doc.body', 'doc.n'"):
        desk.read(source)
    assert desk.read(source, text_column="doc.body.text", keep=["doc.n"]) == ["a", "b"]
    assert table_of(desk.out)["doc.n"].to_pylist() == [1, 4]
    assert index_of(desk.out)["skipped"] == {"empty": 2, "bad": 0}


@pytest.mark.parametrize("name", NESTING)
def test_a_column_with_a_dot_in_its_name_wins_over_a_field(desk, name):
    source = desk.write(name, saved(name, [{"doc": {"text": "inner"}, "doc.text": "outer"}]))
    assert desk.read(source, text_column="doc.text") == ["outer"]


@pytest.mark.parametrize(
    "content",
    [
        "Corpus, third version\nid;text\n1;a\n2;b\n",
        "My corpus\nid,text\n1,a\n2,b\n",
        "Report;;\nMade on;Monday;\n;;\nid;text;url\n1;a;u\n2;b;v\n",
        '# made by a script\n\n"A title, quoted"\n\ntext\na\nb\n',
        "Corpus, third version\nExported,2024-01-02\n\nid,text\n1,a\n2,b\n",
    ],
)
def test_a_title_above_the_header_is_passed_over(desk, content):
    assert desk.read(desk.write("a.csv", content)) == ["a", "b"]


def test_rows_above_the_word_text_in_a_lone_column_are_no_title(desk):
    with pytest.raises(DataError, match=r"no column 'text' among \['word'\].*a blank line"):
        desk.read(source := desk.write("a.csv", "word\nthe\ntext\nand\n"))
    assert desk.read(source, text_column="word") == ["the", "text", "and"]


def test_lenient_takes_them_for_one(desk):
    assert desk.read(desk.write("a.csv", "A title\ntext\na\n"), lenient=True) == ["a"]


def test_the_default_json_of_pandas_is_named(desk):
    with pytest.raises(DataError, match='orient="records"'):
        desk.read(desk.write("a.json", '{"text":{"0":"a","1":"b"}}'))


@pytest.mark.parametrize("inside", [";", "|", "\t"])
def test_a_lone_column_is_not_cut_at_what_every_row_holds(desk, inside):
    texts = [f"{number}{inside}a" for number in range(30)]
    assert desk.read(desk.write("a.csv", "\n".join(["text", *texts]))) == texts


SPEECH = ["plain", '"A speech begins', "and goes on", 'and ends here."', '"Quoted whole"', "last"]


def unquoted(texts, separator="\t"):
    return "".join(f"{n}{separator}{text}\n" for n, text in [("id", "text"), *enumerate(texts)])


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", "|")])
@pytest.mark.parametrize("texts", [SPEECH, ["plain", '"Quoted whole"']])
def test_quotes_with_two_meanings_are_refused(desk, name, separator, texts):
    source = desk.write(name, unquoted(texts, separator))
    with pytest.raises(DataError, match=f"{name} has quotes in line 3.*--csv-quotes keep"):
        desk.tokenize(source, skip_bad=True, lenient=True)


@pytest.mark.parametrize("first", ['say "so"', "two\nlines", "a\tb"])
def test_a_tsv_from_a_csv_writer_needs_no_setting(desk, first):
    texts = ["plain", first, "a\n2\tb"]
    csv.writer(written := io.StringIO(), delimiter="\t").writerows(
        [("id", "text"), *enumerate(texts)]
    )
    assert desk.read(desk.write("a.tsv", written.getvalue())) == texts


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", "|")])
def test_quotes_can_be_parsed_or_kept(desk, name, separator):
    source = desk.write(name, unquoted(SPEECH, separator))
    assert desk.tokenize(source, desk.folder / "parsed", csv_quotes="parse").documents == 4
    assert desk.read(source, csv_quotes="keep") == SPEECH


def test_an_open_quote_names_the_switch(desk):
    with pytest.raises(DataError, match=r"line 3: a quote is not closed.*--csv-quotes keep"):
        desk.read(desk.write("a.tsv", unquoted(SPEECH[:3])))


@pytest.mark.parametrize(
    "content", [unquoted(['say "so"']), '"id"\t"text"\n1\t"say ""so"""\n', 'text\n"say ""so"""\n']
)
def test_quotes_that_are_in_no_doubt_need_no_setting(desk, content):
    assert desk.read(desk.write("a.csv", content)) == ['say "so"']


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("a.txt", {"text_column": "text"}),
        ("a.txt", {"csv_quotes": "keep"}),
        ("a.jsonl", {"text_unit": "file"}),
        ("a.parquet", {"encoding": "cp1252"}),
    ],
)
def test_a_setting_that_no_input_heeds_is_refused(desk, name, setting):
    source = desk.write(name, saved(name, [{"text": "a"}]))
    with pytest.raises(ConfigError, match=f"--{next(iter(setting)).replace('_', '-')} has no"):
        desk.read(source, **setting)


def test_a_setting_that_one_input_heeds_is_taken(desk):
    sources = [desk.write("a.txt", "a"), desk.write("b.csv", "body\nb")]
    assert desk.read(sources, text_column="body", text_unit="file") == ["a", "b"]


def test_an_option_with_two_values_is_refused(desk, capsys):
    source = desk.write("a.csv", "title,body\na,b\n")
    command = desk.command(source, desk.out, "--text-column=body", "--quiet")[3:]
    with pytest.raises(SystemExit):
        main([*command, "--text-column", "title"])
    assert "--text-column takes one value, not both 'body' and 'title'" in capsys.readouterr().err
    assert main([*command, "--text-column", "body"]) == 0
    assert texts_of(desk.out) == ["b"]
    with pytest.raises(ConfigError, match="give one column's name"):
        desk.read(source, text_column=["title", "body"])


SIZED = ["é" * 50, "é" * 50 + "!", "last"]
WITH_A_LONG_TEXT = {
    **{name: (saved(name, [{"text": it} for it in SIZED]), {}) for name in NESTING},
    "a.csv": (unquoted(SIZED, ","), {}),
    "a.txt": ("\n".join(SIZED), {}),
    "paragraphs.txt": ("\n\n".join(SIZED), {"text_unit": "paragraph"}),
}


@pytest.mark.parametrize("name", WITH_A_LONG_TEXT)
def test_a_text_over_the_limit_is_a_bad_record(desk, name):
    content, settings = WITH_A_LONG_TEXT[name]
    source = desk.write(name, content)
    with pytest.raises(DataError, match=f"{name}, .*101 bytes, over the limit of 100;.*--max-doc"):
        desk.read(source, max_document_size=100, **settings)
    assert desk.read(source, max_document_size=100, skip_bad=True, **settings) == SIZED[::2]
    assert index_of(desk.out)["skipped"]["bad"] == 1


def test_the_limit_is_64_mb_and_a_run_goes_on_once_it_is_raised(desk):
    with pytest.raises(DataError, match="over the limit of 64,000,000"):
        desk.read(desk.write("a.txt.gz", gzip.compress(b"a" * 1_000_000) * 65))
    source = desk.write("a.jsonl", jsonl([*numbered_texts(1500), "a" * 2000]))
    with pytest.raises(DataError, match="line 1501"):
        desk.tokenize(source, max_document_size="1KB")
    summary = desk.tokenize(source)
    assert summary.documents == 1501 and summary.new_tokens < summary.tokens / 10


@pytest.mark.parametrize(
    ("name", "start", "filler", "settings"),
    [
        ("a.jsonl.gz", b'{"text": "', b"a", {}),
        ("a.json.gz", b'[{"text": "', b"a", {}),
        ("a.csv.gz", b'text\n"', b"a\n", {}),
        ("a.txt.gz", b"", b"a\n", {"text_unit": "paragraph"}),
        ("a.txt.gz", b"", b"a\n", {"text_unit": "file"}),
    ],
)
def test_an_endless_record_is_refused_before_it_is_all_read(
    desk, monkeypatch, name, start, filler, settings
):
    monkeypatch.setattr("tokenlane.pretokenize._settings._LEAST_RECORD_LIMIT", 1000)
    packed = gzip.compress(start) + gzip.compress((b"a" * 999 + filler) * 1000) * 20
    source = desk.write(name, packed + b"Damage, which is never reached.")
    with pytest.raises(DataError, match="has a record of more than 4,000 bytes"):
        desk.read(source, max_document_size=1000, skip_bad=True, **settings)


@pytest.mark.parametrize("end", ["\r", "\n\n"])
@pytest.mark.parametrize("unit", ["line", "paragraph"])
def test_many_short_records_are_not_taken_for_a_long_one(desk, monkeypatch, unit, end):
    monkeypatch.setattr("tokenlane.pretokenize._settings._LEAST_RECORD_LIMIT", 1000)
    source = desk.write("a.txt", ("a" + end + " " * 900 + end) * 4000)
    assert desk.read(source, max_document_size=1, text_unit=unit) == ["a"] * 4000
