"""What a record says is what is trained on, or it is a bad record."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_kit import TEMPLATES, assistant, calling, lines, save, shown, spell, system, tool, user
from text_kit import table_of

import needs
from tokenlane import ConfigError, DataError, TokenlaneWarning

pytestmark = pytest.mark.filterwarnings("error::tokenlane.TokenlaneWarning")

ASKED, YES, NO = user("q"), assistant("yes"), assistant("no")
TALK, LONGER = [ASKED, YES], [ASKED, NO, user("p"), YES]
NAMED = {"x": {"type": "boolean"}}
TOOL = {"name": "f", "parameters": {"type": "object", "properties": NAMED}}
CALLED = {"messages": [ASKED, calling("f", {"x": True})], "tools": [TOOL]}
THOUGHT = [ASKED, assistant("yes", reasoning_content="why")]
THINKS = TEMPLATES["chatml"].replace("{{ message.c", "{{ message.reasoning_content }}{{ message.c")
METADATA = {"id": 0, "source": "s", "category": "c", "score": 0, "model": "m", "prompt_id": "i"}


def called(**call):
    return {"messages": [ASKED, assistant("", tool_calls=[{"name": "f", **call}])], "tools": [TOOL]}


def reasons_for(desk, records, **settings):
    """Why each record is bad. Under `lenient` none is."""
    good = {"chosen": TALK, "rejected": [ASKED, NO], "messages": TALK}
    source = desk.write("b.jsonl", lines(*records, good))
    desk.tokenize(source, out := desk.folder / "bad", skip_bad=True, **settings)
    listed = [*map(json.loads, (out / "_bad_records.jsonl").read_text().splitlines())]
    assert [it["line"] for it in listed] == [*range(1, len(records) + 1)]
    return [it["reason"] for it in listed]


def test_other_spellings_give_the_tokens_of_the_usual_one(chat):
    details = [{"type": "reasoning.text", "text": "why"}, {"data": "encrypted"}]
    calls = json.dumps([{"name": "f", "arguments": {"x": True}}])
    masked = [ASKED, NO | {"weight": 0}, *LONGER[2:]]
    alike = [
        *((called(**{it: {"x": True}}), CALLED) for it in ("args", "parameters", "input")),
        ({"messages": CALLED["messages"], "available_tools": [TOOL], "functions": [TOOL]}, CALLED),
        ([ASKED | {"tools": [TOOL]}, assistant(None, function_calls="f(x=true)")], CALLED),
        ([ASKED | {"functions": json.dumps([TOOL])}, assistant("", function_calls=calls)], CALLED),
        ({"query": "q", "tools": [{"name": "f", "parameters": NAMED}], "answers": calls}, CALLED),
        ([ASKED, YES | {"think": "why"}], THOUGHT),
        ([ASKED, YES | {"reasoning_details": details}], THOUGHT),
        ([ASKED, YES | {"reasoning_details": details, "reasoning": "why"}], THOUGHT),
        ({"messages": TALK, "reasoning": "why"}, THOUGHT),
        ({"Question": "q", "Complex_CoT": "why", "Response": "yes"}, THOUGHT),
        ({"question": "q", "rationale": "why", "answer": "yes"}, THOUGHT),
        ({"question": "q", "rationale": "yes", "answer": "yes"}, TALK),
        ([ASKED, assistant(None, refusal="yes")], TALK),
        ([ASKED, YES | {"refusal": None, "label": "helpful", "think": True}], TALK),
        ({"messages": TALK, "prompt": " Q", "images": [], "weight": 0.5, **METADATA}, TALK),
        ({"instruction": None, "question": "q", "output": "yes", "answer": "other"}, TALK),
        ({"question": "q", "passage": "p", "answer": False}, [user("q\n\np"), assistant("false")]),
        ([ASKED, NO | {"label": False}, *LONGER[2:]], masked),
        ({"messages": LONGER, "loss_mask": [0, 0, 0, 1]}, masked),
    ]
    given, usual = zip(*alike, strict=True)
    assert chat(lines(*given), THINKS) == chat(lines(*usual))


def test_a_known_field_that_is_not_read_makes_a_bad_record_unless_lenient(desk, chat):
    answered = {"prompt": "q", "response": "yes"}
    records = {
        "prompt": {"prompt": "other", "question": "q", "response": "yes"},
        "choices": answered | {"choices": [7, 8]},
        "passage": answered | {"passage": "other"},
        "input": answered | {"input": '{"n": 1}'},
        "instruction": {"instruction": "other", "conversations": TALK},
        "history": {"messages": TALK, "history": [["other", "turn"]]},
        "reasoning": {"messages": LONGER, "reasoning": "of which answer?"},
        "system_prompt": {"messages": TALK, "system": "one", "system_prompt": "other"},
        "documents": {"messages": TALK, "documents": [{"title": "t", "text": "other"}]},
        "images": {"messages": TALK, "images": ["a.png"]},
        "weight": {"messages": TALK, "weight": 0},
        "loss_mask": {"messages": TALK, "loss_mask": [0, 1, 1]},
        "thinking": [ASKED, THOUGHT[1] | {"thinking": "other"}],
        "refusal": [ASKED, YES | {"refusal": "other"}],
        "value": [ASKED | {"value": "other"}, YES],
        "audio": [ASKED | {"audio": "a.wav"}, YES],
    }
    assert len(chat(lines(*records.values()), THINKS, lenient=True)) == len(records)
    for name, reason in zip(records, reasons_for(desk, records.values(), chat=True), strict=True):
        assert f'"{name}"' in reason and "--lenient" in reason


def test_arguments_that_cannot_be_read_make_a_bad_record(desk, chat):
    records = [called(kwargs={"x": 1}), called(arguments={"x": 1}, args={"x": 2})]
    records.append([ASKED, assistant("", function_calls="f(1")])
    names = ["kwargs", "args", "function_calls"]
    for name, reason in zip(names, reasons_for(desk, records, chat=True), strict=True):
        assert f'"{name}"' in reason


def test_stored_images_are_named_as_the_fault(desk, chat):
    source = save(desk, "parquet", {"messages": TALK, "image": {"bytes": b"\xff"}})
    with pytest.raises(DataError, match='"image" is an image'):
        chat(source)
    assert chat(source, lenient=True) == chat(lines(TALK))


def test_a_template_that_reads_documents_or_a_messages_tools_gets_them_as_they_are(chat):
    record = {"messages": TALK, "documents": [{"text": 'a "b"'}]}
    [text] = chat(lines(record), "{{ documents | tojson }}" + TEMPLATES["chatml"])
    assert text.startswith(json.dumps(record["documents"]))
    olmo = Path(needs.module("trl").__file__).with_name("chat_templates") / "olmo3_instruct.jinja"
    talk = [system("S", functions=json.dumps([TOOL])), ASKED]
    talk += [assistant(None, function_calls="f(x='y')"), tool("2") | {"role": "environment"}, YES]
    [text] = chat(lines(talk), olmo.read_text().replace("<|im_", "<|"))
    assert f"S <functions>{json.dumps([TOOL])}</functions>" in text
    assert "«<function_calls>f(x='y')</function_calls>" in text


def test_a_second_reasoning_in_an_answer_is_not_cut_out(chat):
    with pytest.raises(DataError, match="changes an answer"):
        chat(
            lines([ASKED, assistant("<think>r</think>lost<think>s</think>yes")]),
            TEMPLATES["chatml"].replace("content or ''", "content.split('<think>')[-1]"),
        )


def test_with_no_template_the_first_filled_answer_is_the_completion(desk):
    desk.tokenize(
        desk.write("a.jsonl", lines({"prompt": "q", "completion": None, "response": "a"}))
    )
    assert shown(desk.out) == ["q«a»"]


def test_every_pair_has_its_whole_prompt_once(desk, chat):
    strings, earlier = {"chosen": "yes", "rejected": "no"}, "\n\nHuman: q\n\nAssistant:"
    short = [
        {"prompt": "q", "chosen": "q yes", "rejected": "q no", "rationale": "the judge's"},
        {"prompt": "q", "chosen": [YES], "rejected": [ASKED, NO], **METADATA},
        {"prompt": "q", "chosen": TALK, "rejected": [NO]},
        {"context": [ASKED], **strings},
        {"input": {"messages": [ASKED]}, "preferred_output": [YES], "non_preferred_output": [NO]},
        {"chosen": f"{earlier} yes", "rejected": f"{earlier} no"},
        {"prompt": earlier, "chosen": " yes", "rejected": " no"},
    ]
    others = [
        {"prompt": "p", "messages": LONGER[:3], **strings},
        {"prompt": "p", "context": LONGER[:2], **strings},
        {"prompt": "Hi", "chosen": "Hi!", "rejected": "Hi."},
    ]
    chat(lines(TALK), "opens")
    source, out = desk.write("a.jsonl", lines(*short, *others)), desk.folder / "pairs"
    desk.tokenize(source, out, kind="pairs", chat=True, shuffle_buffer=0)
    rows = table_of(out).select(["prompt_ids", "chosen_ids", "rejected_ids"]).to_pylist()
    assert [[*map(spell, it.values())] for it in rows] == [
        *[["<s>User:qBot:", "yes</s>", "no</s>"]] * len(short),
        *[["<s>User:qBot:no</s>User:pBot:", "yes</s>", "no</s>"]] * 2,
        ["<s>User:HiBot:", "Hi!</s>", "Hi.</s>"],
    ]
    bad = {
        '"rejected" begins with another': {"prompt": "q", "chosen": [YES], "rejected": LONGER[2:]},
        '"rejected" has no answer': {"prompt": "q", "chosen": TALK, "rejected": [ASKED]},
        "the prompt is missing": {"chosen": TALK, "rejected": [NO]},
        '"messages" is in no message': {"prompt": "other", "messages": LONGER, **strings},
        '"text" is in no message': {"text": "other", "chosen": TALK, "rejected": [ASKED, NO]},
    }
    for cause, reason in zip(bad, reasons_for(desk, bad.values(), kind="pairs"), strict=True):
        assert cause in reason


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"messages": TALK}, "sft"),
        ({"instruction": "q", "output": "yes"}, "sft"),
        ({"prompt": "q", "chosen": "yes", "rejected": "no"}, "pairs"),
    ],
)
def test_a_text_beside_a_whole_example_needs_the_kind(desk, chat, fields, kind):
    source = save(desk, "csv", {"text": "t", **fields})
    with pytest.raises(ConfigError, match=f"--kind text .* --kind {kind}"):
        desk.tokenize(source)
    for told in ("text", kind):
        summary = desk.tokenize(source, desk.folder / told, kind=told)
        assert (summary.kind, summary.chat, summary.documents) == (told, told == "sft", 1)


def test_a_text_beside_less_than_an_example_is_a_text(desk):
    beside = [{"prompt": "p"}, {"chat": "room"}, {"input": "i", "target": 1}, {"messages": None}]
    source = desk.write("a.jsonl", lines(*({"text": "t", "image": "i", **it} for it in beside)))
    assert desk.tokenize(source).documents == len(beside)


def test_a_run_that_takes_nothing_more_says_why(desk, chat):
    bad = {"messages": TALK, "prompt": "other"}
    source = desk.write("a.jsonl", lines(TALK, bad))
    desk.tokenize(source, skip_bad=True)
    with pytest.warns(TokenlaneWarning, match="give a new folder"):
        assert desk.tokenize(source, lenient=True).already_finished
    with pytest.raises(DataError, match=r'first is line 1 of a.jsonl: its "prompt".*--lenient'):
        chat(lines(bad), skip_bad=True)
    with pytest.raises(DataError, match="there is no record in it"):
        desk.tokenize(desk.write("b.csv", "prompt,chosen,rejected\n"), desk.folder / "none")


def test_a_run_begun_in_version_3_reads_and_cuts_by_its_own_columns(desk, chat):
    """Its plan is made here from a file that lacks the columns which it did not read."""
    talks = [
        [user(f"q{n}"), assistant("", tool_calls=[{"name": "f", "args": {"x": 1}}])]
        for n in range(300)
    ]
    table, job = pa.table({"messages": talks}), {"shard_size": 9000, "shuffle_buffer": 0}
    texts = []
    for stored in (table, table.append_column("rationale", [["why " * 99] * 300])):
        pq.write_table(table, source := desk.folder / "a.parquet")
        desk.tokenize(source, out := desk.folder / str(stored.num_columns), part=(0, 2), **job)
        plan = json.loads((out / "_unfinished/plan.json").read_text())
        for made in [*out.glob("shard-*"), *(out / "_unfinished").glob("[0-9]*.json")]:
            made.unlink()
        (out / "_unfinished/plan.json").write_text(json.dumps(plan | {"version": 3}))
        pq.write_table(stored, source)
        shards = desk.tokenize(source, out, **job).shards
        texts.append(
            (shown(out), [pq.read_metadata(it).num_rows for it in sorted(out.glob("shard-*"))])
        )
        assert shards > 1
    assert texts[0] == texts[1]
    assert "<call>f{}</call>" in texts[0][0][0]
