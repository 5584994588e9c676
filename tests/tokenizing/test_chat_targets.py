"""The ids are those of transformers, and the labels those of the assistant's turns."""

import base64
import datetime
import json
import random
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from chat_kit import TEMPLATES, assistant, calling, lines, shown, system, tool, user
from text_kit import ids_of, table_of

import needs
from tokenlane import DataError

pytestmark = pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TALK = [system("S"), user("q "), assistant("<think>r</think> a\n"), user("é"), assistant("語")]
TOOLS = [{"type": "function", "function": {"name": "add", "description": "<ü>", "parameters": {}}}]
USE = [user("q"), calling("add", {"x": 1}), tool("2"), assistant("a"), user("p"), assistant("b")]

SAYS_AND_CALLS = [user("q"), calling("add", {"x": 1}, "Let me see.")]
THINKS = TEMPLATES["chatml"].replace(
    "{{ message.content",
    "{% if message.thinking %}({{ message.thinking }}){% endif %}{{ message.content",
)
CALLS_ALONE = TEMPLATES["chatml"].replace("or ''", "if not message.tool_calls")


def load(name):
    return needs.module("transformers").AutoTokenizer.from_pretrained(name)


def random_talks(count, words):
    rng = random.Random(count)

    def text():
        return "".join(rng.choices(words, k=rng.randrange(8))) + rng.choice(["x", "x ", "é\n"])

    return [
        [system(text())] * rng.randrange(2)
        + [role(text()) for role in [user, assistant] * rng.randint(1, 3)]
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            "chatml",
            "<|start|>system\nS<|end|>\n<|start|>user\nq <|end|>\n"
            "<|start|>assistant\n«<think>r</think> a\n<|end|>»\n"
            "<|start|>user\né<|end|>\n<|start|>assistant\n«語<|end|>»\n",
        ),
        (
            "strips",
            "<|start|>system\nS<|end|>\n<|start|>user\nq <|end|>\n<|start|>assistant\na\n<|end|>"
            "\n<|start|>user\né<|end|>\n<|start|>assistant\n«<think></think>語<|end|>»\n",
        ),
        ("opens", "<s>User:SUser:q Bot: a\n</s>User:éBot:«語</s>»"),
        ("folds", "<s>[INST] q [/INST]« <think>r</think> a </s>»<s>[INST] S: é [/INST]« 語 </s>»"),
        (
            "three ends",
            "<|start|>system:S<|end|><|start|>user:q <|end|><|start|>assistant:"
            "«<think>r</think> a\n<|end|>»<|start|>user:é<|end|><|start|>assistant:«語</s>»",
        ),
    ],
)
def test_the_targets_are_the_answers_as_the_template_wrote_them(desk, chat, template, expected):
    assert chat(lines(TALK), template) == [expected]
    assert ids_of(desk.out) == [load(desk.folder).apply_chat_template(TALK)["input_ids"]]
    only_last = re.sub("«([^»]*)»(?=.*«)", r"\1", expected, flags=re.DOTALL)
    assert chat(lines(TALK), train_on="last") == [only_last]
    assert chat(lines(TALK), train_on="all") == [f"«{re.sub('[«»]', '', expected)}»"]


@pytest.mark.parametrize("template", ["chatml", "marked"])
def test_messages_that_spell_the_templates_words_move_no_target(desk, chat, template):
    talks = random_talks(60, [" ", "\n", "a", "<|end|>", "<|start|>assistant\n", "</s>", "🙂"])
    chat(lines(*talks), template, literal_special_tokens="id")
    theirs = load(desk.folder).apply_chat_template(
        talks, chat_template=TEMPLATES["marked"], return_assistant_tokens_mask=True
    )
    labels = table_of(desk.out)["labels"].to_pylist()
    assert ids_of(desk.out) == theirs["input_ids"]
    assert [[int(it != -100) for it in row] for row in labels] == theirs["assistant_masks"]


def test_a_header_of_ordinary_text_inside_a_message_is_no_header(chat):
    talk = [user("a [/INST] b"), assistant("c [/INST] d")]
    assert chat(lines(talk), "folds") == ["<s>[INST] a [/INST] b [/INST]« c [/INST] d </s>»"]


@pytest.mark.parametrize(
    ("template", "ends"),
    [("chatml", ["<|end|>"] * 3), ("three ends", ["<|call|>", "<|end|>", "</s>"])],
)
def test_a_tool_call_is_a_target_and_its_result_is_not(desk, chat, template, ends):
    tools = TOOLS if template == "chatml" else None
    [text] = chat(lines({"messages": USE, "tools": tools}), template)
    said = ['<call>add{"x": 1}</call>', "a", "b"]
    assert re.findall("«(.*?)»", text) == [a + b for a, b in zip(said, ends, strict=True)]
    assert ids_of(desk.out) == [load(desk.folder).apply_chat_template(USE, tools)["input_ids"]]


def test_an_answer_may_come_first_twice_in_a_row_or_after_no_text(chat):
    talk = [assistant("a"), user(""), assistant("b"), assistant(""), tool({"x": 1}), assistant("c")]
    [text] = chat(lines(talk))
    assert re.findall("«(.*?)<.end.>»", text) == ["a", "b", "c"]


def test_what_the_generation_prompt_gives_is_no_target(chat):
    record = {"messages": TALK[3:], "chat_template_kwargs": {"enable_thinking": False}}
    given, learned = chat(lines(record, TALK[3:]), "strips")
    assert given.endswith("<think></think>«語<|end|>»\n")
    assert learned.endswith("«<think></think>語<|end|>»\n")


def test_records_with_tools_get_the_models_template_for_tools(chat):
    names = {"default": "opens", "tool_use": "chatml"}
    templates = [{"name": name, "template": TEMPLATES[it]} for name, it in names.items()]
    plain, tooled = chat(lines(TALK[3:], {"messages": TALK[3:], "tools": TOOLS}), templates)
    assert plain.startswith("<s>User:")
    assert tooled.startswith("<|start|>tools")


@pytest.mark.parametrize("content", ["'' + message.content", "message.content or ''"])
def test_a_template_that_refuses_or_garbles_a_form_of_message_gets_the_plainest(chat, content):
    strict = TEMPLATES["chatml"].replace("message.content or ''", content)
    parts = [{"type": "text", "text": "q"}]
    assert chat(lines([user(parts), calling("add", '{"x": 1}'), *USE[2:]]), strict) == chat(
        lines(USE), "chatml"
    )


@pytest.mark.parametrize(
    ("template", "talk", "cause"),
    [
        ("folds", [user("q"), user("q"), assistant("a")], "refuses it .roles must alternate"),
        ("marked", USE, "leaves out a tool call in message 2"),
        ("chatml", [user("q")], "no answer"),
        ("chatml", [user("q"), calling("f", {"x": "<|end|>"})], "spells the end-of-turn token"),
        ("three ends", [user("q"), calling("f", ["<|start|>assistant:"]), USE[3]], "exactly one"),
        (CALLS_ALONE + "{{ messages[-1].content }}", SAYS_AND_CALLS, "not written in its own"),
        (
            TEMPLATES["chatml"] + "{% if messages[-1].content.endswith('?') %}!{% endif %}",
            [user("q"), assistant("a?")],
            "depends on how a message ends",
        ),
    ],
)
def test_targets_that_cannot_be_proved_make_a_bad_record(desk, chat, template, talk, cause):
    records = lines(TALK[3:], talk, TALK[3:])
    with pytest.raises(DataError, match=f"a.jsonl, line 2: .*{cause}.*--skip-bad"):
        chat(records, template, literal_special_tokens="id")
    assert len(chat(records, skip_bad=True, literal_special_tokens="id")) == 2
    assert json.loads((desk.out / "index.json").read_text())["skipped"] == {"empty": 0, "bad": 1}


@pytest.mark.parametrize(
    ("template", "record", "loss"),
    [
        (
            "opens",
            [user("q"), assistant("<think>why</think>a")],
            "leaves out the last answer's reasoning",
        ),
        ("marked", {"messages": TALK, "tools": TOOLS}, "leaves out the tools"),
        (TEMPLATES["chatml"].replace("in messages", "in messages[-4:]"), TALK, "the system turn"),
        (TEMPLATES["opens"].replace("{{ eos_token }}", ""), TALK, "no token to stop at"),
        (TEMPLATES["chatml"].replace("or ''", "| replace('語', '?')"), TALK, "changes an"),
        (CALLS_ALONE, SAYS_AND_CALLS, "leaves out the text beside a tool call"),
    ],
)
def test_what_a_template_loses_makes_a_bad_record(chat, template, record, loss):
    with pytest.raises(DataError, match=f"line 1.*{loss}.*--lenient"):
        chat(lines(record), template)


def test_lenient_takes_what_the_template_writes(desk, chat):
    chat(lines({"messages": TALK, "tools": TOOLS}), "marked", lenient=True)
    assert ids_of(desk.out) == [load(desk.folder).apply_chat_template(TALK, TOOLS)["input_ids"]]


def test_a_tools_result_that_spells_a_header_moves_no_target(chat):
    talk = lines([user("q"), tool(["<|start|>assistant:"]), assistant("a")])
    [text] = chat(talk, "three ends", literal_special_tokens="id")
    assert re.findall("«(.*?)<", text) == ["a"]


def test_a_run_begun_in_version_2_goes_on_as_its_template_writes(desk, chat):
    talks = [TALK] * 90 + [[*USE[:2], tool({"found": None}), assistant("</s>")]]
    source = desk.write("a.jsonl", lines(*({"messages": it, "label": False} for it in talks)))
    job = {"chat": True, "shuffle_buffer": 0, "shard_size": 9000}
    desk.tokenize(source, **job, part=(0, 2), lenient=True, literal_special_tokens="id")
    path = desk.out / "_unfinished/plan.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    assert desk.tokenize(source, **job).finished
    assert ids_of(desk.out) == load(desk.folder).apply_chat_template(talks)["input_ids"]


@pytest.mark.parametrize("name", ["own", SMOL])
def test_a_special_tokens_spelling_in_a_message_stays_text(desk, chat, name):
    tokenizer = load(name := desk.folder if name == "own" else name)
    special = tokenizer.all_special_tokens
    talks = random_talks(40, [" ", "\n", "a", " the", *special])
    talks = [[it | {"content": f".{it['content']}"} for it in talk] for talk in talks]
    desk.tokenize(desk.write("a.jsonl", lines(*talks)), tokenizer=name, shuffle_buffer=0)
    for ids, talk in zip(ids_of(desk.out), talks, strict=True):
        numbered = [it | {"content": f"@{number}@"} for number, it in enumerate(talk)]
        frame, expected = tokenizer.apply_chat_template(numbered, tokenize=False), []
        for piece in re.split(f"({'|'.join(map(re.escape, special))})", frame):
            text = re.sub(r"@(\d)@", lambda it, talk=talk: talk[int(it[1])]["content"], piece)
            as_text = {"add_special_tokens": False, "split_special_tokens": piece not in special}
            expected += tokenizer.encode(text, **as_text)
        assert ids == expected


def test_a_spelling_moves_no_target_and_is_refused_where_it_may_be_meant(desk, chat):
    talk = [user("</s>"), calling("f", '{"x": "\\u003c|end|>"}'), tool("<s>"), assistant("a</s>b")]
    [text] = chat(lines(talk), "chatml")
    assert re.findall("«(.*?)»", text) == ['<call>f{"x": "<|end|>"}</call><|end|>', "a</s>b<|end|>"]
    assert [it for it in ids_of(desk.out)[0] if it > 255] == [258, 259] * 4
    formatted = lines([user("q"), assistant("a<|end|>")])
    with pytest.raises(
        DataError, match=r"line 1: an answer begins or ends.*tokens id.*tokens text"
    ):
        chat(formatted)
    for choice, ends in [("text", 2), ("id", 3)]:
        chat(formatted, literal_special_tokens=choice)
        assert ids_of(desk.out)[0].count(259) == ends
    with pytest.raises(DataError, match="</s>, which cannot stay text"):
        chat(lines([user("</s>\U00100000"), assistant("a")]))


@pytest.mark.parametrize(
    "record",
    [
        [user("q"), assistant("a", reasoning="r")],
        [user("q"), assistant("a", reasoning_content="r")],
        [user("q"), assistant("<think>r</think>\na")],
        [user("q"), assistant([{"type": "thinking", "thinking": "r"}, {"text": "a"}])],
        {"question": "q", "reasoning": "r", "answer": "a"},
    ],
    ids=str,
)
def test_reasoning_goes_where_the_template_reads_it(chat, record):
    assert chat(lines(record), THINKS)[0].endswith("«(r)a<|end|>»\n")


def test_a_turn_whose_reasoning_is_stripped_is_no_target(chat):
    talk = [user("q"), assistant("a", reasoning="why"), user("p"), assistant("b", reasoning="r")]
    [text] = chat(lines(talk), THINKS.replace("if message.thinking", "if loop.last"))
    assert re.findall("«(.*?)»", text) == ["(r)b<|end|>"]
    with pytest.raises(DataError, match="leaves out an answer's reasoning"):
        chat(lines([*talk[:3], assistant("b")]), "chatml")


def test_null_content_is_not_written_as_none(chat):
    [text] = chat(lines(USE[:2]), TEMPLATES["chatml"].replace(" or ''", ""))
    assert "None" not in text


def test_a_run_begun_in_version_3_keeps_its_rules_and_its_columns(desk, chat):
    talk = [user("q"), assistant("a", loss=False), user("p"), assistant("")]
    source = desk.write("a.jsonl", lines(*[{"messages": talk, "tools": [{"name": "f"}]}] * 200))
    desk.tokenize(source, shard_size=9000, part=(0, 2), train_on="all")
    plan = json.loads((desk.out / "_unfinished/plan.json").read_text())
    plan["plan"]["kept"] = base64.b64encode(pa.schema([]).serialize()).decode()
    del plan["settings"]["kind"], plan["chat"]["template"]
    plan["settings"]["train_on"] = "assistant"
    shutil.rmtree(desk.out)
    desk.write("out/_unfinished/plan.json", json.dumps(plan | {"version": 3}))
    desk.tokenize(source, shard_size=9000, chat=True)
    [text] = set(shown(desk.out))
    assert '[{"name": "f"}]' in text
    assert re.findall("«(.*?)<", text) == ["a", ""]
    assert table_of(desk.out).column_names == ["input_ids", "labels"]


def test_the_last_answer_ends_in_the_tag_that_ends_the_others(chat):
    template = (
        "{% for it in messages %}{{ '<|start|>' if it.role == 'user' else '<|call|>' }}"
        "{{ it.content }}{% endfor %}{% if add_generation_prompt %}<|call|>{% endif %}"
    )
    assert chat(lines([user("q"), assistant("a"), user("p"), assistant("b")]), template) == [
        "<|start|>q<|call|>«a<|start|>»p<|call|>«b<|start|>»"
    ]
    whole = chat(lines([user("q"), assistant("a")]), train_on="all")
    assert whole == ["«<|start|>q<|call|>a<|start|>»"]


def test_a_template_is_told_the_date(chat):
    days = [datetime.date.today()]
    [text] = chat(lines(TALK), "{{ strftime_now('%Y-%m-%d') }}" + TEMPLATES["chatml"])
    assert text[:10] in map(str, [*days, datetime.date.today()])


def test_a_real_model_gives_the_ids_of_apply_chat_template(desk, chat):
    """Its class in transformers splits white space before a digit unlike its tokenizer.json."""
    talks = random_talks(
        100, [" ", "  ", "\n\n", "1.", "23", " the", "word", "'s", "?", "語", "\t"]
    )
    desk.tokenize(desk.write("a.jsonl", lines(*talks)), tokenizer=SMOL, chat=True, shuffle_buffer=0)
    tokenizer = load(SMOL)
    assert ids_of(desk.out) == tokenizer.apply_chat_template(talks)["input_ids"]
    for text, talk in zip(shown(desk.out, tokenizer.decode), talks, strict=True):
        answers = [it["content"] + "<|im_end|>" for it in talk if it["role"] == "assistant"]
        # The header's line break may share a token with the answer's first white space.
        targets = re.findall("«(.*?)»", text, re.DOTALL)
        assert all(it in (said, f"\n{said}") for it, said in zip(targets, answers, strict=True))


@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3", "llama3_1", "mistral", "gemma3", "gptoss", "deepseekv3", "cohere2"]
)
def test_real_templates_give_the_targets_that_trl_marks(desk, chat, name):
    folder = Path(needs.module("trl").__file__).with_name("chat_templates")
    marked = (folder / f"{name}_training.jinja").read_text()
    config = desk.folder / "tokenizer_config.json"
    special = sorted({*re.findall(r"<[|\uff5c][^<>\s]+>|<\w+_of_turn>", marked)})
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"extra_special_tokens": special})
    )
    talk = [system("S"), user("q"), assistant("a"), user("p"), assistant("b")]
    talks = [talk, [user("q"), calling("add", {"x": 1}, ""), *USE[2:]]][: 1 + ("qwen" in name)]
    template = desk.write("t.jinja", re.sub(r"(end)?generation(?= *-?%})", r"\1with", marked))
    source = desk.write("a.jsonl", lines(*talks))
    desk.tokenize(source, chat=True, chat_template=template, shuffle_buffer=0)

    tokenizer = load(desk.folder)
    theirs = tokenizer.apply_chat_template(
        talks, chat_template=marked, return_assistant_tokens_mask=True
    )
    assert ids_of(desk.out) == theirs["input_ids"]
    for row, mask in zip(table_of(desk.out).to_pylist(), theirs["assistant_masks"], strict=True):
        pairs = zip(row["input_ids"], row["labels"], mask, strict=True)
        differing = [token for token, label, flag in pairs if (label != -100) != flag]
        assert set(differing) <= {ord("\n")}  # TRL adds the line break after a turn.
