"""Training under torchtitan 0.3 or 0.4."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tokenlane._spec.recipe import Recipe, overridden
from tokenlane.errors import ConfigError, DataError
from tokenlane.torch.dataset import Dataset

__all__ = ["DataLoader"]

# There a micro-batch is one flat row, in a class of torchtitan's.
FROM_0_4 = importlib.util.find_spec("torchtitan.components.data") is not None
if FROM_0_4:
    from torchtitan.components.data import TokenizedTrainingMicrobatch
    from torchtitan.components.data.loader import BaseDataLoader
    from torchtitan.models.deepseek_v3.mtp import get_mtp_token_counts
else:
    from torchtitan.components.dataloader import BaseDataLoader


class DataLoader(BaseDataLoader):  # type: ignore[misc]
    """Set `config.dataloader = DataLoader.Config(recipe="run.yaml")`, and the validator's likewise.

    Its state resumes on any number of ranks. `dataset` has the `stats`, `exclude` and the rest.
    """

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        recipe: str
        """A tokenlane recipe. Its batch size is not used."""
        step_size: int | None = None
        """The sequences in torchtitan's whole step. With it, ranks meet costly rows together."""
        held_out: bool = False
        """Read the holdouts of its sources, for validation."""
        exclude_files: list[str] = field(default_factory=list)
        """Files to go on without."""
        repeat: bool = True
        infinite: bool = True
        """The validator turns off one of these two, for a single epoch."""

    def __init__(self, config: Config, *, dp_world_size: int, dp_rank: int, **sizes: Any) -> None:
        seq_len = sizes["max_context_length" if FROM_0_4 else "seq_len"]
        tokens = (
            sizes["num_tokens_per_microbatch"] if FROM_0_4 else sizes["local_batch_size"] * seq_len
        )
        self.config, self.rows, self.ends_step = config, tokens // seq_len, True
        self.max_num_documents = getattr(config, "max_num_documents", None)
        recipe = Recipe.read(config.recipe)
        settings, sources = recipe.settings, recipe.make_sources()
        if tokens % seq_len or settings.get("seq_len", seq_len) != seq_len:
            raise ConfigError(
                f"{config.recipe}: has seq_len={settings.get('seq_len', seq_len)}, and torchtitan "
                f"wants sequences of {seq_len}, with {tokens} tokens in a micro-batch. Make the "
                "first two equal, and the last a multiple of them."
            )
        repeat = config.repeat and config.infinite and settings.get("repeat", True)
        if config.held_out:
            held = {name: it for name, it in sources.items() if it.holdout}
            sources = {name: it.held_out(keep_weight=repeat) for name, it in held.items()}
            if not sources:
                raise ConfigError(f"{config.recipe}: no source has a holdout. Give one holdout=.")
        step_size = config.step_size or self.rows * dp_world_size
        if step_size % (self.rows * dp_world_size):
            raise ConfigError(
                f"step_size={step_size} is no multiple of {dp_world_size} ranks' micro-batches of "
                f"{self.rows} sequences. Give the sequences in torchtitan's step."
            )
        usual = {"cross_documents": False}
        fixed = {"global_batch_size": step_size, "repeat": repeat, "seq_len": seq_len}
        fixed |= {"micro_batch_size": self.rows, "format": "shifted", "dtype": "int64"}
        fixed |= {"include": ["attention_mask"], "flatten": False, "device": None}
        fixed |= {"rank": dp_rank, "world_size": dp_world_size}
        fixed |= {"pin_memory": torch.cuda.is_available()}
        self.dataset = Dataset(sources, **overridden(usual | settings, fixed))
        for file in config.exclude_files:
            try:
                self.dataset.exclude(files=[file])
            except ConfigError:
                if not config.held_out:  # Validation lacks the files of a source with no holdout.
                    raise

    def __iter__(self) -> Iterator[Any]:
        for item in self.dataset.stream():
            self.ends_step = item.ends_step
            inputs = {"input": item["input_ids"], "positions": item["position_ids"]}
            yield self.flattened(item) if FROM_0_4 else (inputs, item["labels"])

    def flattened(self, item: Mapping[str, torch.Tensor]) -> Any:
        labels, positions = item["labels"].flatten(), item["position_ids"].flatten()
        padding, layers = ~item["attention_mask"].flatten(), self.config.num_mtp_layers
        documents = int(((positions == 0) & ~padding).sum())
        if documents > (self.max_num_documents or documents):
            raise DataError(
                f"a micro-batch has {documents} documents, and max_num_documents is "
                f"{self.max_num_documents}. Raise that: tokenlane does not pack by it."
            )
        targets, routed = get_mtp_token_counts(
            target_mask=labels >= 0,
            positions=positions,
            padding_mask=padding,
            num_mtp_layers=layers,
        )
        return TokenizedTrainingMicrobatch(
            input=item["input_ids"].flatten(),
            labels=labels,
            positions=positions,
            padding_mask=padding,
            loss_token_counts=targets if layers else targets[0],
            routing_token_counts=routed,
        )

    def state_dict(self) -> dict[str, Any]:
        if not self.ends_step:
            raise ConfigError(
                f"torchtitan's step has ended inside one of step_size={self.config.step_size}, so "
                "a resume would repeat data. Make that the sequences in its step, or leave it out."
            )
        return self.dataset.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dataset.load_state_dict(state_dict)
        self.ends_step = True

    def close(self) -> None:
        self.dataset.close()
