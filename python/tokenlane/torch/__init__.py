"""Batches as tensors. A module for each trainer, such as `lightning`, fits them to it."""

from tokenlane._support.extras import require

require("torch", extra="torch", conda="pytorch")

from tokenlane.torch.collate import pad_collate  # noqa: E402
from tokenlane.torch.data_loader import DataLoader  # noqa: E402
from tokenlane.torch.dataset import Dataset  # noqa: E402
from tokenlane.torch.loss import LossBy, targets_per_rank  # noqa: E402
from tokenlane.torch.tables import TableDataset  # noqa: E402

__all__ = ["DataLoader", "Dataset", "LossBy", "TableDataset", "pad_collate", "targets_per_rank"]
