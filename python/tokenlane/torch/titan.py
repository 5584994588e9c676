"""Training under torchtitan 0.3 or 0.4."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tokenlane._spec.recipe import Recipe, overridden
from tokenlane._support.warn import warn
from tokenlane.checkpoint import Checkpoint, from_state_dict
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
        self.max_num_documents: Any = getattr(config, "max_num_documents", None)  # From 0.4.
        self._has_warned = False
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
        self._sources, self._settings = sources, overridden(usual | settings, fixed)
        self._row_cap = self._share_of_cap()
        try:
            self.dataset = self._open(self._row_cap)
        except ConfigError as error:  # "concat" and rows that are packed already take no cap.
            if "max_documents" not in str(error):
                raise
            self.dataset = self._open(None)

    def _share_of_cap(self) -> int | None:
        """The documents that a row may have, so that any micro-batch of rows is within the cap."""
        if not (cap := self.max_num_documents):
            return None
        if (least := self.rows * (self._settings.get("max_documents") or 1)) > cap:
            raise ConfigError(
                f"{self.config.recipe}: a micro-batch of {self.rows} rows may have {least} "
                f"documents, and max_num_documents is {cap}. Raise that."
            )
        return int(cap // self.rows)

    def _open(self, row_cap: int | None) -> Dataset:
        dataset = Dataset(self._sources, **overridden({"max_documents": row_cap}, self._settings))
        for file in self.config.exclude_files:
            try:
                dataset.exclude(files=[file])
            except ConfigError:
                if not self.config.held_out:  # It lacks the files of a source with no holdout.
                    raise
        return dataset

    def __iter__(self) -> Iterator[Any]:
        for item in self.dataset.stream():
            self.ends_step = item.ends_step
            inputs = {"input": item["input_ids"], "positions": item["position_ids"]}
            yield self.flattened(item) if FROM_0_4 else (inputs, item["labels"])

    def flattened(self, item: Mapping[str, torch.Tensor]) -> Any:
        labels, positions = item["labels"].flatten(), item["position_ids"].flatten()
        padding, layers = ~item["attention_mask"].flatten(), self.config.num_mtp_layers
        if self.max_num_documents:
            padding = with_one_run_in_a_row(padding, item["position_ids"])
            positions = self.within_cap(positions, padding)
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

    def within_cap(self, positions: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        """Under "concat" documents may meet, so those past the cap join the one before."""
        starts, spec = positions == 0, self.dataset._run.spec
        over = int((starts & ~padding).sum()) - self.max_num_documents
        if over <= 0:
            return positions
        fault = f"a micro-batch has {over} documents more than max_num_documents"
        cure = f'give the recipe packing="best_fit", max_documents={self._row_cap}'
        if spec.packing != "concat":
            raise DataError(
                f"{fault}={self.max_num_documents}. Raise that. Or, unless the rows are packed "
                f"already, {cure} and allow_changes."
            )
        if not (self._settings.get("packing") or self._has_warned):
            self._has_warned = True
            warn(f"{fault}, so some see each other. To end that, {cure} and allow_changes.")
        places = torch.arange(len(positions))
        starts[places[starts & ~padding & (places % spec.seq_len > 0)][-over:]] = False
        return places - (places * starts).cummax(0).values

    def state_dict(self) -> dict[str, Any]:
        if not self.ends_step:
            raise ConfigError(
                f"torchtitan's step has ended inside one of step_size={self.config.step_size}, so "
                "a resume would repeat data. Make that the sequences in its step, or leave it out."
            )
        return self.dataset.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored: Mapping[str, Any] = Checkpoint.from_bytes(from_state_dict(state_dict)).settings
        if stored.get("max_documents", 0) < (self._row_cap or 0):
            self.dataset.close()
            self.dataset = self._open(None)  # A run with no cap, or a lower one, keeps its rows.
        self.dataset.load_state_dict(state_dict)
        self.ends_step = True

    def close(self) -> None:
        self.dataset.close()


def with_one_run_in_a_row(padding: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """torchtitan takes no more. A piece that only begins with stored padding is a document."""
    width = positions.shape[1]
    in_last_piece = torch.arange(width) >= width - 1 - positions[:, -1:]
    return padding & ((positions > 0) | in_last_piece).flatten()
