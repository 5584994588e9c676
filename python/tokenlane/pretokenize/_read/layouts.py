"""The names that records give to their fields, and the sets of them that make an example."""

import itertools
from collections.abc import Collection

from tokenlane._config.targets import MARGIN
from tokenlane.pretokenize._settings import RecordKind

MESSAGES = ("messages", "conversations", "conversation", "dialog", "dialogue", "chat")
QUESTIONS = ("instruction", "question", "query", "problem", "prompt", "input", "inputs")
ANSWERS = ("completion", "output", "response", "solution", "answer", "target", "targets")
# A question's name and its answer's, of which the first that a record fills is read.
EXCHANGES = [
    ("prompt", "completion"),
    ("instruction", "output"),
    *itertools.product(QUESTIONS, ANSWERS),
    ("human", "assistant"),
    ("user", "assistant"),
]
PAIRS = [
    ("chosen", "rejected"),
    ("chosen_response", "rejected_response"),
    ("response_chosen", "response_rejected"),
]
CONTEXT = ("input", "context")
ONLY_CHECKED = ("choices", "options", "passage")  # Each must be in a message already.
SYSTEM = ("system", "system_prompt", "system_message")
TOOLS = ("tools", "functions")
REASONING = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_text")
EXTRAS = (*CONTEXT, *SYSTEM, *TOOLS, "history", "chat_template_kwargs")

_TEXT, _SFT = [("text",)], [*zip(MESSAGES), *EXCHANGES]
_LAYOUTS: dict[RecordKind | None, list[tuple[str, ...]]] = {
    "text": [*_TEXT],
    "sft": _SFT,
    "pairs": [*PAIRS],
    None: [*_TEXT, *_SFT, *PAIRS],
}
_BESIDE = {*EXTRAS, *MESSAGES, *QUESTIONS, *REASONING, *ONLY_CHECKED, "label"}
FIELDS = {kind: _BESIDE.union(*layouts) for kind, layouts in _LAYOUTS.items()}
"""All that are read of a record of each kind, or of any."""
FIELDS[None].add(MARGIN)


def has_layout(kind: RecordKind | None, fields: Collection[str]) -> bool:
    return any(map({*fields}.issuperset, _LAYOUTS[kind]))
