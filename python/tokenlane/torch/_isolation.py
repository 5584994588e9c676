"""Finds out, by trying it, whether a model lets the documents of a packed row see each other."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tokenlane._spec.dataset import SHIFTING
from tokenlane._support.warn import warn
from tokenlane.torch._base import refuse_in_new_run
from tokenlane.torch._model_inputs import InputForm, is_causal, is_hybrid, shares_rows, takes_tokens
from tokenlane.torch.dataset import Dataset

_FIRST, _SECOND = 4, 2  # The tokens in the two documents of a trial's row.
_AS_IT_IS = InputForm()


def refuse_documents_that_meet(
    dataset: object, model: Any, training: object, form: InputForm = _AS_IT_IS
) -> None:
    """Every rank must call it, since a sharded model runs on all of them together.

    It reads no batch, and leaves the model and the random state as they were.

    Args:
        model: Only a model of transformers is tried. None if there is none to be reached.
        training: The dataset that the trainer trains on, if any.
        form: That in which the trainer gives the model an item.
    """
    if not isinstance(dataset, Dataset) or dataset._spec.format in SHIFTING:
        return
    if not takes_tokens(model) or not (fault := _fault_if_pieces_meet(dataset, model, form)):
        return
    name = f"the {model.config.model_type} model"
    try:
        meet = leaks_untried(model) or _Trial(dataset, model, form).documents_meet()
    except Exception as error:  # A model may need more inputs, which is no reason not to train.
        if not dataset.rank:
            warn(f"trying {name} on two documents raised {error!r}, so it may be that {fault}")
        return
    if meet:
        refuse_in_new_run(training, f"in {name}, {fault}")


def _fault_if_pieces_meet(dataset: Dataset, model: Any, form: InputForm) -> str | None:
    """With its cure. None if a row has nothing to keep apart, or its documents may meet."""
    run, given = dataset._run, dataset._spec
    is_plain = given.format == "plain"
    if not shares_rows(dataset):
        room = sum(it.units for it in run.blocks) * given.seq_len
        if is_plain or is_causal(model) or dataset.num_tokens >= room:
            return None
        return (
            'tokens see the padding after them. Give format="plain", which has an attention_mask.'
        )
    if given.packing == "concat" or (is_plain and run.spec.packing == "concat"):
        return None  # Running text, as in most pretraining.
    cure = 'Give the dataset packing="rows", with one document in each'
    if is_plain:
        cure = 'Give the dataset format="transformers"'
    elif not dataset._packs_documents:
        cure = "Leave out the dataset's flatten=True"
    other = "train a model that follows position_ids, such as Llama"
    if form.by_row:
        other = (
            "start a process for each GPU, as torchrun does, since DataParallel has no boundaries"
        )
    elif is_hybrid(model):
        other = "install its kernels (causal-conv1d, and flash-linear-attention or mamba-ssm)"
        other += " and give flatten=True" * (not form.one_row and not given.flatten)
    return (
        f"packed documents see each other. {cure}, or {other}. If they may see each other, give "
        'packing="concat".'
    )


class _Trial:
    """Two rows of two documents, with the keys that the dataset's batches have."""

    def __init__(self, dataset: Any, model: Any, form: InputForm) -> None:
        self._model, self._form = model, form
        self._spec = dataset._spec
        self._has_positions = "position_ids" in self._spec.include or dataset._run.format.is_marked
        self._device = next(model.parameters()).device
        batch_size = dataset._run.largest_batch
        # Some kernels keep documents apart only in a single row. But there a model that looks both
        # ways would see the same tokens after a swap, so it always gets two.
        is_joined = self._spec.flatten or batch_size == 1 or form.one_row
        self._one_row = is_joined and is_causal(model)

    def documents_meet(self) -> bool:
        """Whether the second documents' outputs change when the first ones swap rows.

        Each run has the same tokens, so kernels and experts get the same shapes and round alike.
        What noise is left shows when whole rows swap, which changes no document's neighbour.
        """
        vocabulary = self._model.config.get_text_config().vocab_size
        ids = torch.arange(2 * (_FIRST + _SECOND), device=self._device)
        rows = ((ids + vocabulary // 2) % vocabulary).view(2, -1)  # Special ids lie at the ends.
        swapped = torch.cat([rows[:, :_FIRST].flip(0), rows[:, _FIRST:]], dim=1)
        with _leaving_no_trace(self._model, self._device):
            before, after = self._outputs(rows), self._outputs(swapped)
            again = self._outputs(rows) if self._one_row else self._outputs(rows.flip(0)).flip(0)
        change, noise = (after - before).abs().mean(), (again - before).abs().mean()
        return bool(change > 4 * noise + 1e-6 * before.abs().mean())

    def _outputs(self, rows: torch.Tensor) -> torch.Tensor:
        """Those at the second documents' tokens."""
        # Past the user's hooks, which may count batches. A sharded model needs its own.
        run: Callable[..., Any] = self._model if is_sharded(self._model) else self._model.forward
        outputs: torch.Tensor = run(**self._form(self._inputs(rows)))[0]
        if outputs.ndim != 3:
            raise ValueError("it has no output for each token")
        return outputs.reshape(*rows.shape, -1)[:, _FIRST:].float()

    def _inputs(self, rows: torch.Tensor) -> dict[str, Any]:
        shape = (1, -1) if self._one_row else rows.shape
        inputs: dict[str, Any] = {"input_ids": rows.reshape(shape)}
        for_transformers, include = self._spec.format != "plain", self._spec.include
        if for_transformers or self._has_positions:
            positions = rows.new_tensor([*range(_FIRST), *range(_SECOND)] * 2)
            inputs["position_ids"] = positions.view(shape)
        if "attention_mask" in include:
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"], dtype=torch.bool)
        if for_transformers:
            edges = rows.new_tensor([0, *[_FIRST, _SECOND] * 2]).cumsum(0, dtype=torch.int32)
            inputs.update(cu_seq_lens_q=edges, cu_seq_lens_k=edges, use_cache=False)
            inputs.update(max_length_q=_FIRST, max_length_k=_FIRST)
            inputs["seq_idx"] = ((positions == 0).cumsum(0, dtype=torch.int32) - 1).view(shape)
        return inputs


@contextlib.contextmanager
def _leaving_no_trace(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """With no dropout and no gradients. `train()` would not restore parts that differ in mode."""
    training = [module for module in model.modules() if module.training]
    devices = [] if device.type == "cpu" else [device]
    try:
        for module in training:
            module.training = False
        with torch.no_grad(), uncompiled(), torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        for module in training:
            module.training = True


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
