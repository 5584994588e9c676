"""Training under torchtitan 0.3 or 0.4."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tokenlane.errors import ConfigError, DataError
from tokenlane.recipe import read_settings, read_sources
from tokenlane.torch.dataset import Dataset

__all__ = ["DataLoader"]

# From 0.4 on, a micro-batch is one flat row, in a class of torchtitan's.
IS_FLAT = importlib.util.find_spec("torchtitan.components.data") is not None
if IS_FLAT:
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
        """A tokenlane recipe. Its global_batch_size, if it has one, is the sequences in a step."""
        held_out: bool = False
        """Read the holdouts of its sources, for validation."""
        exclude_files: list[str] = field(default_factory=list)
        """Files to go on without."""
        repeat: bool = True
        infinite: bool = True
        """The validator turns off one of these two, for a single pass."""

    def __init__(self, config: Config, *, dp_world_size: int, dp_rank: int, **sizes: Any) -> None:
        seq_len = sizes["max_context_length" if IS_FLAT else "seq_len"]
        tokens = (
            sizes["num_tokens_per_microbatch"] if IS_FLAT else sizes["local_batch_size"] * seq_len
        )
        self.config, self.rows, self.ends_step = config, tokens // seq_len, True
        self.max_num_documents = getattr(config, "max_num_documents", None)
        settings, sources = read_settings(config.recipe), read_sources(config.recipe)
        if tokens % seq_len or settings.get("seq_len", seq_len) != seq_len:
            raise ConfigError(
                f"{config.recipe}: has seq_len={settings.get('seq_len', seq_len)}, and torchtitan "
                f"wants sequences of {seq_len}, with {tokens} tokens in a micro-batch. Make the "
                "first two equal, and the last a multiple of them."
            )
        if config.held_out:
            sources = {name: it.held_out() for name, it in sources.items() if it.selection.holdout}
            if not sources:
                raise ConfigError(f"{config.recipe}: no source has a holdout. Give one holdout=.")
        if config.held_out or not settings.keys() & {"batch_size", "global_batch_size"}:
            settings |= {"batch_size": self.rows, "global_batch_size": None}
        settings = {"cross_documents": False, "stored_targets": True} | settings
        settings |= {"seq_len": seq_len, "micro_batch_size": self.rows, "format": "shifted"}
        settings |= {"include": ["attention_mask"], "flatten": False, "dtype": torch.int64}
        settings |= {"repeat": config.repeat and config.infinite, "device": None}
        settings |= {"rank": dp_rank, "world_size": dp_world_size}
        settings |= {"pin_memory": torch.cuda.is_available()}
        self.dataset = Dataset(sources, **settings)
        self.dataset.exclude(files=config.exclude_files)

    def __iter__(self) -> Iterator[Any]:
        for item in self.dataset.stream():
            if len(item["input_ids"]) != self.rows:
                raise ConfigError(
                    f"{self.config.recipe}: a rank's share of step {item.step:,} is no multiple of "
                    f"torchtitan's micro-batch of {self.rows} sequences. Change one of them."
                )
            self.ends_step = item.ends_step
            inputs = {"input": item["input_ids"], "positions": item["position_ids"]}
            yield self.flattened(item) if IS_FLAT else (inputs, item["labels"])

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
                f"{self.config.recipe}: torchtitan's step has ended inside one of the recipe's, so "
                "a resume would repeat data. Make the recipe's batch size torchtitan's, or leave "
                "it out."
            )
        return self.dataset.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dataset.load_state_dict(state_dict)
        self.ends_step = True

    def close(self) -> None:
        self.dataset.close()
