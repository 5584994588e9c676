"""Train a tiny GPT, stop it at any time, and go on with any number of processes.

    torchrun --nproc-per-node 2 examples/train.py DATA OUT
    srun python examples/train.py DATA OUT

DATA is a recipe, or tokens in any format. A recipe sets seq_len and the global batch size.
Run the same command again to resume from OUT. SIGUSR1 or SIGTERM to any rank makes all of them
save after the same step and exit with 0. The file OUT/done appears once the last step is saved.
If a file of DATA is lost for good, add --lost FILE, and the run goes on with padding for it.
"""

import argparse
import contextlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Before the slow imports, so that an early signal does not kill the process.
signals: list[int] = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: signals.append(number))

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import Tensor, nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402

import tokenlane.torch  # noqa: E402
from tokenlane.recipe import read_settings  # noqa: E402

HEADS = 4


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, mask)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(seq_len, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab_size))

    def forward(self, input_ids: Tensor, position_ids: Tensor) -> Tensor:
        document = (position_ids == 0).cumsum(1)  # A token sees only its own, up to itself.
        mask = (document[:, None, :, None] == document[:, None, None, :]).tril()
        x = self.tokens(input_ids) + self.positions(position_ids)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


def join_job() -> torch.device:
    """Make the process group from the variables of torchrun or srun, or for this process alone."""
    env = os.environ
    if "RANK" not in env and "SLURM_STEP_NUM_TASKS" in env:
        env.update(RANK=env["SLURM_PROCID"], WORLD_SIZE=env["SLURM_STEP_NUM_TASKS"])
        env.update(LOCAL_RANK=env["SLURM_LOCALID"])
        if env["SLURM_STEP_NUM_NODES"] == "1":  # With more, the job script names the first.
            env.setdefault("MASTER_ADDR", "127.0.0.1")
        env.setdefault("MASTER_PORT", str(20000 + int(env["SLURM_JOB_ID"]) % 10000))
    device, backend = torch.device("cpu"), "gloo"
    if torch.cuda.is_available():
        index = int(env.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        device, backend = torch.device("cuda", index), "nccl"
        torch.cuda.set_device(device)
    if "RANK" in env:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    return device


def save(state: dict[str, object], path: Path) -> None:
    """A crash leaves the old file or the new one."""
    with open(path.with_suffix(".partial"), "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def accumulate(model: DistributedDataParallel, items: Iterator[Any]) -> tuple[Tensor, list[int]]:
    """One step's gradients. Gives this rank's part of the mean loss, and its sequences."""
    losses, sequences = [], []
    for item in items:
        if item.micro_step == 0:  # A rank may have few targets, or only padding.
            targets = tokenlane.torch.targets_per_rank(item.step_targets)
        with contextlib.nullcontext() if item.ends_step else model.no_sync():
            logits = model(item["input_ids"], item["position_ids"]).flatten(0, 1)
            loss = functional.cross_entropy(logits, item["labels"].flatten(), reduction="sum")
            (loss / targets).backward()
        losses.append(loss.detach() / targets)
        sequences += item["sequence_ids"].tolist()
        if item.ends_step:
            break
    return torch.stack(losses).sum(), sorted(sequences)


def train(args: argparse.Namespace, device: torch.device) -> None:
    checkpoint, index = args.out / "checkpoint.pt", args.out / "data.index"
    settings = {
        "micro_batch_size": args.micro_batch_size,  # A rank's share comes in items of this size.
        "format": "shifted",
        "cross_documents": False,
        "include": ["sequence_ids"],
        "device": device,
        "pin_memory": device.type == "cuda",
    }
    if args.lost:
        settings["index"] = index  # It still knows their counts, and so the order.
    if args.data.endswith((".yaml", ".yml", ".toml", ".json")):
        dataset = tokenlane.torch.Dataset.from_recipe(args.data, **settings)
        seq_len = read_settings(args.data)["seq_len"]
    else:
        seq_len = args.seq_len
        dataset = tokenlane.torch.Dataset(
            args.data, seq_len, global_batch_size=args.global_batch_size, **settings
        )
    torch.manual_seed(0)
    model = GPT(args.vocab_size, seq_len, args.width, args.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    parts = {"model": model, "optimizer": optimizer, "data": dataset}

    args.out.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, "cpu", weights_only=True).items():
            parts[name].load_state_dict(state)
    dataset.exclude(files=args.lost)
    first = dataset.rank == 0
    if first:
        print(f"starting at step {dataset.step} on {dataset.world_size} ranks", flush=True)
        (args.out / "done").unlink(missing_ok=True)
        if not args.lost:
            dataset.save_index(index)

    parallel = DistributedDataParallel(model)
    items = dataset.stream()
    for step in range(dataset.step, args.steps):
        loss, sequences = accumulate(parallel, items)
        optimizer.step()
        optimizer.zero_grad()

        # A signal reaches the ranks at different times, so they agree on it along with the loss.
        sums = torch.stack([loss / dataset.world_size, loss.new_tensor(len(signals))])
        dist.all_reduce(sums)
        mean_loss, stopping = sums.tolist()
        if args.log_steps:
            line = {"step": step, "loss": mean_loss, "sequences": sequences}
            with open(args.out / f"log-{dataset.rank}.jsonl", "a") as log:
                log.write(json.dumps(line | {"world_size": dataset.world_size}) + "\n")
        if first and (stopping or dataset.step % args.save_every == 0 or step + 1 == args.steps):
            save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
            print(f"saved after {dataset.step} steps, loss {mean_loss:.4f}", flush=True)
        if stopping:
            break
    if first and dataset.step >= args.steps:
        (args.out / "done").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a recipe, or a folder, glob or URL of tokens")
    parser.add_argument("out", type=Path, help="the folder to save in and resume from")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--global-batch-size", type=int, default=24)
    parser.add_argument("--micro-batch-size", type=int, default=4)
    parser.add_argument("--seq-len", type=int, default=64)
    parser.add_argument("--vocab-size", type=int, default=50304, help="above the largest id")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--lost", action="append", default=[], help="a file to go on without")
    parser.add_argument("--log-steps", action="store_true", help="write OUT/log-RANK.jsonl")
    train(parser.parse_args(), join_job())
    dist.barrier()  # No rank exits before the checkpoint is written.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
