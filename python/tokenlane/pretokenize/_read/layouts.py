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
    ("preferred_output", "non_preferred_output"),
]
CALLS = ("query", "tools", "answers")  # xLAM's layout.
CONTEXT = ("input", "context", "passage")
ONLY_CHECKED = ("choices", "options", "history", "documents")  # Where they are not read.
SYSTEM = ("system", "system_prompt", "system_message")
TOOLS = ("tools", "functions", "available_tools")
# Templates read the first names. The others are read in a message, and the last in a record too.
REASONING = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_text")
THOUGHTS = ("think", "reasoning_details")
RECORD_REASONING = (*REASONING, *THOUGHTS, "rationale", "complex_cot", "chain_of_thought")
EFFORTS = ("on", "off", "true", "false", "none", "low", "medium", "high")  # Not a reasoning.
WEIGHTS = ("loss_mask", "weight", "loss_weight")
MEDIA = ("image", "images", "image_url", "image_path", "audio", "audios", "video", "videos")
EXTRAS = {*CONTEXT, *SYSTEM, *TOOLS, *WEIGHTS, *MEDIA}
EXTRAS |= {"history", "documents", "chat_template_kwargs", "label"}
# All that are read by a run that began before version 4 of the plan.
EARLIER_LAYOUTS = [*zip(MESSAGES[:3]), *EXCHANGES[:2]]
EARLIER_EXTRAS = {*SYSTEM[:2], *TOOLS[:2], "chat_template_kwargs", "context", "label"}
EARLIER_FIELDS = EARLIER_EXTRAS.union(["input", "history"], *EARLIER_LAYOUTS)

_TEXT, _SFT = [("text",)], [*zip(MESSAGES), *EXCHANGES, CALLS]
_LAYOUTS: dict[RecordKind | None, list[tuple[str, ...]]] = {
    "text": [*_TEXT],
    "sft": _SFT,
    "pairs": [*PAIRS],
    None: [*_TEXT, *_SFT, *PAIRS],
}
_BESIDE = {*EXTRAS, *MESSAGES, *QUESTIONS, *RECORD_REASONING, *ONLY_CHECKED}
FIELDS = {kind: _BESIDE.union(*layouts) for kind, layouts in _LAYOUTS.items()}
"""All that are read of a record of each kind, or of any."""
FIELDS[None].add(MARGIN)
FIELDS["pairs"].add("text")


def has_layout(kind: RecordKind | None, fields: Collection[str]) -> bool:
    return any(map({*fields}.issuperset, _LAYOUTS[kind]))
