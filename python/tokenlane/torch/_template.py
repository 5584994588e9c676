"""A model is saved with the chat template that it was trained on."""

from typing import Any

from tokenlane._run.tokens import TokenRun
from tokenlane.torch._base import BaseDataset, refuse_in_new_run


def adopt_template(dataset: BaseDataset[Any], processor: Any, args: Any) -> None:
    """Give the trainer's tokenizer or processor the template that the shards record.

    Of several, it keeps its own if that is one of them. Sources that are only mixed in on top of
    `epoch_of` have no say, unless the others record none.
    """
    run = dataset._run
    catalogs = [run.catalogs]
    if isinstance(run, TokenRun):
        catalogs.insert(0, [run.sources[it].catalog for it in run.spec.epoch_of or ()])
    recorded = (
        {
            it.path: it.chat_template
            for of in some
            for it in of.survey.shard_indexes
            if it.chat_template
        }
        for some in catalogs
    )
    templates = next(filter(None, recorded), {})
    if (
        not templates
        or processor is None
        or getattr(processor, "chat_template", None) in templates.values()
    ):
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
