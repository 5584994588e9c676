"""A model is saved with the chat template that it was trained on."""

from typing import Any

from tokenlane._catalog.catalog import Catalog
from tokenlane._run.run import Run
from tokenlane._run.tokens import TokenRun
from tokenlane.torch._base import BaseDataset, refuse_in_new_run


def adopt_template(dataset: BaseDataset[Any], processor: Any, args: Any) -> None:
    """Give the trainer's tokenizer or processor the template that the shards record.

    Of several, it keeps its own if that is one of them.
    """
    templates = _recorded(dataset._run)
    if not templates or processor is None:
        return
    if getattr(processor, "chat_template", None) in templates.values():
        return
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
