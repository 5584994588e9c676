"""A `collate_fn` for sequences in NumPy arrays, which is quicker than torch's default."""

import numpy as np
import torch

from contest.job import Ids


def stack(sequences: list[Ids]) -> torch.Tensor:
    return torch.from_numpy(np.array(sequences, np.int32))
