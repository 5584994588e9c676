"""Preference pairs, and completions with no template, against what TRL's trainers make of them."""

import json
import random
from types import SimpleNamespace

import pytest
from chat_kit import FORMATS, assistant, calling, lines, save, shown, spell, system, user
from text_kit import index_of, table_of

import needs
from tokenlane import ConfigError, DataError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COLUMNS = ["prompt_ids", "chosen_ids", "rejected_ids"]
ASKED, YES, NO = user("q"), assistant("yes"), assistant("no")
AS_CHAT = ["<s>User:qBot:", "yes</s>", "no</s>"]


@pytest.fixture
def pairs(desk, chat):
    def tokenize(source, out=None, **settings):
        desk.tokenize(source, out, shuffle_buffer=0, **settings)
        rows = table_of(out or desk.out).select(COLUMNS).to_pylist()
        return [[spell(ids) for ids in row.values()] for row in rows]

    chat(lines([ASKED, YES]), "opens")
    desk.out = desk.folder / "pairs"
    return tokenize


def random_pairs(form):
    rng = random.Random(form)

    def text():
        words = [" ", "  ", "\n\n", "1.", "23", " the", "word", "s", "'s", "?", "語"]
        return "".join(rng.choices(words, k=rng.randrange(1, 8))) + rng.choice(["x", "y ", "é\n"])

    for _ in range(40):
        prompt, chosen, rejected = text(), text(), text()
        if "messages" in form:
            earlier = [user(text()), assistant(text())] * rng.randrange(2)
            prompt = [system(text())] * rng.randrange(2) + earlier + [user(prompt)]
            chosen, rejected = [assistant(chosen)], [assistant(rejected)]
        if "implicit" in form:
            yield {"chosen": prompt + chosen, "rejected": prompt + rejected}
        else:
            yield {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def prepared_by_trl(trainer, records, args, *more):
    needs.module("accelerate").PartialState(cpu=True)
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(SMOL)
    dataset = needs.module("datasets").Dataset.from_list(records)
    own = SimpleNamespace(_tokenizer=tokenizer, chat_template=None, completion_only_loss=True)
    return trainer._prepare_dataset(own, dataset, tokenizer, args, *more, "train").to_dict()


@pytest.mark.parametrize("form", ["text", "implicit text", "messages", "implicit messages"])
def test_pairs_have_the_ids_that_trls_dpo_trainer_gives_them(desk, form):
    trl, records = needs.module("trl"), list(random_pairs(form))
    args = trl.DPOConfig(use_cpu=True, bf16=False, max_length=None)
    theirs = prepared_by_trl(trl.DPOTrainer, records, args)
    summary = desk.tokenize(desk.write("a.jsonl", lines(*records)), tokenizer=SMOL)
    ours = table_of(desk.out).sort_by("input_line").to_pydict()
    assert {it: ours[it] for it in COLUMNS} == {it: theirs[it] for it in COLUMNS}
    assert summary.tokens == sum(len(ids) for it in COLUMNS for ids in ours[it])


def test_completions_have_the_ids_and_labels_that_trls_sft_trainer_gives_them(desk):
    trl = needs.module("trl")
    records = [{"prompt": it["prompt"], "completion": it["chosen"]} for it in random_pairs("text")]
    args = trl.SFTConfig(use_cpu=True, bf16=False, max_length=None)
    theirs = prepared_by_trl(trl.SFTTrainer, records, args, False, None)
    desk.tokenize(desk.write("a.jsonl", lines(*records)), tokenizer=SMOL, shuffle_buffer=0)
    ours = table_of(desk.out).to_pydict()
    assert (ours["input_ids"], ours["labels"]) == (theirs["input_ids"], theirs["labels"])
    assert "chat" not in index_of(desk.out)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [ASKED], "chosen": [YES], "rejected": [NO]},
        {"chosen": [ASKED, YES], "rejected": [ASKED, NO]},
        {"prompt": [ASKED], "chosen": [ASKED, YES], "rejected": [ASKED, NO]},
        {"prompt": "q\n", "chosen": [ASKED, YES], "rejected": [ASKED, NO]},
        {"prompt": "q", "chosen": [YES], "rejected": [NO]},
        {"Question": "q", "system": "", "chosen": "yes", "rejected": "no"},
        {"instruction": "q", "chosen_response": "yes", "rejected_response": "no"},
    ],
    ids=str,
)
def test_every_layout_of_a_pair_has_its_prompt_once(desk, pairs, record, format):
    assert pairs(save(desk, format, record)) == [AS_CHAT]


@pytest.mark.parametrize("format", ["jsonl", "parquet", "csv"])
def test_a_pairs_margin_is_kept(desk, pairs, format):
    records = [{"prompt": "q", "chosen": "a", "rejected": "b", "margin": it} for it in (1, 0.5)]
    pairs(save(desk, format, *records))
    assert table_of(desk.out)["margin"].to_pylist() == [1, 0.5]


def test_strings_go_through_the_template_only_with_chat(desk, pairs):
    records = [
        {"prompt": "q:", "chosen": " yes", "rejected": " no"},
        {"prompt": "q:", "chosen": "q: yes</s>", "rejected": "q: no"},
        {"chosen": "q: yes", "rejected": "q: no"},
    ]
    assert pairs(desk.write("a.jsonl", lines(*records))) == [["<s>q:", " yes</s>", " no</s>"]] * 3
    source = desk.write("b.jsonl", lines({"prompt": "q", "chosen": "yes", "rejected": "no"}))
    assert pairs(source, desk.folder / "chat", chat=True) == [AS_CHAT]


def test_a_pair_may_share_no_prompt_and_reject_silence(desk, pairs):
    records = [
        {"chosen": [ASKED, YES], "rejected": [user("p"), NO]},
        {"prompt": [ASKED], "chosen": [YES], "rejected": [assistant("")]},
        {"prompt": [ASKED], "chosen": [assistant("")], "rejected": [NO]},
    ]
    assert pairs(desk.write("a.jsonl", lines(*records))) == [
        ["", "<s>User:qBot:yes</s>", "<s>User:pBot:no</s>"],
        ["<s>User:qBot:", "yes</s>", "</s>"],
    ]
    texts = desk.write("b.jsonl", lines({"chosen": "yes", "rejected": "no"}))
    assert pairs(texts, desk.folder / "texts") == [["<s>", "yes</s>", "no</s>"]]


def test_pairs_beside_a_conversation_need_their_kind(desk, pairs):
    turn = lambda role, text: {"from": role, "value": text}  # noqa: E731
    records = [
        {"prompt": "q", "chosen": [ASKED, YES], "rejected": [ASKED, NO], "messages": [ASKED, YES]},
        {
            "conversations": [turn("human", "q")],
            "chosen": turn("gpt", "yes"),
            "rejected": turn("gpt", "no"),
        },
    ]
    source = desk.write("a.jsonl", lines(*records))
    with pytest.raises(ConfigError, match="--kind pairs, or --kind sft"):
        pairs(source)
    assert pairs(source, kind="pairs") == pairs(source) == [AS_CHAT] * 2


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": [ASKED], "chosen": [YES], "rejected": None}, '"rejected" is missing'),
        ({"prompt": "p", "chosen": [ASKED, YES], "rejected": [ASKED, NO]}, "another prompt"),
        ({"chosen": "yes", "rejected": "no"}, "the prompt is missing"),
        (
            {"prompt": "q", "chosen": [YES], "rejected": [calling("f", {})]},
            "leaves out a tool call",
        ),
        ({"messages": [ASKED, YES]}, "there is no pair"),
    ],
)
def test_a_bad_pair_is_located_and_explained(desk, pairs, record, cause):
    good = [{"chosen": [ASKED, YES], "rejected": [ASKED, NO]}] * 2000
    with pytest.raises(DataError, match=f"a.jsonl, line 2001: .*{cause}"):
        pairs(desk.write("a.jsonl", lines(*good, record)), kind="pairs", skip_bad=False)


def test_a_completion_is_the_target_and_ends_in_one_eos(desk, chat):
    records = [{"prompt": "q:", "completion": it} for it in (" a", " a</s>", "", " </s> b")]
    source = desk.write("a.jsonl", lines(*records))
    assert desk.tokenize(source, shuffle_buffer=0).empty == 1
    assert shown(desk.out) == ["<s>q:« a</s>»", "<s>q:« a</s>»", "<s>q:« </s> b</s>»"]
    assert [it.count(257) for it in table_of(desk.out)["input_ids"].to_pylist()] == [1, 1, 1]


def test_shuffled_shards_of_pairs_open_as_a_preference_dataset(desk, pairs):
    needs.module("trl")
    from tokenlane.torch.trl import preference_dataset

    records = [
        {"prompt": f"{n}:", "chosen": f"y{n}", "rejected": "n" * n, "n": n} for n in range(99)
    ]
    source = desk.write("a.jsonl", "".join(json.dumps(it) + "\n" for it in records))
    assert desk.tokenize(source, keep=["n"], shard_size=2000).shards > 1
    for row in table_of(desk.out).to_pylist():
        n = row["n"]
        assert [spell(row[it]) for it in COLUMNS] == [f"<s>{n}:", f"y{n}</s>", "n" * n + "</s>"]
        assert (row["input_file"], row["input_line"]) == ("a.jsonl", n + 1)
    assert preference_dataset(desk.out, 4).num_rows == 99
