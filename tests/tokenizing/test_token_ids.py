"""Special tokens are never doubled or made up, and no id is cut off or narrowed."""

import json

import pytest
from text_kit import BOS, EOS, byte_tokenizer, ids_of, index_of, jsonl, word_tokenizer

import needs
from making import quiet_loader
from tokenlane import ConfigError, DataError, TokenlaneError
from tokenlane.pretokenize._encode.encoder import open_decoder

A = ord("a")
pytestmark = pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")


@pytest.mark.parametrize(
    ("adds", "asked", "document"),
    [
        (("", ""), {}, [A]),
        (("", ""), {"bos": "<s>", "eos": EOS}, [BOS, A, EOS]),
        (("", ""), {"eos": 0}, [A, 0]),
        (("<s>", ""), {"eos": "</s>"}, [BOS, A, EOS]),
        (("<s>", ""), {"bos": BOS}, [BOS, A]),
        (("<s>", "</s>"), {}, [BOS, A, EOS]),
        (("<s>", "</s>"), {"bos": "<s>", "eos": "</s>"}, [BOS, A, EOS]),
        (("<s>", "</s>"), {"add_special_tokens": False, "eos": BOS}, [A, BOS]),
    ],
)
def test_each_document_gets_its_special_tokens_exactly_once(desk, adds, asked, document):
    byte_tokenizer(desk.tokenizer, adds=adds)
    desk.tokenize(desk.write("a.jsonl", jsonl(["a", "", "a"])), **asked)
    assert ids_of(desk.out) == [document] * 2
    index = index_of(desk.out)
    assert [index["bos"], index["eos"]] == [
        None if end == A else end for end in (document[0], document[-1])
    ]


def test_a_text_that_has_its_special_tokens_gets_no_second_ones(desk):
    source = desk.write("a.txt", "<s>a</s>\na</s>\n<s>a\na</s>a\n</s>\n")
    desk.tokenize(source, bos=BOS, eos=EOS, shuffle_buffer=0, literal_special_tokens="id")
    assert ids_of(desk.out) == [*[[BOS, A, EOS]] * 3, [BOS, A, EOS, A, EOS], [BOS, EOS]]


def test_a_spelling_stays_text_unless_it_is_the_documents_own_end(desk):
    source = desk.write("a.txt", "<s>a</s>\na\na</s>a\n<s></s>a<s></s>\n")
    desk.tokenize(source, bos=BOS, eos=EOS, shuffle_buffer=0)
    inside = [[A], [A], b"a</s>a", b"</s>a<s>"]
    assert ids_of(desk.out) == [[BOS, *it, EOS] for it in inside]


def test_text_that_may_be_formatted_needs_a_choice(desk):
    source = desk.write("a.txt", "a\n" + "<s>a</s>a\n" * 4)
    with pytest.raises(ConfigError, match=r"a.txt, line 2: 4 of 5 .*special-tokens id"):
        desk.tokenize(source)
    desk.tokenize(source, literal_special_tokens="id", shuffle_buffer=0)
    assert ids_of(desk.out)[1] == [BOS, A, EOS, A]
    assert desk.tokenize(source, shuffle_buffer=0).already_finished


@pytest.mark.parametrize("eos", [None, EOS])
def test_spellings_alone_between_documents_need_a_choice(desk, eos):
    with pytest.raises(ConfigError, match=r"a.txt, line 15: 20 of 300 "):
        desk.tokenize(desk.write("a.txt", ("a\n" * 14 + "</s>\n") * 20), eos=eos)


def test_formatted_text_is_found_in_a_file_that_is_not_sampled(desk):
    for name in "abcdefghijklmnopqrst":
        desk.write(f"in/{name}.txt", ("<s>a</s>a\n" if name == "b" else f"{name}\n") * 10)
    with pytest.raises(ConfigError, match=r"b.txt, line 1: 10 of 10 .*--lenient"):
        desk.tokenize(desk.folder / "in")
    assert desk.tokenize(desk.folder / "in", lenient=True).documents == 200
    assert ids_of(desk.out).count([*b"<s>a</s>a"]) == 10


@pytest.mark.parametrize("content", ["a</s>\n" * 50, "a\n" * 500 + "a</s>a\n" * 20])
def test_spellings_that_are_ends_or_are_rare_need_no_choice(desk, content):
    desk.tokenize(desk.write("a.txt", content), eos=EOS)
    assert [it.count(EOS) for it in ids_of(desk.out)] == [1] * content.count("\n")


def test_a_spelling_can_stay_text(desk):
    byte_tokenizer(desk.tokenizer, adds=("<s>", ""))
    source = desk.write("a.txt", "<s>a</s>")
    desk.tokenize(source, eos=EOS, literal_special_tokens="text")
    assert ids_of(desk.out) == [[BOS, *b"<s>a</s>", EOS]]
    desk.tokenize(source, desk.folder / "ids", eos=EOS)
    assert ids_of(desk.folder / "ids") == [[BOS, A, EOS]]


def test_a_spelling_that_the_vocabulary_cannot_keep_as_text_is_a_bad_record(desk):
    word_tokenizer(desk.tokenizer, [1])
    desk.write("tokenizer_config.json", '{"unk_token": "?"}')
    desk.tokenize(desk.write("a.txt", "1 unknown 1"), desk.folder / "unknown")
    source = desk.write("b.txt", "1\n1 ? 1")
    with pytest.raises(DataError, match=r"b.txt, line 2: .*cannot give as text.*--lenient"):
        desk.tokenize(source, shuffle_buffer=0)
    assert desk.tokenize(source, desk.folder / "skipped", skip_bad=True).bad == 1
    assert ids_of(desk.folder / "skipped") == [[1]]
    desk.tokenize(source, shuffle_buffer=0, lenient=True)
    assert ids_of(desk.out) == [[1], [1, 0, 1]]


CONFIG = {
    "added_tokens_decoder": {
        "259": {"content": "<tool>", "special": True, "lstrip": True},
        "257": {"content": "</s>", "special": True},
        "258": {"content": "word", "special": False},
    },
    "add_bos_token": False,
    "pad_token": {"__type": "AddedToken", "content": "<pad>"},
    "eos_token": "<end>",
    "additional_special_tokens": ["<tool>", "<extra>"],
}
CONFIG_TEXT = "a <tool>word<pad><extra>a"


@pytest.mark.parametrize("by_folder", [True, False])
def test_tokens_that_only_the_config_has_are_added(desk, by_folder):
    desk.write("tokenizer_config.json", json.dumps(CONFIG))
    desk.tokenizer = desk.folder if by_folder else desk.tokenizer
    desk.tokenize(desk.write("a.txt", CONFIG_TEXT), eos="<end>", literal_special_tokens="id")
    assert ids_of(desk.out) == [[A, 259, 258, 261, 262, A, 260]]
    assert index_of(desk.out)["tokenizer"]["largest_id"] == 262


@pytest.mark.full
def test_the_configs_tokens_get_the_ids_that_transformers_gives(desk):
    if not needs.module("tokenizers").__version__.startswith("0."):
        pytest.skip("transformers needs tokenizers 0.2x")
    desk.write("tokenizer_config.json", json.dumps(CONFIG))
    theirs = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(desk.folder)
    desk.tokenize(desk.write("a.txt", CONFIG_TEXT + "<end>"), literal_special_tokens="id")
    assert ids_of(desk.out) == [theirs.encode(CONFIG_TEXT + "<end>")]


def test_a_damaged_config_is_refused(desk):
    desk.write("tokenizer_config.json", json.dumps(CONFIG)[:-9])
    with pytest.raises(ConfigError, match=r"tokenizer_config.json cannot be read"):
        desk.read(desk.write("a.txt", "a"))


def test_truncation_padding_and_dropout_saved_in_the_tokenizer_are_off(desk):
    byte_tokenizer(
        desk.tokenizer,
        truncation={"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        padding={"strategy": {"Fixed": 4}, "direction": "Right", "pad_to_multiple_of": None}
        | {"pad_id": EOS, "pad_type_id": 0, "pad_token": "</s>"},
        model={"vocab": {"aa": 258}, "merges": ["a a"], "dropout": 0.5},
    )
    desk.tokenize(desk.write("a.txt", "a\n" + "aa" * 50), shuffle_buffer=0)
    assert ids_of(desk.out) == [[A], [258] * 50]


@pytest.mark.parametrize(
    ("largest", "dtype"),
    [
        (255, "uint8"),
        (32_768, "uint16"),
        (65_535, "uint16"),
        (65_536, "uint32"),
        (128_255, "uint32"),
    ],
)
def test_the_default_dtype_is_the_smallest_that_holds_every_id(desk, largest, dtype):
    word_tokenizer(desk.tokenizer, [1, largest])
    desk.tokenize(desk.write("a.txt", f"1 {largest}"))
    assert (ids_of(desk.out), index_of(desk.out)["dtype"]) == ([[1, largest]], dtype)


def test_a_text_that_the_tokenizer_cannot_encode_is_located(desk):
    word_tokenizer(desk.tokenizer, [1])
    desk.write("tokenizer.json", desk.tokenizer.read_text().replace('"?": 0', '"!": 0'))
    refusal = r"a\.txt, line 1 or soon after|not a tokenizer"  # 1.x finds the fault at once.
    with pytest.raises((ConfigError, DataError), match=refusal):
        desk.tokenize(desk.write("a.txt", "2"))


def test_the_decoder_gives_the_text_back_with_its_special_tokens(desk):
    flags = dict.fromkeys(["add_prefix_space", "trim_offsets"], False)
    byte_tokenizer(desk.tokenizer, decoder={"type": "ByteLevel", **flags})
    assert open_decoder(str(desk.tokenizer))([BOS, *"a é".encode(), EOS]) == "<s>a é</s>"


def test_a_text_with_no_token_is_counted_as_empty(desk):
    word_tokenizer(desk.tokenizer, [1, 2])
    summary = desk.tokenize(desk.write("a.jsonl", jsonl([" ", "1", "\n"])), eos=2)
    assert (ids_of(desk.out), summary.empty) == ([[1, 2]], 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dtype": "uint8"}, "holds ids up to 255.* has 257. Use uint16"),
        ({"dtype": "float32"}, "give one of"),
        ({"eos": "<eos>"}, "does not have.* </s>"),
        ({"eos": 258}, "--eos is 258"),
        ({"bos": EOS}, "itself puts id 256 there.*--no-special-tokens"),
        ({"tokenizer": "absent.json"}, "'absent.json' does not exist"),
        ({"tokenizer": __file__}, "is not a tokenizer.json"),
        ({"shard_size": "big"}, "--shard-size"),
        ({"shuffle_buffer": -1}, "--shuffle-buffer"),
        ({"skip_bad": "false"}, "--skip-bad is 'false'"),
        ({"storage_options": {"endpoint": "a"}}, "endpoint_url"),
        ({"files": ["*.txt"]}, "--files is .*give one glob"),
        ({"keep": 7}, "--keep is 7"),
        ({"encoding": 8}, "--encoding is 8"),
        ({"progress": "no"}, "--progress is 'no'"),
        ({"workers": 0}, "--workers"),
        ({"part": (2, 2)}, "--part"),
        ({"encoding": "base64"}, "--encoding"),
        ({"csv_quotes": "none"}, "--csv-quotes"),
        ({"literal_special_tokens": True}, "--literal-special-tokens"),
        ({"max_document_size": "big"}, "--max-document-size"),
        ({"split": "train"}, "only to hf://"),
        ({"keep": ["id"], "format": "npy"}, "only ids"),
        ({"keep": ["input_ids"]}, "each column once"),
        ({"keep": ["id"]}, "plain text"),
        ({"out": "s3://bucket/tokens"}, "local or shared disk"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(desk, settings, message):
    byte_tokenizer(desk.tokenizer, adds=("<s>", ""))
    with pytest.raises(ConfigError, match=message):
        desk.tokenize(desk.write("a.txt", "a"), **settings)
    assert not desk.out.exists()


URL_WITH_KEY = "https://me:dummy-secret@127.0.0.1/t"


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {name: URL_WITH_KEY}
            for name in ("tokenizer", "eos", "encoding", "text_column", "files")
        ),
        *({name: {"key": "dummy-secret"}} for name in ("bos", "text_column", "split", "format")),
        {"tokenizer": f"{URL_WITH_KEY}.json"},
        {"keep": [URL_WITH_KEY] * 2},
        {"chat": True, "chat_template": URL_WITH_KEY},
        {"chat": True, "chat_template": "{{ messages }}" * 500},
        {"tokenizer": "./" + "a" * 5000},
        {"eos": "a" * 5000},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_message_that_quotes_a_setting_is_short_and_shows_no_secret(desk, settings):
    with pytest.raises(TokenlaneError) as raised:
        desk.tokenize(desk.write("a.csv", "text\na"), **settings)
    message = str(raised.value).replace(str(desk.folder), "")
    assert "dummy-secret" not in message and len(message) < 300


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("tokenizer_config.json", {"eos_token": "</s>"}),
        ("tokenizer_config.json", {"eos_token": {"content": "</s>"}}),
        ("config.json", {"eos_token_id": [EOS, 3]}),
    ],
)
def test_a_document_ends_in_the_eos_that_the_models_files_name(desk, file, content):
    desk.write(file, json.dumps(content))
    source = desk.write("a.txt", "a\nb</s>\n")
    assert desk.tokenize(source, shuffle_buffer=0).eos == EOS
    assert ids_of(desk.out) == [[97, EOS], [98, EOS]]
    with quiet_loader(desk.out, seq_len=4, batch_size=1, eos=EOS, repeat=False) as loader:
        assert [it.tokens.tolist()[0].count(EOS) for it in loader] == [2]
    for number, none in enumerate([{"eos": False}, {"add_special_tokens": False}, {"bos": EOS}]):
        assert desk.tokenize(source, desk.folder / str(number), **none).eos is None


def test_a_run_that_began_with_no_eos_goes_on_with_none(desk):
    source = desk.write("a.txt", "some words\n" * 900)
    desk.write("tokenizer_config.json", '{"eos_token": "</s>"}')
    assert not desk.tokenize(source, eos=False, shard_size=3000, part=(0, 2)).finished
    assert desk.tokenize(source, shard_size=3000).tokens == 9000


def test_gpt2_ends_its_documents_though_only_its_config_names_the_eos(desk):
    desk.tokenize(desk.write("a.txt", "a"), tokenizer="openai-community/gpt2")
    assert ids_of(desk.out) == [[64, 50256]]
