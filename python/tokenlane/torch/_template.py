"""A model is saved with the chat template that it was trained on, and stops where that does."""

from typing import Any

import numpy as np

from tokenlane._catalog.catalog import Catalog
from tokenlane._run.run import Run
from tokenlane._run.tokens import TokenRun
from tokenlane.torch._base import BaseDataset, refuse_in_new_run

_ANSWER = "qqanswerqq"


def adopt_template(dataset: BaseDataset[Any], processor: Any, model: Any, args: Any) -> None:
    """Give the trainer's tokenizer or processor the template that the shards record.

    Of several, it keeps its own if that is one of them.
    """
    templates = _recorded(dataset._run)
    if not templates or processor is None:
        return
    if getattr(processor, "chat_template", None) not in templates.values():
        _take_one(templates, dataset, processor, args)
    if getattr(model, "generation_config", None) and processor.chat_template in templates.values():
        _stop_at_end_of_turn(getattr(processor, "tokenizer", processor), model.generation_config)


def _stop_at_end_of_turn(tokenizer: Any, config: Any) -> None:
    """A base model knows only the end of a text. An adapter is saved with the tokenizer alone."""
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _ANSWER}]
    try:
        after = tokenizer.apply_chat_template(turns, tokenize=False).partition(_ANSWER)[2].lstrip()
    except Exception:  # A template may raise anything, as for want of a system turn.
        return
    stops = np.ravel([] if config.eos_token_id is None else config.eos_token_id).tolist()
    for first in tokenizer.encode(after, add_special_tokens=False)[:1]:
        if first in tokenizer.added_tokens_decoder and first not in stops:
            config.eos_token_id, tokenizer.eos_token_id = [first, *stops], first


def _take_one(
    templates: dict[str, Any], dataset: BaseDataset[Any], processor: Any, args: Any
) -> None:
    path, template = next(iter(templates.items()))
    if other := next((of for of, it in templates.items() if it != template), None):
        refuse_in_new_run(
            dataset,
            f"{path} and {other} record different chat templates, and the model can be saved with "
            "only one. Set the tokenizer's chat_template to that one, or tokenize all with it.",
        )
    elif given := getattr(args, "chat_template_path", None):
        refuse_in_new_run(
            dataset,
            f"{path}: records another chat template than chat_template_path={given!r}, so the "
            "model would be saved with one that it has not learnt. Leave that setting out, or "
            "tokenize again with --chat-template.",
        )
    else:
        processor.chat_template = getattr(processor, "tokenizer", processor).chat_template = (
            template
        )


def _recorded(run: Run) -> dict[str, Any]:
    """By the path of each index.json. Those of `epoch_of` alone, if they have any."""

    def of(catalogs: list[Catalog]) -> dict[str, Any]:
        indexes = (it for catalog in catalogs for it in catalog.survey.shard_indexes)
        return {it.path: it.chat_template for it in indexes if it.chat_template}

    if not isinstance(run, TokenRun):
        return of(run.catalogs)
    return of([run.sources[it].catalog for it in run.spec.epoch_of or ()]) or of(run.catalogs)
