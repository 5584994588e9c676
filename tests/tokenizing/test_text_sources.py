"""Which files a source names, and in what order."""

import os
import shutil

import pytest
from text_kit import jsonl

from making import ways_on
from tokenlane import ConfigError, DataError, StorageError, TokenlaneWarning

NAMES = ["B.jsonl", "a [1] %+é.jsonl", "a/x.jsonl", "a/y/z.jsonl", "b.jsonl"]


@pytest.fixture
def folder(desk):
    for name in [*NAMES, "_SUCCESS", ".hidden/c.jsonl", "._b.jsonl"]:
        desk.write(f"in/{name}", jsonl([name]))
    return desk.folder / "in"


@pytest.mark.parametrize(
    ("below", "files", "found"),
    [
        ("", None, NAMES),
        ("a [1] %+é.jsonl", None, NAMES[1:2]),
        ("*.jsonl", None, [*NAMES[:2], NAMES[4]]),
        ("a/**/*.jsonl", None, NAMES[2:4]),
        ("?", None, NAMES[2:4]),
        ("", "[xz].*", NAMES[2:4]),
        ("", "a/y/*", NAMES[3:4]),
    ],
)
def test_files_folders_and_globs_are_read_in_the_order_of_their_names(
    desk, folder, below, files, found
):
    assert desk.read(folder / below, files=files) == found


def test_several_sources_keep_their_order_and_may_differ_in_format(desk, folder):
    assert desk.read([desk.write("z.txt", "text"), folder / "a"]) == ["text", *NAMES[2:4]]


def test_no_data_is_lost_to_a_name_that_looks_hidden_or_like_a_glob(desk):
    desk.write("run[1]/_day=3/a.txt", "a")
    assert desk.read(desk.folder / "run[1]/**/*.txt") == ["a"]


@pytest.mark.parametrize(
    ("texts", "cause", "kept"),
    [
        ({"test-0.txt": "exam", "train-0.txt": "a", "train-1.txt": "b"}, "splits", ["a", "b"]),
        ({"a (1).txt": "same", "a.txt": "same"}, "is a copy of", ["same"]),
        ({"0-of-1.txt": "old", "0-of-2.txt": "a", "1-of-2.txt": "b"}, "two series", ["a", "b"]),
        ({"a.txt": "b\nc\n", "a_0.txt": "b\n", "a_1.txt": "c\n"}, "is the join", ["b", "c"]),
        ({"0-of-3.txt": "a", "2-of-3.txt": "b"}, "lacks 1-of-3.txt", ["a", "b"]),
    ],
)
def test_input_that_is_not_one_dataset_is_refused_with_ways_on(desk, texts, cause, kept):
    for name, text in texts.items():
        desk.write(f"in/{name}", text)
    with pytest.raises(DataError, match=cause) as caught:
        desk.read(desk.folder / "in")
    ways = ways_on(caught.value)
    assert desk.read(ways[0]) == kept
    shutil.rmtree(desk.out)
    assert desk.read(ways[-1]) == " ".join(texts.values()).split()


def test_what_files_leaves_out_is_not_missing_and_a_guess_is_a_warning(desk):
    for name in ("a-0-of-4", "a-1-of-4", "a-3-of-4", "b-0", "b-1", "b-3"):
        desk.write(f"in/{name}.txt", name)
    assert desk.read(desk.folder / "in", files="a-[01]-*") == ["a-0-of-4", "a-1-of-4"]
    with pytest.warns(TokenlaneWarning, match="skip b-2.txt"):
        desk.tokenize(desk.folder / "in", desk.folder / "b", files="b*")
    expanded = sorted(desk.folder.glob("in/a*"))  # As a shell gives a glob.
    with pytest.raises(DataError, match=r"lacks .*a-2-of-4.txt.*--allow-missing"):
        desk.tokenize(expanded, desk.folder / "a")
    assert desk.tokenize(expanded, desk.folder / "a", allow_missing=True).documents == 3


def test_a_table_with_a_log_is_refused_unless_its_output_was_begun(desk, folder):
    desk.tokenize(folder, desk.folder / "begun")
    desk.write("in/_delta_log/0.json", "{}")
    with pytest.raises(DataError, match="is a Delta table"):
        desk.read(folder)
    assert desk.tokenize(folder, desk.folder / "begun").already_finished


def test_an_empty_file_is_refused_unless_its_writer_marked_success(desk, folder):
    desk.write("in/a/c.jsonl.gz", "")
    with pytest.raises(DataError, match=r"c\.jsonl\.gz is empty \(0 bytes\).*--allow-missing"):
        desk.read(folder)
    assert desk.tokenize(folder, desk.folder / "allowed", allow_missing=True).documents == len(
        NAMES
    )
    desk.write("in/a/_SUCCESS", "")
    assert desk.read(folder) == NAMES


def test_an_empty_file_that_is_a_document_is_an_empty_one(desk):
    desk.write("in/a.txt", "a")
    assert desk.read(desk.write("in/b.txt", "").parent, text_unit="file") == ["a"]


def test_what_describes_the_data_is_passed_over(desk, folder):
    for name in ("README.md", "LICENSE", "SHA256SUMS", "make.py", "a/plot.png"):
        desk.write(f"in/{name}", "x")
    assert desk.read(folder) == NAMES


def test_beside_plain_text_a_page_may_be_a_document(desk):
    for name in ("README.md", "a.txt", "b.md"):
        desk.write(f"in/{name}", name)
    with pytest.raises(ConfigError, match=r"the name b\.md does not tell"):
        desk.read(desk.folder / "in")


def test_links_are_followed_but_not_in_circles(desk, folder):
    (folder / "a/up").symlink_to(folder)
    (folder / "c").symlink_to(desk.write("more/d.jsonl", jsonl(["linked"])).parent)
    assert desk.read(folder) == [*NAMES, "linked"]


def test_a_name_that_is_not_utf8_is_read(desk):
    assert desk.read(desk.write(os.fsdecode(b"in/caf\xe9.txt"), "a").parent) == ["a"]


def test_the_output_may_lie_inside_the_input(desk, folder):
    with pytest.warns(TokenlaneWarning, match="nothing to do"):
        assert not desk.tokenize(folder, folder / "tokens", part=(1, 2)).finished
    assert desk.tokenize(folder, folder / "tokens").documents == len(NAMES)
    assert desk.tokenize(folder, folder / "tokens").already_finished


def test_files_of_no_known_format_are_refused_or_read_as_told(desk, folder):
    desk.write("in/c.dat", jsonl(["c.dat"]))
    with pytest.raises(ConfigError, match=r"the name c\.dat .*--files '\*\.jsonl\*'"):
        desk.read(folder)
    assert desk.tokenize(folder, desk.folder / "first", files="*.jsonl*").documents == 5
    with pytest.raises(ConfigError, match="--input-format"):
        desk.read(folder / "c.dat")
    assert desk.read(folder, input_format="jsonl") == [*NAMES, "c.dat"]


def test_a_licence_among_the_data_is_not_taken_for_text(desk, folder):
    desk.write("in/LICENSE.txt", "Permission is granted")
    assert desk.read(folder) == NAMES
    assert desk.tokenize(folder / "LICENSE.txt", desk.folder / "named").documents == 1


@pytest.mark.parametrize("name", ["LICENSE.txt", "readme.txt", "md5sums.txt"])
def test_a_description_in_the_format_of_the_data_needs_a_choice(desk, name):
    desk.write(f"in/{name}", "about")
    folder = desk.write("in/a.txt", "a").parent
    with pytest.raises(ConfigError, match=f"{name} seems to describe.*--files.*-format text"):
        desk.read(folder)
    assert desk.read(folder, files="a*") == ["a"]
    assert desk.tokenize(folder, desk.folder / "all", input_format="text").documents == 2


@pytest.mark.parametrize("name", ["notice_of_meeting.md", "citations-00001", "license_plates.csv"])
def test_a_name_that_only_begins_as_a_descriptions_is_not_passed_over(desk, name):
    desk.write(f"in/{name}", "b")
    with pytest.raises(ConfigError, match=name):
        desk.read(desk.write("in/a.txt", "a").parent)


def test_sources_that_would_lose_or_repeat_text_are_refused(desk, folder):
    with pytest.raises(ConfigError, match=r"b\.jsonl is in the input twice"):
        desk.read([folder, folder / "a/../b.jsonl"])
    with pytest.raises(StorageError, match="absent: there is no such file"):
        desk.read([folder, folder / "absent"])
    with pytest.raises(ConfigError, match="gz:// is no scheme"):
        desk.read("gz://bucket/a.jsonl")
    os.mkfifo(desk.folder / "pipe.txt")
    with pytest.raises(StorageError, match="is a pipe"):
        desk.read(desk.folder / "pipe.txt")
    (folder / "dead.jsonl").symlink_to("nowhere")
    with pytest.raises(StorageError, match=r"dead\.jsonl: is a link that leads nowhere"):
        desk.read(folder)
