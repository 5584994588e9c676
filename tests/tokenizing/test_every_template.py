"""Each chat template that TRL ships, with tools and reasoning: a record is right, or it is refused.

Each word of a case occurs once. One that begins with A is the assistant's and must be a target, and
one that begins with U must be there and no target. With `-s` the counts are printed.
"""

import contextlib
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from chat_kit import assistant, calling, chat_model, lines, shown, system, tool, user
from text_kit import table_of

import needs

pytestmark = pytest.mark.full

WORD = re.compile(r"[AU]qq[a-z]+")
SPECIAL = re.compile(
    r"<[|\uff5c][^<>\s'\"]+>|<\w+\|>|</?\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</?(?:assistant|user|system)>"
)
SCHEMA = {"type": "object", "properties": {"x": {"type": "string", "description": "Uqqx"}}}
BARE = {"name": "add", "description": "Uqqadds", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": BARE}]
ASKED, AGAIN, RESULT = user("Uqqasked"), user("Uqqagain"), tool("Uqqresult")
FIRST, LAST = assistant("Aqqfirst"), assistant("Aqqlast")
CALL = calling("add", {"x": "Aqqvalue"})
TWO_CALLS = CALL | {"tool_calls": CALL["tool_calls"] + calling("add", {"x": "Aqqb"})["tool_calls"]}
AS_OPENAI = calling("add", '{"x": "Aqqvalue"}')
AS_OPENAI["tool_calls"][0]["id"] = "call_Zx81kQ0pLm27"
SHARED = [
    ("human", "Uqqasked"),
    ("function_call", '{"name": "add", "arguments": {"x": "Aqqvalue"}}'),
    ("observation", "Uqqresult"),
    ("gpt", "Aqqlast"),
]
CASES = {
    "one turn": [ASKED, LAST],
    "two turns": [ASKED, FIRST, AGAIN, LAST],
    "system": [system("Uqqsystem"), ASKED, FIRST, AGAIN, LAST],
    "parts": [
        role([{"type": "text", "text": f"{word}a "}, {"type": "text", "value": f"{word}b"}])
        for role, word in [(user, "Uqq"), (assistant, "Aqq")]
    ],
    "masked turn": [ASKED, assistant("Uqqmasked", loss_mask=0), AGAIN, LAST],
    "spelling": [user("Uqqbefore </s> Uqqafter"), LAST],
    **{
        name: [ASKED, LAST | {name: "Aqqthought"}]
        for name in ("reasoning_content", "reasoning", "thinking")
    },
    "inline reasoning": [ASKED, assistant("<think>\nAqqthought\n</think>\n\nAqqlast")],
    "earlier reasoning": [
        ASKED,
        FIRST | {"reasoning": "Aqqearlier"},
        AGAIN,
        LAST | {"reasoning": "Aqqthought"},
    ],
    "call": [ASKED, CALL, RESULT, LAST],
    "tools": {"messages": [ASKED, CALL, RESULT, LAST], "tools": TOOLS},
    "ends in a call": {"messages": [ASKED, CALL], "tools": TOOLS},
    "two calls": {"messages": [ASKED, TWO_CALLS, RESULT, tool("Uqqother"), LAST], "tools": TOOLS},
    "text and call": {"messages": [ASKED, CALL | FIRST, RESULT, LAST], "tools": TOOLS},
    "reasoning and call": {"messages": [ASKED, CALL | {"reasoning": "Aqqthought"}], "tools": TOOLS},
    "openai": {
        "messages": [ASKED, AS_OPENAI, RESULT | {"tool_call_id": "call_Zx81kQ0pLm27"}, LAST],
        "tools": TOOLS,
    },
    "sharegpt": {
        "conversations": [{"from": name, "value": value} for name, value in SHARED],
        "tools": json.dumps([BARE]),
    },
}
# Where a template takes one spelling of a record, it must take the others.
ALIKE = [
    ["one turn", "two turns", "parts", "masked turn", "spelling"],
    ["reasoning_content", "reasoning", "thinking"],
    ["tools", "openai", "sharegpt"],
]


def faults_in(text, record, special):
    """`text` has its targets between « and »."""
    targets, words = re.findall("«(.*?)»", text, re.DOTALL), WORD.findall(json.dumps(record))
    learned = WORD.findall(" ".join(targets))
    if "Aqqearlier" in words and "Aqqearlier" not in text:
        words, text = [it for it in words if it != "Aqqearlier"], text.replace("Aqqf", "Uqqf")
        words[words.index("Aqqfirst")] = "Uqqfirst"
        learned = [it.replace("Aqqf", "Uqqf") for it in learned]
    yield from (f"{it} is lost" for it in words if it not in text)
    yield from (f"{it} is no target" for it in words if it[0] == "A" and it not in learned)
    yield from (f"{it} is a target" for it in learned if it[0] == "U")
    yield from (f"{it!r} has no stop" for it in targets if not it.endswith(special))
    yield from (f"{it!r} is garbled" for it in targets if re.search(r"\{'|\\\"|None", it))


def test_every_record_is_right_or_refused_with_its_cause(desk):
    transformers, trl = needs.module("transformers"), needs.module("trl")
    templates = sorted(Path(trl.__file__).with_name("chat_templates").glob("*.jinja"))
    source = desk.write("a.jsonl", lines(*CASES.values()))
    right, causes, wrong = Counter(), Counter(), []
    for path in templates:
        chat_model(desk.folder, source_text := path.read_text())
        config = desk.folder / "tokenizer_config.json"
        special = sorted({*SPECIAL.findall(source_text), "</s>"})
        fields = json.loads(config.read_text()) | {"extra_special_tokens": special}
        config.write_text(json.dumps(fields))
        tokenizer = transformers.AutoTokenizer.from_pretrained(desk.folder)
        shutil.rmtree(desk.out, ignore_errors=True)
        summary = desk.tokenize(source, skip_bad=True, shuffle_buffer=0)
        causes.update(summary.reasons)

        names = [[*CASES][line - 1] for line in table_of(desk.out)["input_line"].to_pylist()]
        texts = dict(zip(names, shown(desk.out, decoder_of(tokenizer)), strict=True))
        right.update(names)
        faults = [
            f"{name}: {fault}"
            for name, text in texts.items()
            for fault in faults_in(text, CASES[name], tuple(special))
        ]
        faults += (f"only some of {it}" for it in ALIKE if len({n in texts for n in it}) > 1)
        if "one turn" not in texts or summary.empty:
            faults.append("a plain record is not taken")
        if "call" not in texts and trl.chat_template_utils.supports_tool_calling(tokenizer):
            faults.append("TRL finds that it can call tools")
        faults += differences_from_trl(desk, tokenizer, names.index("two turns"))
        wrong += (f"{path.stem}: {it}" for it in faults)

    print(f"\n{len(templates)} templates, {len(CASES)} cases each: {right.total()} taken")
    for name, count in [*right.items(), ("refused", causes.total()), *causes.most_common()]:
        print(f"{count:6} {name}")
    assert not wrong, "\n".join(wrong)
    assert right.total() + causes.total() == len(templates) * len(CASES)


def differences_from_trl(desk, tokenizer, row):
    """In a plain conversation, and in a pair. Only a tag to stop at may be added."""

    def theirs(messages, **options):
        if "Uqq" not in rendered_or_empty(tokenizer, [ASKED]):
            messages = [
                it | {"content": [{"type": "text", "text": it["content"]}]} for it in messages
            ]
        return tokenizer.apply_chat_template(messages, **options)["input_ids"]

    whole = theirs(CASES["two turns"])
    if whole not in ((ids := table_of(desk.out)["input_ids"][row].as_py()), ids[:-1]):
        yield "the ids are not those of transformers"
    source = desk.write("b.jsonl", lines({"chosen": [ASKED, FIRST], "rejected": [ASKED, LAST]}))
    shutil.rmtree(desk.out)
    desk.tokenize(source)
    [pair] = table_of(desk.out).to_pylist()
    sides = [theirs([ASKED, it]) for it in (FIRST, LAST)]
    prompt = os.path.commonprefix([theirs([ASKED], add_generation_prompt=True), *sides])
    for side, name in zip(sides, ["chosen_ids", "rejected_ids"], strict=True):
        if pair["prompt_ids"] != prompt or side[len(prompt) :] not in (pair[name], pair[name][:-1]):
            yield f"the {name} are not those of TRL"


def rendered_or_empty(tokenizer, messages):
    with contextlib.suppress(Exception):
        return tokenizer.apply_chat_template(messages, tokenize=False)
    return ""


def decoder_of(tokenizer):
    names = {number: it.content.encode() for number, it in tokenizer.added_tokens_decoder.items()}
    return lambda ids: b"".join(names.get(it) or bytes([it]) for it in ids).decode()
