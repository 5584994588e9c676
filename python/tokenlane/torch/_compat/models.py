"""What can be told of a model from outside, with no import of the libraries that made it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def takes_tokens(model: Any) -> bool:
    """Whether it is a model of transformers, or a wrapper of one, that needs only token ids."""
    of_transformers = getattr(model, "main_input_name", None) == "input_ids"
    return of_transformers and not model.config.is_encoder_decoder


def is_causal(model: Any) -> bool:
    """BERT's kin can generate even when they are not set up as decoders."""
    return bool(model.can_generate() and getattr(model.config, "is_decoder", True))


def is_sharded(model: Any) -> bool:
    """Whether calling it gathers weights that its parts need."""
    packages = ("torch.distributed.fsdp", "deepspeed")
    return any(kind.__module__.startswith(packages) for kind in type(model).__mro__)


def leaks_untried(model: Any) -> bool:
    """BigBird knows no documents, and a short row would turn its sparse attention off for good."""
    return getattr(model.config, "attention_type", None) == "block_sparse"


def uncompiled() -> Any:
    """A context in which new shapes do not make a compiled model dynamic. torch 2.6 brought it."""
    return getattr(torch.compiler, "set_stance", contextlib.nullcontext)("force_eager")


def trained_models_in(module: Any) -> Iterator[Any]:
    """The outermost parts that take tokens, have weights to train, and can be called alone."""
    if takes_tokens(module):
        if any(weight.requires_grad for weight in module.parameters()):
            yield module
    elif not is_sharded(module):
        for child in module.children():
            yield from trained_models_in(child)
