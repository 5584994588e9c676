"""Every layout of a conversation, in every format, and the mistakes that people make with them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_kit import FORMATS, TEMPLATES, assistant, calling, lines, save, shown, system, tool, user
from text_kit import index_of, table_of

from tokenlane import ConfigError, DataError

pytestmark = pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")

ASKED = 'Say "é",\n\nnow'
TALK = [system("S"), user(ASKED), assistant("語")]
TOOLS = [{"name": "add"}, {"name": "find", "description": "d"}]
USE = [user("q"), calling("add", {"x": 1}), tool("2"), calling("find", {"y": "é"})]


def shared(*turns):
    return [{"from": name, "value": value} for name, value in turns]


LAYOUTS = {
    "messages": {"messages": TALK, "prompt": ASKED.upper(), "id": 0, "model": "m", "score": 0},
    "system apart": {"System": "S", "Conversation": TALK[1:]},
    "sharegpt": {"conversations": shared(("system", "S"), ("human", ASKED), ("gpt", "語"))},
    "strings": {"system": "S", "prompt": ASKED, "completion": "語"},
    "other name": {"system_prompt": "S", "messages": TALK[1:], "context": "", "label": True},
    "lists": {"prompt": TALK[:2], "completion": TALK[2:]},
    "alpaca": {"system": "S", "instruction": 'Say "é",', "input": "now", "output": "語"},
    "dolly": {"system": "S", "instruction": 'Say "é",', "context": "now", "response": "語"},
    "openorca": {"system_prompt": "S", "question": ASKED, "response": "語", "id": "7"},
    "solution": {"system": "S", "problem": ASKED, "solution": "語", "answer": "not read"},
    "input": {"system": "S", "input": TALK[1:2], "output": "語", "reasoning": "off"},
    "repeated": {"prompt": TALK[:2], "completion": TALK},
    "bare strings": {"system": "S", "dialog": [ASKED, "語"]},
    "exchanges": {"conversation": [{"system": "S", "input": ASKED, "output": "語"}]},
    "parts": {
        "messages": [{"role": it["role"], "content": [{"value": it["content"]}]} for it in TALK]
    },
    "no input": {"system": "S", "instruction": ASKED, "input": "", "output": "語"},
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_conversation(desk, chat, layout, format):
    assert chat(save(desk, format, LAYOUTS[layout]), "opens") == [
        f"<s>User:SUser:{ASKED}Bot:«語</s>»"
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_tools_and_calls_come_through_every_format(desk, chat, format):
    expected = chat(lines({"messages": USE, "tools": TOOLS}))
    assert '«<call>find{"y": "é"}</call><|end|>»' in expected[0]
    assert chat(save(desk, format, {"messages": USE, "tools": TOOLS})) == expected
    first, second = (json.dumps(it["tool_calls"][0]["function"]) for it in USE[1::2])
    turns = [("human", "q"), ("function_call", first), ("observation", "2")]
    record = {
        "conversations": shared(*turns, ("function_call", second)),
        "tools": json.dumps(TOOLS),
    }
    assert chat(save(desk, format, record)) == expected


def test_parquet_may_hold_arguments_as_json_or_in_a_map(desk, chat):
    expected = chat(lines(USE[:2]))
    for stored, value in [(pa.json_(), '{"x": 1}'), (pa.map_(pa.string(), pa.int8()), [("x", 1)])]:

        def messages(arguments):
            function = pa.struct({"name": pa.string(), "arguments": arguments})
            calls = pa.list_(pa.struct({"function": function}))
            return pa.list_(
                pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": calls})
            )

        plain = messages(getattr(stored, "storage_type", stored))
        column = pa.array([[user("q"), calling("add", value)]], plain).cast(messages(stored))
        pq.write_table(pa.table({"messages": column}), desk.folder / "a.parquet")
        assert chat(desk.folder / "a.parquet") == expected


def test_a_prompt_and_an_answer_of_no_weight_are_no_targets_but_a_history_is(chat):
    first, rest = [user("q"), assistant("a")], [user("p"), assistant("b")]
    records = lines(
        {"prompt": first + rest[:1], "completion": rest[1:]},
        [user("q"), assistant("a", weight=0), *rest],
        [user("q"), assistant("a", train=False), *rest],
        {"history": [["q", "a"]], "instruction": "p", "output": "b"},
    )
    last, both = "<s>User:qBot:a</s>User:pBot:«b</s>»", "<s>User:qBot:«a</s>»User:pBot:«b</s>»"
    assert chat(records, "opens") == [last, last, last, both]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "field",
    [{"context": "c"}, {"context": ["c"]}, {"input": "i"}, {"label": False}, {"label": 0}],
    ids=str,
)
def test_a_field_that_changes_the_meaning_is_not_dropped_in_silence(desk, chat, field, format):
    source = save(desk, format, {"prompt": "q", "completion": "a", **field})
    with pytest.raises(DataError, match=f'its "{next(iter(field))}" is.*--lenient'):
        chat(source)
    assert chat(source, lenient=True) == chat(lines([user("q"), assistant("a")]))


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"question": "q", "choices": ["x", "y"], "answer": 1}, "choices"),
        ({"instruction": "Answer", "question": "q", "answer": "a"}, "question"),
        ({"messages": [user("q"), assistant("a"), user("p")], "response": "b"}, "response"),
        ([user("q"), assistant("a", mask=1)], "mask"),
    ],
)
def test_no_other_layout_drops_a_part_of_the_question_or_an_answer(chat, record, name):
    with pytest.raises(DataError, match=f'"{name}".*--lenient'):
        chat(lines(record))


@pytest.mark.parametrize(
    "flag",
    [{"loss": False}, {"loss_mask": 0}, {"loss_weight": 0.0}, {"train": "False"}, {"masked": True}],
    ids=str,
)
def test_a_flag_of_any_name_keeps_an_answer_out_of_the_loss(chat, flag):
    kept = {name: name != "masked" for name in flag}
    talk = [user("q"), assistant("a", **flag), user("p"), assistant("b", **kept)]
    assert chat(lines(talk), "opens") == ["<s>User:qBot:a</s>User:pBot:«b</s>»"]


def test_calls_and_results_in_parts_are_those_of_any_other_record(chat):
    used = {"type": "tool_use", "id": "a", "name": "add", "input": {"x": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "2"}
    talk = [user("q"), assistant([used]), user([result]), assistant("b")]
    theirs = {"messages": talk, "tools": [{"name": "add", "input_schema": {}}]}
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    assert chat(lines(theirs)) == chat(lines({"messages": [*USE[:3], talk[3]], "tools": tools}))


def test_an_empty_answer_is_no_target(desk, chat):
    talks = [[user("q"), assistant(" \n")], [user("q"), assistant("a"), user("p"), assistant("")]]
    assert chat(lines(*talks), "opens") == ["<s>User:qBot:«a</s>»User:pBot:</s>"]
    assert len(chat(lines(*talks, TALK), train_on="last")) == 1
    assert index_of(desk.out)["skipped"] == {"empty": 2, "bad": 0}


def test_a_field_that_is_in_a_message_is_no_loss(chat):
    talk = [user([{"type": "text", "text": "see a\nb"}]), assistant("a")]
    record = {"messages": talk, "input": "a\nb", "context": ["see"], "label": 0}
    assert chat(lines(record)) == chat(lines(talk))


def test_a_tools_object_is_neither_left_out_nor_garbled_in_silence(chat):
    talk = lines([*USE[:2], tool({"found": None}), assistant("a")])
    assert 'tool\n{"found": null}<|end|>' in chat(talk)[0]
    hits = [{"title": "T", "text": "x"}]
    assert json.dumps(hits) in chat(lines([*USE[:2], tool(hits), assistant("a")]))[0]
    silent = TEMPLATES["chatml"].replace("or ''", "if message.role != 'tool' else ''")
    with pytest.raises(DataError, match=r"leaves out message 3 \(tool\)"):
        chat(talk, silent)


@pytest.mark.parametrize("format", FORMATS)
def test_another_column_is_named_and_kept_ones_follow_the_good_records(desk, chat, format):
    talks = [TALK, [], [user("no answer")], TALK]
    source = save(desk, format, *({"id": str(n), "chosen": it} for n, it in enumerate(talks)))
    with pytest.raises(DataError, match=r"no conversation among \['id', 'chosen'\].*--text-column"):
        chat(source)
    chat(source, text_column="chosen", keep=["id"], skip_bad=True)
    assert table_of(desk.out)["id"].to_pylist() == ["0", "3"]
    assert index_of(desk.out)["skipped"] == {"empty": 1, "bad": 1}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": "hello"}, "not a JSON list"),
        ({"messages": str(TALK)}, "as Python prints it"),
        ({"prompt": str([{"content": "q", "role": "user"}]), "completion": "a"}, "Python prints"),
        ({"messages": [7]}, "message 1 is 7, not a JSON object"),
        ([{"role": "cat", "content": "a"}], 'the role "cat"'),
        ([{"role": "user", "says": "q"}], r'no "content", only \["role", "says"\]'),
        ([user("q"), assistant(None)], "content of message 2 is null"),
        ([user("q"), assistant([{"type": "why"}])], "a part of message 2 .* not text"),
        ([user("q"), assistant([{"text": "a", "train": False}])], "only whole turns"),
        ([user([{"type": "image"}]), assistant("a")], "image"),
        ([user("q"), assistant("", tool_calls=[{}])], 'no "name"'),
        ([user("q"), assistant("a", weight=0.5)], "only 0 and 1"),
        ({"prompt": None, "completion": "a"}, "the prompt is missing"),
        ({"instruction": "q", "output": {}}, '"output" is {}, not a string'),
        ({"instruction": "q", "output": "a", "history": ["x"]}, "pairs"),
        ({"system": "other", "messages": TALK}, "two system turns"),
        ({"messages": json.dumps([user("\ud83d"), assistant("a")])}, "half of a UTF-16 pair"),
    ],
)
def test_a_bad_record_is_located_and_explained(chat, record, cause):
    with pytest.raises(DataError, match=f"a.jsonl, line 2: .*{cause}"):
        chat(lines(TALK, record))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layout", ["messages", "sharegpt", "strings", "alpaca"])
def test_records_that_need_the_template_get_it_unasked(desk, chat, layout, format):
    source = save(desk, format, LAYOUTS[layout])
    expected, out = chat(source), desk.folder / "unasked"
    for already_finished in (False, True):
        assert desk.tokenize(source, out).already_finished == already_finished
    assert shown(out) == expected


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_messages_named_as_the_text_say_so_too(desk, format):
    with pytest.raises(DataError, match="add --chat"):
        desk.tokenize(save(desk, format, {"chosen": TALK}), text_column="chosen")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_on": "user"}, "--train-on"),
        ({"chat": False, "text_column": "text", "train_on": "last"}, "add --chat"),
        ({"eos": "</s>"}, "leave --eos out"),
        ({"format": "npy"}, "hold no labels"),
        ({"keep": ["labels"]}, 'not "input_ids" or "labels"'),
        ({"kind": "text"}, "has no turns"),
        ({"input_format": "text"}, "has no turns"),
        ({"chat_template": "absent.jinja"}, "--chat-template cannot be read"),
    ],
)
def test_settings_that_do_not_fit_are_refused(desk, chat, settings, message):
    with pytest.raises(ConfigError, match=message):
        desk.tokenize(desk.write("a.jsonl", lines(TALK)), **{"chat": True} | settings)


def test_a_template_file_stands_in_for_the_models_however_it_was_saved(desk, chat):
    expected = chat(lines(TALK), "chatml")
    saved = desk.write("t.jinja", "\ufeff" + TEMPLATES["chatml"].replace("\n", "\r\n") + "\r\n")
    assert chat(lines(TALK), "folds", chat_template=saved) == expected
    with pytest.raises(ConfigError, match="line 2 of the chat template is not valid"):
        chat(lines(TALK), chat_template=desk.write("t.jinja", "\n{% for %}"))
    with pytest.raises(ConfigError, match="is JSON"):
        chat(lines(TALK), chat_template=desk.folder / "tokenizer_config.json")
    (desk.folder / "tokenizer_config.json").unlink()
    with pytest.raises(ConfigError, match=r"has no chat template.*--chat-template"):
        chat(lines(TALK))
