"""One rank of torchtitan with no model: its own config, checkpointer, validator and CP cut."""

import itertools
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed import pipelining

# For parts that no loader meets, 0.4 imports a renderer of chats and two names of torch 2.15.
sys.modules["renderers"] = sys.modules["renderers.configs"] = mock.MagicMock()
for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(pipelining).setdefault(name, object)

import torchtitan.tools.utils  # noqa: E402

torchtitan.tools.utils.device_type = "cpu"

from torchtitan.components.checkpointer import CheckpointManager  # noqa: E402
from torchtitan.distributed import context_parallel  # noqa: E402

from tokenlane.torch.titan import FROM_0_4, DataLoader  # noqa: E402

if FROM_0_4:
    from torchtitan.components.validator import Validator
    from torchtitan.distributed import ParallelismContext
    from torchtitan.models.common.attention.attention import create_varlen_metadata_for_document
    from torchtitan.models.common.decoder_sharding import decoder_input_sharding
else:
    from torchtitan.components.validate import Validator

WIDTH, ROWS, STEP = 16, 2, 8


def sizes_for(width):
    if FROM_0_4:
        return {"max_context_length": width, "num_tokens_per_microbatch": ROWS * width}
    return {"seq_len": width, "local_batch_size": ROWS}


def as_dict(batch):
    return batch.to_input_dict("cpu") if FROM_0_4 else {**batch[0], "labels": batch[1]}


def as_rows(tensors):
    return {key: it.reshape(-1, WIDTH).tolist() for key, it in tensors.items()}


def cutter(peers):
    """Gives this rank's part of a micro-batch's context, flat."""
    ranks = dist.get_world_size()
    if not FROM_0_4:
        mesh = dist.init_device_mesh("cpu", (ranks // peers, peers), mesh_dim_names=("dp", "cp"))
        cut = context_parallel.prepare_context_parallel_input
        return lambda it: cut(it["input"], it["labels"], dict(it), mesh["cp"], "cpu")[0]
    context = ParallelismContext(1, ranks // peers, peers, 1, 1, 1, ranks, False)
    context.build_mesh()

    def cut(tensors):
        with context.activate_spmd():
            balancer = context_parallel.HeadTailCPLoadBalancer.Config()
            order = balancer.build(seq_len=ROWS * WIDTH, attention_metadata=None)
            return context_parallel.shard_tensors(
                dict(tensors),
                input_shardings=decoder_input_sharding(),
                permutation=order.generate_permutation(),
            )["input"]

    return cut


def checkpointer(loader, folder):
    model = torch.nn.Linear(1, 1)
    others = {
        "model_parts": [model],
        "optimizers": model,
        "lr_schedulers": model,
        "sd_adapter": None,
    }
    if FROM_0_4:
        config = CheckpointManager.Config(interval=1)
        others |= {"ema": None, "extra_states": {"dataloader": loader}}
    else:
        config = CheckpointManager.Config(enable=True, interval=1)
        others |= {"dataloader": loader, "states": {}}
    return config.build(**others, base_folder=str(folder))


def one_pass(recipe, place, config):
    held_out = DataLoader.Config(recipe=recipe, held_out=True, **config)
    wanted = Validator.Config(steps=-1, dataloader=held_out)
    names = ["parallelism", "tokenizer", "loss_fn", "metrics_processor"]
    names += ["parallelism_context"] if FROM_0_4 else ["parallel_dims", "validation_context"]
    sizes = {"seq_len": WIDTH, **sizes_for(WIDTH)}
    validator = wanted.build(**dict.fromkeys(names), **place, **sizes)
    loader = validator.dl_config.build(**place, tokenizer=None, **sizes_for(WIDTH))
    return [as_rows(as_dict(it)) for it in loader]


def on_rank(recipe, folder, steps=(), peers=1, validates=False, width=WIDTH, **config):
    place = {"dp_world_size": dist.get_world_size() // peers, "dp_rank": dist.get_rank() // peers}
    if validates:
        return one_pass(recipe, place, config)
    wanted = DataLoader.Config(recipe=recipe, **config)
    loader = wanted.build(**place, tokenizer=None, **sizes_for(width))
    manager, cut = checkpointer(loader, folder), cutter(peers) if peers > 1 else None
    manager.load()
    batches, found = iter(loader), []
    for step in steps:
        found.append([])
        for batch in itertools.islice(batches, STEP // ROWS // place["dp_world_size"]):
            tensors = as_dict(batch)
            found[-1].append(as_rows(tensors) | {"part": cut and cut(tensors).flatten().tolist()})
            if FROM_0_4:
                assert batch.loss_token_counts == (batch.labels != -100).sum()
                assert batch.routing_token_counts.tolist() == [(~batch.padding_mask).sum()]
                assert ((batch.input == 0) == batch.padding_mask)[batch.positions > 0].all()
                create_varlen_metadata_for_document(  # It asserts the caps.
                    batch.positions,
                    padding_mask=batch.padding_mask,
                    max_num_documents=loader.max_num_documents,
                    max_context_length=width,
                )
        manager.save(step)
    manager.close()
    loader.close()
    return found
