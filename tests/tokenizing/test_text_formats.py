"""Each format, as people really save it, gives the clean file's documents or names the cause."""

import base64
import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import random
import re
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from text_kit import TEXTS, index_of, jsonl, numbered_texts, texts_of

import needs
from tokenlane import DataError


def as_csv(texts, header=("id", "text"), **dialect):
    file = io.StringIO()
    rows = [header, *enumerate(texts)]
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def as_lines(texts):
    return "".join(f"{text}\n" for text in texts)


def as_parquet(column, name="text", **options):
    sink = io.BytesIO()
    pq.write_table(pa.table({"id": range(len(column)), name: column}), sink, **options)
    return sink.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def zstd_long(data):
    """As `zstd --long=31` packs a stream whose size it does not know."""
    library = needs.module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    packer = library.ZstdCompressor(options={library.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


def zipped(files):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


def as_array(texts, **dumps):
    return json.dumps([{"id": float("nan"), "text": text} for text in texts], **dumps)


def in_two(compress, text):
    return compress(text.encode()[:30]) + compress(text.encode()[30:])


WRITERS = {
    "a.jsonl": lambda texts: jsonl(texts, ensure_ascii=False),
    "a.json": lambda texts: as_array(texts, indent=1, ensure_ascii=False),
    "a.csv": as_csv,
    "a.txt": as_lines,
}
SAVINGS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \t\n")).encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "joined files with marks": lambda text: re.sub(r"\n(?=\S)", "\n\ufeff", text).encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip members": lambda text: in_two(gzip.compress, text),
    "zstd frames": lambda text: in_two(zstd, text),
    "bz2": lambda text: bz2.compress(text.encode()),
    "lz4": lambda text: pa.compress(text.encode(), "lz4", asbytes=True),
    "zstd with a long window": lambda text: zstd_long(text.encode()),
    "padded xz streams": lambda text: in_two(lambda it: lzma.compress(it) + bytes(4), text),
    "zip from a Mac": lambda text: zipped({"in/": "", "in/a": text, "__MACOSX/in/._a": "x"}),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_the_same_documents_however_it_is_saved(desk, name, saving):
    assert desk.read(desk.write(name, SAVINGS[saving](WRITERS[name](TEXTS)))) == TEXTS


PACKERS = {
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "br": lambda data: pa.compress(data, "brotli", asbytes=True),
    "zip": lambda data: zipped({"a.jsonl": data}),
    "zst": zstd_long,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_packed_file_is_found_by_its_name_and_refused_if_cut_short(desk, suffix):
    texts = numbered_texts(200)
    packed = PACKERS[suffix](jsonl(texts).encode())
    folder = desk.write(f"in/a.jsonl.{suffix}", packed[:-20]).parent
    with pytest.raises(DataError, match=f"a.jsonl.{suffix} is damaged, cut short"):
        desk.read(folder, skip_bad=True)
    desk.write(f"in/a.jsonl.{suffix}", packed)
    assert desk.read(folder) == texts


EXTRAS = [1, "one", None, {"a": [1]}, [1, "x"], 1.5]
LAYOUTS = {
    "semicolons.csv": as_csv(TEXTS, delimiter=";"),
    "tabs.tsv": as_csv(TEXTS, delimiter="\t"),
    "pipes.CSV": as_csv(TEXTS, delimiter="|"),
    "excel.csv": "sep=;\n" + as_csv(TEXTS, delimiter=";", quoting=csv.QUOTE_ALL),
    "header-case.csv": as_csv(TEXTS, header=("ID", " Text ")),
    "trailing-separator.csv": as_csv(TEXTS).replace("\n", ",\n"),
    "spaced.csv": as_csv(TEXTS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "comma-in-a-name.csv": as_csv(TEXTS, header=("Nr., laufend", "text"), delimiter=";"),
    "semicolon-in-a-name.csv": as_csv(TEXTS, header=("one; or two; or more", "text")),
    "unnamed-index.csv": as_csv(TEXTS, header=("", "text"), delimiter="\t"),
    "key-case.jsonl": jsonl(TEXTS).replace('"text"', '"Text"'),
    "indented.ndjson": jsonl(TEXTS).replace("{", "  {"),
    "extras.json": "\n".join(
        json.dumps({"extra": extra, "text": text})
        for extra, text in zip(EXTRAS, TEXTS, strict=True)
    ),
    "one-line-array.json": as_array(TEXTS),
    "array.jsonl": as_array(TEXTS, indent="\t"),
    "joined-arrays.json": as_array(TEXTS[:2]) + "\n[]\n" + as_array(TEXTS[2:]),
    "indented-objects.json": jsonl(TEXTS, indent=2),
    "case.parquet": as_parquet(TEXTS, "TEXT"),
    "large.parquet": as_parquet(pa.array(TEXTS, pa.large_string()), row_group_size=4),
    "view.parquet": as_parquet(pa.array(TEXTS, pa.string_view())),
    "categories.parquet": as_parquet(pa.array(TEXTS).dictionary_encode(), row_group_size=1),
    "pandas.parquet.snappy": as_parquet(TEXTS),
    "binary.parquet": as_parquet(pa.array(TEXTS, pa.binary())),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_separators_letter_case_and_other_fields_do_not_matter(desk, name):
    assert desk.read(desk.write(name, LAYOUTS[name])) == TEXTS


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv"])
def test_line_breaks_and_long_texts_survive(desk, name):
    texts = ["a\nb\r\n\nc\n", "\u2028\x0b\x0c\x85\x00", "long " * 30_000, " "]
    assert desk.read(desk.write(name, WRITERS[name](texts))) == texts


@pytest.mark.parametrize(
    ("unit", "documents"),
    [("line", ["a", " b", "c"]), ("paragraph", ["a\n b", "c"]), ("file", ["a\n b\n\n\nc"])],
)
def test_plain_text_is_cut_by_the_unit_asked_for(desk, unit, documents):
    source = desk.write("a.txt", "\ufeff\r\na\r\n b\r\n\r\n\r\nc\r\n")
    assert desk.read(source, text_unit=unit) == documents


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_with_no_mark_is_asked_for_and_then_read(desk, encoding):
    source = desk.write("a.txt", "plain\ncafé €\n".encode(encoding))
    with pytest.raises(DataError, match=f"a.txt.* --encoding {encoding}"):
        desk.read(source)
    assert desk.read(source, encoding=encoding) == ["plain", "café €"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl(["a", None, "", "b"])),
        ("a.csv", as_csv(["a", None, "", "b"])),
        ("a.parquet", as_parquet(["a", None, "", "b"])),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_null_and_empty_texts_are_counted_and_skipped(desk, name, content):
    assert desk.read(desk.write(name, content)) == ["a", "b"]
    assert index_of(desk.out)["skipped"] == {"empty": 2, "bad": 0}


MANY = numbered_texts(1500)
LARGE = {
    "a.jsonl": lambda: jsonl(MANY),
    "array.json.xz": lambda: lzma.compress(as_array(MANY).encode(), preset=0),
    "crlf.txt": lambda: as_lines(MANY).replace("\n", "\r\n"),
    "a.jsonl.gz": lambda: gzip.compress(jsonl(MANY).encode()),
    "a.txt.zst": lambda: zstd(as_lines(MANY).encode()),
    "utf-16.csv": lambda: as_csv(MANY).encode("utf-16"),
    "one-group.parquet": lambda: as_parquet(MANY),
    "small-groups.parquet": lambda: as_parquet(MANY, row_group_size=37),
}


@pytest.mark.parametrize("name", LARGE)
def test_cutting_one_file_into_shards_loses_and_repeats_nothing(desk, name):
    assert desk.read(desk.write(name, LARGE[name]()), shard_size="60KB") == MANY
    assert len(index_of(desk.out)["shards"]) > 4


def test_an_array_is_read_whole_wherever_a_read_ends(desk, monkeypatch):
    texts = ['\\ "]}, 🙂' * (number % 7) + str(number) for number in range(300)]
    records = [{"text": it, "n": [-float("inf"), 1e-9, True, None]} for it in texts]
    source = desk.write("a.json", json.dumps([*records, 123456789]))
    for window in (1, 17, 61):
        monkeypatch.setattr("tokenlane.pretokenize._read.json._WINDOW_BYTES", window)
        desk.out = desk.folder / str(window)
        assert desk.read(source, skip_bad=True) == texts
        assert index_of(desk.out)["skipped"]["bad"] == 1


def test_a_bad_item_of_an_array_has_its_line_and_broken_json_is_never_skipped(desk):
    source = desk.write("a.json", '[\n{"text":\n"a"},\n{"text": 5},\n{"text": "b"}\n]')
    with pytest.raises(DataError, match=r'a\.json, line 4: "text" is 5.*--skip-bad'):
        desk.read(source)
    assert desk.read(source, skip_bad=True) == ["a", "b"]
    source = desk.write("b.json", '[\n{"text": "a"},\n{"text" "b"},\n{"text": "c"}\n]')
    with pytest.raises(DataError, match=r"b\.json, line 3: the JSON is cut short or not valid"):
        desk.tokenize(source, desk.folder / "other", skip_bad=True)


def test_a_cut_at_any_byte_of_a_line_loses_nothing(desk):
    texts = [f"{number:0{number % 4 + 1}}" for number in range(6000)]
    source = desk.write("a.txt", "\r\n".join(texts))
    assert desk.read(source, shard_size=1) == texts


def test_a_packed_file_too_large_to_measure_is_read_to_its_end(desk):
    """Its tail is far more repetitive than its start, and so far longer than its estimate."""
    pads = [random.Random(number).randbytes(5000).hex() for number in range(3600)]
    pads += ["x" * 10_000] * 1000
    lines = (f'{{"text": "{number}", "pad": "{pad}"}}\n' for number, pad in enumerate(pads))
    source = desk.write("a.jsonl.zst", zstd("".join(lines).encode()))
    assert desk.read(source) == [str(number) for number in range(len(pads))]


@pytest.mark.parametrize("longer", [True, False])
def test_files_that_belie_their_estimated_size_lose_nothing(desk, longer):
    """Only some files are sampled, and here the others are packed far tighter, or looser."""
    texts = []
    for number in range(8):
        some = [f"{number} {line} " + "x" * 200 for line in range(200)]
        level = 9 if (number % 2 == 1) == longer else 0
        desk.write(f"in/{number}.txt.gz", gzip.compress(as_lines(some).encode(), level))
        texts += some
    assert desk.read(desk.folder / "in", shard_size="200KB") == texts


BAD_RECORDS = {
    "cut short": ("a.jsonl", b'{"text": "x', "not valid JSON"),
    "two on a line": ("a.jsonl", b'{"text": "x"}{"text": "y"}', "not valid JSON"),
    "a number": ("a.jsonl", b'{"text": 5}', '"text" is 5, not a string'),
    "no field": ("a.jsonl", b'{"body": "x"}', r"no column 'text' among \['body'\]"),
    "null": ("a.jsonl", b"null", "not one JSON object"),
    "half a pair": ("a.jsonl", rb'{"text": "\ud83d"}', r"\\ud83d is half"),
    "the other half": ("a.jsonl", rb'{"text": "\ude42"}', r"\\ude42 is half"),
    "latin-1 in JSON": ("a.jsonl", b'{"text": "caf\xe9"}', "0xe9 is not UTF-8"),
    "latin-1 in text": ("a.txt", b"caf\xe9", "0xe9 is not UTF-8"),
    "latin-1 in CSV": ("a.csv", b"1,caf\xe9", "0xe9 is not UTF-8"),
    "bare comma": ("a.csv", b"1,a, b", "header has 2 fields and this row 3"),
    "short row": ("a.csv", b"1", "header has 2 fields and this row 1"),
    "open quote": ("a.csv", b'1,"open', "quote is not closed"),
}


@pytest.mark.parametrize("case", BAD_RECORDS)
def test_a_bad_record_stops_the_run_with_its_line_or_is_counted(desk, case):
    name, record, fault = BAD_RECORDS[case]
    lines = WRITERS[name](TEXTS).encode().splitlines()
    source = desk.write(name, b"\n".join([*lines[:2], b"", record, *lines[2:]]))
    with pytest.raises(DataError, match=f"{name}, line 4: .*{fault}.*--skip-bad"):
        desk.read(source)
    assert not desk.out.exists()
    assert desk.read(source, skip_bad=True) == TEXTS
    assert index_of(desk.out)["skipped"] == {"empty": 0, "bad": 1}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_bad_record_deep_in_a_file_has_its_line_and_skipping_keeps_the_work(desk, compress):
    source = desk.write("a.jsonl", compress((jsonl(MANY) + "\r\n{oops\n").encode()))
    with pytest.raises(DataError, match=f"line {len(MANY) + 2}: "):
        desk.tokenize(source)
    summary = desk.tokenize(source, skip_bad=True)
    assert (summary.bad, sorted(texts_of(desk.out))) == (1, sorted(MANY))
    assert summary.new_tokens < summary.tokens / 10


def test_a_bad_parquet_row_is_named(desk):
    source = desk.write("a.parquet", as_parquet([b"a", b"\xff", b"b"]))
    with pytest.raises(DataError, match=r"a\.parquet, row 2: .* not UTF-8"):
        desk.read(source)
    assert desk.read(source, skip_bad=True, keep=["id"]) == ["a", "b"]


POINTER = "version https://git-lfs.github.com/spec/v1\n"
UNREADABLE = {
    "open.json": (as_array(TEXTS)[:-1], "cut short"),
    "cut.json": (as_array(TEXTS)[:-5], "cut short"),
    "indented.jsonl": (jsonl(TEXTS, indent=1), "name ends in .json"),
    "headless.csv": ("1,image\n2,text\n3,a\n", "line 1: there is no column 'text'.*needs a header"),
    "commas.csv": ("1;a, b;image\n2;c;text\n3;d;e\n", "line 1: there is no column 'text'"),
    "one-column.csv": ("body\nyes; no\ntext\na\n", "line 1: there is no column 'text'"),
    "twice.csv": ("text,text\na,b\n", 'two columns are named "text"'),
    "other.parquet": (as_parquet(["a"], "body"), r"\['id', 'body'\].*--text-column"),
    "numbers.parquet": (as_parquet([1]), "is int64, not text"),
    "cut.parquet": (as_parquet(TEXTS)[:-9], "no footer, so it is truncated or still being written"),
    "begun.parquet": (b"PAR1", "no footer"),
    "footer.parquet": (as_parquet(TEXTS)[:-200] + bytes(192) + as_parquet(TEXTS)[-8:], "damaged"),
    "empty.parquet": (b"", r"empty \(0 bytes\)"),
    "pointer.parquet": (POINTER, "git lfs pull"),
    "pointer.jsonl.br": (POINTER, "git lfs pull"),
    "whole.parquet.gz": (gzip.compress(as_parquet(TEXTS), mtime=0), "compressed as a whole"),
    "page.parquet": ("<html>Not found</html>", "not a Parquet file"),
    "parquet.jsonl": (as_parquet(TEXTS), "--input-format parquet"),
    "second.txt.xz": (lzma.compress(b"a\n") + b"x" + lzma.compress(b"b\n")[1:], "damaged"),
    "garbled.txt.zst": (zstd(b"a\n")[:4] + b"garbled" * 9, "damaged"),
    "cut.jsonl.gz": (gzip.compress(jsonl(MANY).encode(), mtime=0)[:-20], "damaged, cut short"),
    "cut.jsonl.zst": (zstd(jsonl(MANY).encode())[:-20], "damaged, cut short"),
    "cut-utf-16.txt": ("abc".encode("utf-16")[:-1], "not in the encoding"),
    "sheet.csv": (zipped({"workbook.xml": "", "sheet1.xml": ""}), "zip archive or a spreadsheet"),
    "pointer.jsonl": (POINTER, "git lfs pull"),
    "nothing.jsonl": ("", "is empty"),
    "blank.jsonl": ("\n", "has no text"),
    "header.csv": ("text\n", "has no text"),
    "rowless.parquet": (as_parquet(pa.array([], pa.string())), "has no text"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(desk, name):
    content, cause = UNREADABLE[name]
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        desk.read(desk.write(name, content))
    assert not list(desk.out.glob("*"))


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_parquet_is_called_so(desk, plaintext_footer):
    encryption = needs.module("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return base64.b64encode(key)

    properties = encryption.CryptoFactory(lambda _: Keys()).file_encryption_properties(
        encryption.KmsConnectionConfig(),
        encryption.EncryptionConfiguration(
            "footer", column_keys={"key": ["text"]}, plaintext_footer=plaintext_footer
        ),
    )
    source = desk.write("a.parquet", as_parquet(TEXTS, encryption_properties=properties))
    with pytest.raises(DataError, match=r"a\.parquet is encrypted"):
        desk.read(source)


def test_a_parquet_file_with_no_rows_may_have_any_columns(desk):
    desk.write("in/a.parquet", as_parquet(TEXTS))
    pq.write_table(pa.table({}), desk.folder / "in/b.parquet")
    desk.write("in/c.parquet", as_parquet(pa.array([], pa.float64())))
    assert desk.read(desk.folder / "in", keep=["id"]) == TEXTS


def test_skipping_every_record_is_an_error(desk):
    with pytest.raises(DataError, match="6 are bad"):
        desk.read(desk.write("a.jsonl", jsonl(TEXTS)), text_column="body", skip_bad=True)
