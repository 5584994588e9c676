"""The spellings of particular tools and data sets, put into those that the readers know."""

import ast
import contextlib
import json
import re
from typing import Any

from tokenlane.pretokenize._chat.messages import (
    BLANK,
    Message,
    Record,
    first_of,
    is_turn,
    parsed,
    read_turns,
    shown,
    texts_of,
    wrapped,
)
from tokenlane.pretokenize._read import layouts
from tokenlane.pretokenize._read.records import BadRecordError

_ARGUMENTS = ("arguments", "args", "parameters", "input", "params")
_JSON_WORDS = {"true": True, "false": False, "null": None}
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def usual_example(record: Record) -> Record:
    """The fields to replace in xLAM's records, whose `answers` are calls."""
    if not all(record.get(it) not in BLANK for it in layouts.CALLS):
        return {}
    tools = [wrapped(it, "a tool") for it in parsed(record["tools"], '"tools"', list)]
    for function in (it["function"] for it in tools):
        named = function.get("parameters")
        if isinstance(named, dict) and all(isinstance(it, dict) for it in named.values()):
            function["parameters"] = {
                "type": "object",
                "properties": named.get("properties", named),
            }
    answer = {"role": "assistant", "content": "", "tool_calls": record["answers"]}
    return {"tools": tools, "targets": [answer]}


def usual_pair(record: Record) -> Record:
    """The fields to replace where the prompt is OpenAI's `input`, a `context`, or a transcript."""
    usual: Record = {
        name: turns
        for name in ("prompt", *sum(layouts.PAIRS, ()))
        if (turns := _transcript(record.get(name)))
    }
    if "prompt" in usual:  # The answers went on from "Assistant:", with a space.
        answers = (it for it in sum(layouts.PAIRS, ()) if isinstance(record.get(it), str))
        usual = {it: record[it].removeprefix(" ") for it in answers} | usual
        if not usual["prompt"][-1]["value"]:
            usual["prompt"].pop()
    if first_of(record, layouts.MESSAGES):
        return usual
    with contextlib.suppress(BadRecordError):
        if "messages" in (request := parsed(record.get("input"), "", dict)):
            given = {it: request[it] for it in ("messages", "tools") if it in request}
            return usual | given | {"input": None}
    with contextlib.suppress(BadRecordError):
        if (context := parsed(record.get("context"), "", list)) and all(map(is_turn, context)):
            is_answered = read_turns(context)[-1]["role"] == "assistant"
            is_history = is_answered and first_of(record, layouts.QUESTIONS)
            if not record.get(name := "history" if is_history else "messages"):
                usual |= {name: context, "context": None}
    return usual


def _transcript(value: object) -> list[Message]:
    """The turns of a string as hh-rlhf has them. Any other value has none."""
    if not (isinstance(value, str) and _SPEAKER.match(value)):
        return []
    _, *parts = _SPEAKER.split(value)
    return [{"from": who, "value": text} for who, text in zip(parts[::2], parts[1::2], strict=True)]


def usual_answer(answer: Message) -> Message:
    """With its refusal, reasoning, flag and calls under the names that templates read."""
    usual = dict(answer)
    if not any(texts_of(answer)) and isinstance(answer.get("refusal"), str):
        usual["content"] = answer["refusal"] or answer["content"]
    if usual["content"] is None and "tool_calls" not in answer:
        usual["content"] = ""
    thought = text_of_thought(first_of(answer, layouts.THOUGHTS))
    if thought and not first_of(answer, layouts.REASONING):
        usual["reasoning_content"] = thought
    if str(answer.get("label")).lower() == "false":
        usual["weight"] = 0
    if "tool_calls" in answer:
        usual["tool_calls"] = [*map(_with_arguments, answer["tool_calls"])]
    return usual


def text_of_thought(thought: object) -> str:
    """A list is of steps, or of OpenRouter's details, of which encrypted ones have no text."""
    if isinstance(thought, list):
        return "\n\n".join(filter(None, map(text_of_thought, thought)))
    if isinstance(thought, dict):
        return text_of_thought(first_of(thought, ["text", "summary", *layouts.REASONING]))
    return thought if isinstance(thought, str) and thought.lower() not in layouts.EFFORTS else ""


def _with_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    filled = {name: it for name, it in function.items() if it not in (*BLANK, {})}
    arguments = first_of(filled, _ARGUMENTS)
    for name in filled.keys() - {"name", "index", "id", "type", "description"}:
        if filled[name] != arguments and (name in _ARGUMENTS or arguments is None):
            raise BadRecordError(f'a tool call has a "{name}"; give it only "arguments"')
    if arguments is None or "arguments" in filled:
        return call
    rest = {name: it for name, it in function.items() if name not in _ARGUMENTS}
    return call | {"function": rest | {"arguments": arguments}}


def calls_in(written: object) -> list[dict[str, Any]]:
    """OLMo 3's `function_calls`: a line such as `f(x=1)` for each. They may also be in JSON."""
    try:
        if isinstance(written, str) and not written.lstrip().startswith("["):
            written = [*map(_python_call, ast.parse(written.strip()).body)]
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise BadRecordError(f'"function_calls" is {shown(written)}, not a list of calls') from None
    calls = parsed(written, '"function_calls"', list)
    return [_with_arguments(wrapped(it, "a tool call")) for it in calls]


def _python_call(line: ast.stmt) -> dict[str, Any]:
    match line:
        case ast.Expr(ast.Call(function, [], keywords)):
            arguments = {it.arg: ast.literal_eval(_JsonWords().visit(it.value)) for it in keywords}
            return {"name": ast.unparse(function), "arguments": json.loads(json.dumps(arguments))}
    raise ValueError(line)


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node
