"""Train a tiny model in JAX on any number of hosts, and resume on any other.

    srun python examples/train_jax.py DATA OUT

Without Slurm, give each host --coordinator HOST:PORT, --hosts N and its own --host I.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tokenlane

Weights = dict[str, jax.Array]


def mean_loss(weights: Weights, rows: jax.Array, mask: jax.Array) -> jax.Array:
    """Each row has one token more than the model reads, so each input has a label."""
    logits = weights["embedding"][rows[:, :-1]] @ weights["head"]
    chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), rows[:, 1:, None], axis=-1)[..., 0]
    return -(chosen * mask[:, 1:]).sum() / jnp.maximum(mask[:, 1:].sum(), 1)


@jax.jit
def update(weights: Weights, rows: jax.Array, mask: jax.Array) -> tuple[Weights, jax.Array]:
    loss, gradients = jax.value_and_grad(mean_loss)(weights, rows, mask)
    return jax.tree.map(lambda it, gradient: it - gradient, weights, gradients), loss


def train(args: argparse.Namespace) -> None:
    loader = tokenlane.Loader(
        args.data,
        seq_len=args.seq_len,
        global_batch_size=args.global_batch_size,
        lookahead=True,
        rank=jax.process_index(),  # A rank is a host, whatever its devices.
        world_size=jax.process_count(),
    )
    mesh = Mesh(jax.devices(), ["data"])
    by_rows, copied = (NamedSharding(mesh, PartitionSpec(*it)) for it in (["data"], []))
    random = np.random.default_rng(0)
    shapes = {"embedding": (args.vocab_size, 32), "head": (32, args.vocab_size)}
    first = {name: random.standard_normal(it, np.float32) / 10 for name, it in shapes.items()}
    weights = jax.device_put(first, copied)

    with ocp.CheckpointManager(args.out.absolute()) as manager:
        if manager.latest_step() is not None:
            wanted = {"weights": ocp.args.StandardRestore(weights), "data": ocp.args.JsonRestore()}
            saved = manager.restore(manager.latest_step(), args=ocp.args.Composite(**wanted))
            weights = saved["weights"]
            loader.load_state_dict(saved["data"])

        for step, batch in zip(range(loader.step, args.steps), loader.stream(), strict=False):
            rows, mask = (
                jax.make_array_from_process_local_data(by_rows, np.asarray(it))
                for it in (batch.tokens, batch.mask)
            )
            weights, loss = update(weights, rows, mask)
            if jax.process_index() == 0:
                print(f"step {step}: loss {float(loss):.6f}", flush=True)
            if loader.step % args.save_every == 0 or loader.step == args.steps:
                # The first host writes its state, which is the whole job's.
                data = ocp.args.JsonSave(loader.state_dict())
                parts = ocp.args.Composite(weights=ocp.args.StandardSave(weights), data=data)
                manager.save(loader.step, args=parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="files of tokens: a folder, a glob or a URL")
    parser.add_argument("out", type=Path, help="the folder to save in and resume from")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--global-batch-size", type=int, default=24)
    parser.add_argument("--seq-len", type=int, default=64)
    parser.add_argument("--vocab-size", type=int, default=50304, help="above the largest id")
    parser.add_argument("--coordinator")
    parser.add_argument("--hosts", type=int)
    parser.add_argument("--host", type=int)
    args = parser.parse_args()
    method = "deactivate" if args.coordinator else None
    jax.distributed.initialize(
        args.coordinator, args.hosts, args.host, cluster_detection_method=method
    )
    train(args)


if __name__ == "__main__":
    main()
