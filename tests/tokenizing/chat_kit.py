"""Small chat templates of the usual kinds, and ways to read ids and labels back as text."""

import csv
import io
import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
from text_kit import byte_tokenizer, table_of

SPECIAL = {256: "<s>", 257: "</s>", 258: "<|start|>", 259: "<|end|>", 260: "<|call|>"}

_CALLS = (
    "{% for call in message.tool_calls or [] %}"
    "<call>{{ call.function.name }}{{ call.function.arguments | tojson }}</call>{% endfor %}"
)
TEMPLATES = {
    "chatml": (
        "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
        "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content or '' }}"
        + _CALLS
        + "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    ),
    "marked": (
        "{% for message in messages %}<|start|>{{ message.role }}\n"
        "{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|end|>"
        "{% endgeneration %}{% else %}{{ message.content }}<|end|>{% endif %}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    ),
    # Only the last turn keeps its reasoning, and gets an empty one if it has none.
    "strips": (
        "{% for message in messages %}<|start|>{{ message.role }}\n"
        "{% if message.role != 'assistant' %}{{ message.content }}"
        "{% elif not loop.last %}{{ message.content.split('</think>')[-1].lstrip() }}"
        "{% elif '</think>' in message.content %}{{ message.content }}"
        "{% else %}<think></think>{{ message.content }}{% endif %}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n"
        "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
    ),
    # The generation prompt opens a reasoning that no stored turn has.
    "opens": (
        "{{ bos_token }}{% for message in messages %}{% if message.role == 'assistant' %}"
        "Bot:{{ message.content.split('</think>')[-1] }}{{ eos_token }}"
        "{% else %}User:{{ message.content }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}Bot:<think>{% endif %}"
    ),
    # No generation prompt, and the system turn goes into the last of the user's.
    "folds": (
        "{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}"
        "{% for message in turns %}{% if (message.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('roles must alternate') }}{% elif message.role == 'user' %}"
        "{{ bos_token }}[INST] {% if loop.revindex <= 2 and messages[0].role == 'system' %}"
        "{{ messages[0].content }}: {% endif %}{{ message.content | trim }} [/INST]"
        "{% else %}{{ ' ' + message.content | trim + ' ' + eos_token }}{% endif %}{% endfor %}"
    ),
    # A call, an earlier answer and the last answer each end with a token of their own.
    "three ends": (
        "{% for message in messages %}<|start|>{{ message.role }}:{{ message.content or '' }}"
        + _CALLS
        + "{% if message.tool_calls %}<|call|>"
        "{% elif loop.last and message.role == 'assistant' %}</s>{% else %}<|end|>{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
    ),
}


def chat_model(folder, template="chatml"):
    """The byte tokenizer as a model's folder, with a template or its name in `TEMPLATES`."""
    byte_tokenizer(folder / "tokenizer.json", adds=("<s>", ""))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "extra_special_tokens": list(SPECIAL.values())[2:],
        "chat_template": TEMPLATES.get(template, template)
        if isinstance(template, str)
        else template,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def turn(role):
    return lambda content, **fields: {"role": role, "content": content, **fields}


system, user, assistant, tool = map(turn, ["system", "user", "assistant", "tool"])


def calling(name, arguments, content=None):
    function = {"name": name, "arguments": arguments}
    return assistant(content, tool_calls=[{"type": "function", "function": function}])


def lines(*records):
    """JSON Lines, in which a list stands for a record's messages."""
    whole = ({"messages": it} if isinstance(it, list) else it for it in records)
    return "".join(json.dumps(record) + "\n" for record in whole)


FORMATS = ["jsonl", "json", "csv", "parquet"]


def save(desk, format, *records):
    name = f"a.{format}"
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), desk.folder / name)
        return desk.folder / name
    if format == "csv":
        rows = [
            [it if isinstance(it, str) else json.dumps(it) for it in r.values()] for r in records
        ]
        csv.writer(text := io.StringIO(), delimiter=";").writerows([records[0], *rows])
        return desk.write(name, "\ufeff" + text.getvalue())
    return desk.write(name, json.dumps(records, indent=1) if format == "json" else lines(*records))


def spell(ids):
    return b"".join(SPECIAL[it].encode() if it > 255 else bytes([it]) for it in ids).decode()


def shown(out, decode=spell):
    """Each conversation's text, with its targets between « and »."""
    texts = []
    for row in table_of(out).to_pylist():
        pairs = list(zip(row["input_ids"], row["labels"], strict=True))
        assert all(label in (token, -100) for token, label in pairs)
        runs = itertools.groupby(pairs, lambda pair: pair[1] != -100)
        texts.append(
            "".join(
                ("«{}»" if target else "{}").format(decode([token for token, _ in run]))
                for target, run in runs
            )
        )
    return texts
