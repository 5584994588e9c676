"""Conversations as text, in the first form of which the template loses nothing."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.conversation import Conversation
from tokenlane.pretokenize._chat.forms import (
    IN_A_PART,
    INLINE,
    Form,
    has_inline_reasoning,
    in_form,
    in_plainest_form,
)
from tokenlane.pretokenize._chat.messages import (
    LOSS_FLAGS,
    first_of,
    is_target,
    reasoning_of,
    texts_of,
)
from tokenlane.pretokenize._chat.spellings import Spellings
from tokenlane.pretokenize._chat.targets import GARBLES, Rendering
from tokenlane.pretokenize._chat.template import Template
from tokenlane.pretokenize._read.layouts import REASONING, TOOLS
from tokenlane.pretokenize._read.records import BadRecordError
from tokenlane.pretokenize._settings import RULES, TrainOn

_THOUGHT = "qqthoughtqq"
_ASKED, _ANSWER = ({"role": it, "content": f"qq{it}qq"} for it in ("user", "assistant"))
_FUNCTION = {"name": "qqfqq", "arguments": {"qqxqq": "y"}}
_CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": _FUNCTION, "id": "c_1"}]}
_PARAMETERS = {"type": "object", "properties": {"qqxqq": {"type": "string", "description": "x"}}}
_TOOL = {"name": "qqfqq", "description": "f", "parameters": _PARAMETERS}


class Written(NamedTuple):
    """A conversation's text.

    Attributes:
        conversation: In the form that the template was given.
        targets: Ranges of the text's characters.
        losses: What the template spoilt, each as the end of "the chat template ...".
        stripped: How many answers lack the reasoning that they have in the record.
        hides: Whether the text has stand-ins for spellings of special tokens.
    """

    conversation: Conversation
    text: str
    targets: list[tuple[int, int]]
    losses: list[str]
    stripped: int
    hides: bool


class Writer:
    """A template, with what it was found to want. `rules` is as for `Encoder`."""

    def __init__(
        self, template: Template, spellings: Spellings, train_on: TrainOn, rules: int
    ) -> None:
        self._template, self._spellings = template, spellings
        self._train_on, self._rules = train_on, rules

    def write(self, conversations: list[Conversation]) -> list[Written]:
        """All in one form, so that a pair's prompt is the same. Empty if there is nothing to learn.

        Raises:
            BadRecordError: The template refuses every form, or no form's targets can be proved.
        """
        if self._answers(conversations[0]) is None:
            return []
        tried: list[list[Written]] = []
        refusal, last = None, None
        for change in self._changes(conversations):
            try:
                if (changed := [*map(change, conversations)]) != last:
                    last = changed
                    tried.append([*map(self._write, changed)])
            except BadRecordError as error:
                refusal = error
            if tried and self._cost(tried[-1]) == (0, 0):
                break
        if refusal and not tried:
            raise refusal
        return min(tried, key=self._cost)

    def prompt_of(self, written: Written) -> str:
        """What the model is given before it answers. Empty if the user has said nothing yet."""
        messages, prompt, tools, _ = written.conversation
        if all(it["role"] != "user" for it in messages[:prompt]):
            return ""
        return self._template.render(messages[:prompt], tools, prompt=True)

    def _changes(self, conversations: list[Conversation]) -> Iterator[Callable[[Any], Any]]:
        is_new = self._rules == RULES
        if not (is_new and any(map(has_inline_reasoning, conversations)) and self._moves_inline):
            yield lambda it: it
            yield in_plainest_form
        if is_new:
            yield functools.partial(in_form, form=self._form)

    def _cost(self, written: list[Written]) -> tuple[int, int]:
        losses = [loss for it in written for loss in it.losses]
        if self._rules < RULES:
            return self._rules == 3 and GARBLES in losses, 0
        return len(losses), sum(it.stripped for it in written)

    def _answers(self, conversation: Conversation) -> list[int] | None:
        """The numbers of those that are to be learned. None if they are all empty."""
        messages, prompt, _, _ = conversation
        flags = LOSS_FLAGS if self._rules == RULES else ["weight", "train"]
        answers = [n for n, it in enumerate(messages) if n >= prompt and it["role"] == "assistant"]
        if self._train_on != "all":
            answers = [it for it in answers if is_target(messages[it], flags)]
            if not answers:
                raise BadRecordError("it has no answer of the assistant's to train on")
        answers = answers[-1:] if self._train_on == "last" else answers
        filled = [it for it in answers if self._rules < RULES or _says_something(messages[it])]
        return None if answers and not filled else filled

    def _write(self, given: Conversation) -> Written:
        conversation = self._spellings.hidden_in(given)
        rendering, messages = Rendering(conversation, self._template), conversation.messages
        if conversation is not given:
            shown = self._spellings.restored(rendering.text)
            if shown != self._template.render(given.messages, given.tools):
                raise self._spellings.refusal(given)
        if self._rules == RULES:
            rendering.losses += self._passed_over(conversation, rendering.text)
        is_whole = self._train_on == "all"
        if self._rules >= (RULES if is_whole else 3):
            rendering.close()
        text, losses = rendering.text, rendering.losses
        answers = self._answers(conversation) or []
        turns = {it: (0, len(text)) if is_whole else rendering.turn(it) for it in answers}
        stripped = [
            number
            for number, message in enumerate(messages)
            if text.find(_reasoning_in(message), *turns.get(number, (0, len(text)))) < 0
        ]
        last = max((n for n, it in enumerate(messages) if it["role"] == "assistant"), default=0)
        lost = [it for it in stripped if it in turns]
        if last in lost or (
            lost and not (self._form.reasoning or "</think>" in self._template.source)
        ):
            losses.append(f"leaves out {'the last' if last in lost else 'an'} answer's reasoning")
        elif self._rules == RULES:  # By design. Such a turn is not what the model would write.
            turns = {number: it for number, it in turns.items() if number not in lost}
        if not (turns or is_whole):
            raise BadRecordError("the chat template strips the reasoning of its only targets")
        targets = [(0, len(text))] if is_whole else [*turns.values()]
        return Written(
            conversation, text, targets, losses, len(stripped), conversation is not given
        )

    def _passed_over(self, conversation: Conversation, text: str) -> Iterator[str]:
        """The losses of a message's own tools and calls, and of an answer's second reasoning."""
        messages, _, tools, _ = conversation
        for name in (*TOOLS, "function_calls"):
            if any(it.get(name) for it in messages):
                without = [{key: it[key] for key in it if key != name} for it in messages]
                if self._template.render(without, tools) == text:
                    yield f'leaves out the "{name}" of a message'
        said = "".join(texts_of(messages[-1])) if messages[-1]["role"] == "assistant" else ""
        thoughts = said.count("</think>") + bool(first_of(messages[-1], REASONING))
        if thoughts > 1 and any(it.strip() not in text for it in re.split("</?think>", said)):
            yield "changes an answer"

    @functools.cached_property
    def _form(self) -> Form:
        """Found by trying tiny conversations, each of which settles some fields."""
        calls = [
            {"no_text": no_text, "arguments_as_text": as_text, "new_ids": new_ids}
            for new_ids in (False, True)
            for as_text in (False, True)
            for no_text in ("", None)
        ]
        places = [*REASONING, "tool_plan", IN_A_PART, *[INLINE] * (INLINE in self._template.source)]
        thought, result = {"reasoning_content": _THOUGHT}, {"role": "tool", "content": "qqrqq"}
        tools = [{"type": "function", "function": _TOOL}]
        trials: list[tuple[list[Any], Any, list[dict[str, Any]]]] = [
            ([_ANSWER], tools, [{"bare_tools": it} for it in (False, True)]),
            ([_CALL, result, _ANSWER], None, calls),
            ([_CALL | thought], None, [{"reasoning": it} for it in places]),
            ([_ANSWER | thought], None, [{"reasoning": it} for it in places]),
        ]
        form = Form(parts=self._template.wants_parts)
        for turns, offered, choices in trials:
            trial = Conversation([_ASKED, *turns], 0, offered, {})
            forms = (form._replace(**it) for it in choices)
            form = next((it for it in forms if self._text_of(in_form(trial, it))), form)
        return form

    @functools.cached_property
    def _moves_inline(self) -> bool:
        """Whether the template has a place for reasoning, and does not put <think> there itself."""
        answer = _ANSWER | {"content": f"<think>\n{_THOUGHT}\n</think>\n\n{_ANSWER['content']}"}
        trial = Conversation([_ASKED, answer], 0, None, {})
        given, moved = (self._text_of(it) for it in (trial, in_form(trial, self._form)))
        return bool(moved) and "".join(given.split()) != "".join(moved.split())

    def _text_of(self, trial: Conversation) -> str:
        """Empty if the template refuses it or loses a part."""
        with contextlib.suppress(BadRecordError):
            rendering = Rendering(trial, self._template)
            if not rendering.losses and _reasoning_in(trial.messages[-1]) in rendering.text:
                return rendering.text
        return ""


def _reasoning_in(message: dict[str, Any]) -> str:
    """In any form."""
    match message:
        case {"content": [{"thinking": str(thought)}, *_]} | {"tool_plan": str(thought)}:
            return thought.strip()
    return reasoning_of(message)


def _says_something(answer: dict[str, Any]) -> bool:
    return bool(
        first_of(answer, ["tool_calls", "function_calls"])
        or "".join(texts_of(answer)).strip()
        or _reasoning_in(answer)
    )
