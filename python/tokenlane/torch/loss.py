"""A mean loss that stays right when ranks have unequal numbers of targets, or none."""

import torch
import torch.distributed as dist

from tokenlane._config.targets import IGNORED_LABEL


def targets_per_rank(
    labels: torch.Tensor | int, group: "dist.ProcessGroup | None" = None
) -> torch.Tensor:
    """What to divide a rank's summed loss by: the ranks' mean count of targets, and never 0.

    Gradients that are averaged over the ranks, as by DDP, are then those of the mean over all the
    step's targets. A batch of only padding adds nothing. Every rank must make the call.

    Args:
        labels: With -100 where a token is no target. Or their count, such as `item.step_targets`.
        group: The data-parallel ranks. By default the job's.
    """
    count = torch.tensor(labels) if isinstance(labels, int) else (labels != IGNORED_LABEL).sum()
    ranks = 1
    if dist.is_available() and dist.is_initialized():
        # Such as "cuda:nccl" or "cpu:gloo,cuda:gloo", whatever the group's backend is called.
        devices = [it.partition(":")[0] for it in dist.get_backend_config(group).split(",")]
        if count.device.type not in devices:
            count = count.to(devices[0])
        dist.all_reduce(count, group=group)
        ranks = dist.get_world_size(group)
    return count.clamp(min=1) / ranks
