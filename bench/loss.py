"""The validation loss of a small language model, trained on a folder of text in each order.

It is a scale model of a real run: ten billion tokens, in steps of 512 rows of 2,048. The lanes
shrink with the rows in a step. A block keeps its number of rows, and an epoch its number of steps.
So the corpus is a random sample of the files, as large as that takes. They are stored sorted by
path, which makes neighbours in storage alike. "order-2-unscaled" is a loader with no setting.

Finished runs are kept, so a benchmark that was stopped goes on. The default sizes suit one core,
and need about 30 MB of text. A GPU is used if there is one. With 1.5 GB of text, try there:

    --rows 64 --seq-len 512 --vocabulary 8192 --width 384 --layers 6 --learning-rate 0.001
"""

import argparse
import dataclasses
import hashlib
import itertools
import json
import statistics
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

import tokenlane
from corpora import DATA

Integers = NDArray[np.int32]

REAL_TOKENS, REAL_ROWS, REAL_SEQ_LEN = 10**10, 512, 2048
STEPS_IN_EPOCH = REAL_TOKENS // (REAL_ROWS * REAL_SEQ_LEN)
PERFECT = "perfect"
# Each order's defaults in the real run, which `loader_steps` scales down.
REAL_SETTINGS = {
    "order-1": {"order": 1, "lanes": 256, "block_tokens": 2**21},
    "order-2": {"lanes": 5350, "block_tokens": 2**20},
    "order-2-unscaled": {},
    "times": {"times": 1, "lanes": 4 * 5350, "block_tokens": 2**18},
}
ORDERS = [PERFECT, *REAL_SETTINGS]
VALIDATION_SHARE, VALIDATION_TOKENS = 0.05, 2**19
TOKENIZER_FILES = 500
HEAD_WIDTH = 32
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Each is a flag, and a part of the name under which a result is kept."""

    rows: int = 32  # In a step.
    seq_len: int = 32
    vocabulary: int = 1024
    steps: int = 4000
    width: int = 64
    layers: int = 2
    learning_rate: float = 0.005


class Step(NamedTuple):
    tokens: Integers
    stored_rows: Integers  # For each token, its place in storage divided by `seq_len`.


class Result(NamedTuple):
    loss: float
    neighbours_100: float
    neighbours_1000: float
    cpu_seconds: float


def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def train_tokenizer(files: list[Path], vocabulary: int) -> tokenizers.Tokenizer:
    """A byte-level BPE, in which id 0 ends a document."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=["<|end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(map(text_of, files), trainer)
    return tokenizer


def cut(tokens: Integers, seq_len: int) -> Integers:
    return tokens[: len(tokens) // seq_len * seq_len].reshape(-1, seq_len)


def write_corpus(files: list[Path], sizes: Sizes, folder: Path) -> None:
    """Two random samples of whole files: one to train on, and one to take validation rows from."""
    random = np.random.default_rng(0)
    files = [files[it] for it in random.permutation(len(files))]
    held_out = max(1, round(len(files) * VALIDATION_SHARE))
    tokenizer = train_tokenizer(files[held_out:][:TOKENIZER_FILES], sizes.vocabulary)

    def encode(file: Path) -> Integers:
        return np.array([*tokenizer.encode(text_of(file)).ids, 0], np.int32)

    documents, total, wanted = {}, 0, STEPS_IN_EPOCH * sizes.rows * sizes.seq_len
    for file in files[held_out:]:
        documents[file] = encode(file)
        if (total := total + len(documents[file])) >= wanted:
            break
    else:
        raise SystemExit(
            f"The text has {total:,} tokens to train on, and these sizes need {wanted:,}. "
            "Give more text, or lower --rows or --seq-len."
        )
    stored = [documents[it] for it in sorted(documents)]
    offsets = np.cumsum([0, *map(len, stored)])
    columns = {
        "input_ids": np.concatenate(stored),
        "stored_row": (np.arange(total) // sizes.seq_len).astype(np.int32),
    }
    table = {name: pa.LargeListArray.from_arrays(offsets, it) for name, it in columns.items()}
    rows = cut(np.concatenate([encode(it) for it in files[:held_out]]), sizes.seq_len)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "validation", random.permutation(rows)[: VALIDATION_TOKENS // sizes.seq_len])
    pq.write_table(pa.table(table), draft := folder / "train.draft")
    draft.rename(folder / "train.parquet")


def corpus_folder(text: Path, pattern: str, sizes: Sizes, work: Path) -> Path:
    """The folder of the tokenized text and its results, which is written if it is not there."""
    files = sorted(it for it in text.rglob(pattern) if it.is_file())
    if not files:
        raise SystemExit(f"{text} has no file named {pattern}. Give another folder, or --pattern.")
    listing = repr([(str(it.relative_to(text)), it.stat().st_size) for it in files])
    digest = hashlib.sha256(listing.encode()).hexdigest()[:8]
    folder = work / f"{digest}-{sizes.rows}x{sizes.seq_len}-{sizes.vocabulary}"
    if not (folder / "train.parquet").exists():
        write_corpus(files, sizes, folder)
    return folder


def perfect_steps(corpus: Path, sizes: Sizes, seed: int) -> Iterator[Step]:
    """Shuffles the documents, cuts them into rows, and shuffles those."""
    random, table = np.random.default_rng(seed), pq.read_table(corpus)
    table = table.take(random.permutation(len(table)))
    columns = (it.combine_chunks().flatten().to_numpy() for it in table.columns)
    tokens, stored_rows = (cut(it, sizes.seq_len) for it in columns)
    for chosen in cut(random.permutation(len(tokens)).astype(np.int32), sizes.rows):
        yield Step(tokens[chosen], stored_rows[chosen])


def loader_steps(corpus: Path, sizes: Sizes, seed: int, order: str) -> Iterator[Step]:
    settings: dict[str, Any] = dict(REAL_SETTINGS[order])
    if settings:
        settings["lanes"] = max(1, round(settings["lanes"] * sizes.rows / REAL_ROWS))
        settings["block_tokens"] = settings["block_tokens"] * sizes.seq_len // REAL_SEQ_LEN
    source = tokenlane.Source(corpus, times=settings.pop("times", None))
    with tokenlane.Loader(
        source, sizes.seq_len, sizes.rows, seed=seed, extra_columns=["stored_row"], **settings
    ) as loader:
        for batch in loader:
            yield Step(np.array(batch.tokens), np.array(batch.extra["stored_row"]))


def neighbours_within(steps: list[Step], distance: int) -> float:
    """Of a row's 8 nearest rows in storage, the share that come within so many steps of it."""
    when = np.full(max(it.stored_rows.max() for it in steps) + 5, np.inf)
    for number, step in enumerate(steps):
        when[step.stored_rows[:, 0]] = number
    given = np.flatnonzero(np.isfinite(when))
    # Being neighbours is mutual, so the 4 that follow stand for all 8.
    return float(np.mean([abs(when[given + it] - when[given]) < distance for it in (1, 2, 3, 4)]))


def normed(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 4 * width, False), nn.Linear(4 * width, width, False)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = self.qkv(normed(x)).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, bias)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        change: Tensor = self.down(self.up(normed(x)).relu())
        return x + change


class Model(nn.Module):
    """A transformer that knows positions by ALiBi: attention falls off with distance."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes.width) for _ in range(sizes.layers))
        self.head = nn.Linear(sizes.width, sizes.vocabulary, False)
        places = torch.arange(sizes.seq_len - 1)
        behind = places[:, None] - places
        slopes = torch.logspace(0, -4, sizes.width // HEAD_WIDTH, base=2).view(1, -1, 1, 1)
        self.bias = nn.Buffer((-slopes * behind).masked_fill(behind < 0, -torch.inf))

    def forward(self, rows: Integers) -> Tensor:
        """The mean loss of each row's tokens after the first."""
        tokens = torch.from_numpy(rows).to(DEVICE, torch.int64)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            x = self.embedding(tokens[:, :-1])
            for layer in self.layers:
                x = layer(x, self.bias)
            logits = self.head(normed(x))
            return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def trained(steps: Iterable[Step], sizes: Sizes, seed: int) -> Model:
    """The seed alone decides the first weights, so each order starts from the same."""
    torch.manual_seed(seed)
    model = Model(sizes).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    for number, step in enumerate(steps):
        done = (number + 0.5) / sizes.steps  # The rate rises for 5% of the run, then falls to 0.
        optimizer.param_groups[0]["lr"] = sizes.learning_rate * min(done / 0.05, (1 - done) / 0.95)
        model(step.tokens).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model


def run(folder: Path, sizes: Sizes, order: str, seed: int) -> Result:
    start, corpus = time.process_time(), folder / "train.parquet"
    if order == PERFECT:
        epoch = perfect_steps(corpus, sizes, seed)
    else:
        epoch = loader_steps(corpus, sizes, seed, order)
    steps = list(itertools.islice(epoch, sizes.steps))
    model, rows = trained(steps, sizes, seed), np.load(folder / "validation.npy")
    with torch.no_grad():
        batches = np.split(rows, range(sizes.rows, len(rows), sizes.rows))
        loss = sum(model(it).item() * len(it) for it in batches) / len(rows)
    near, far = neighbours_within(steps, 100), neighbours_within(steps, 1000)
    return Result(loss, near, far, time.process_time() - start)


def result_file(folder: Path, sizes: Sizes, order: str, seed: int) -> Path:
    training = f"{sizes.steps}-{sizes.width}x{sizes.layers}-{sizes.learning_rate}"
    return folder / f"{training}-{DEVICE.type}-{order}-{seed}.json"


def spread(figures: list[float]) -> float:
    return statistics.stdev(figures) if len(figures) > 1 else float("nan")


def report(results: dict[str, list[Result]]) -> None:
    """A distance is taken seed by seed, between runs with the same first weights."""
    print(
        "| Order | Loss ± standard deviation | Above perfect ± standard error "
        "| Neighbours within 100 and 1,000 steps |"
    )
    print("|---|--:|--:|--:|")
    for order, runs in results.items():
        losses, distance = [it.loss for it in runs], ""
        if order != PERFECT and PERFECT in results:
            above = [it.loss / to.loss - 1 for it, to in zip(runs, results[PERFECT], strict=True)]
            distance = f"{statistics.mean(above):+.2%} ± {spread(above) / len(above) ** 0.5:.2%}"
        mean = Result(*np.mean(runs, axis=0))
        print(
            f"| {order} | {mean.loss:.4f} ± {spread(losses):.4f} | {distance} "
            f"| {mean.neighbours_100:.2f}, {mean.neighbours_1000:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, nargs="?", help="a folder; by default this Python's packages")
    add("--pattern", default="*.py", help="the names of its files, each one a document")
    add("--work", type=Path, default=DATA / "loss", help="where the corpus and results are kept")
    add("--orders", nargs="+", choices=ORDERS, default=ORDERS, help="those to train")
    add("--seeds", type=int, default=4)
    add("--threads", type=int, default=1)
    for field in dataclasses.fields(Sizes):
        flag = "--" + field.name.replace("_", "-")
        add(flag, type=type(field.default), default=field.default, help="default: %(default)s")
    given = parser.parse_args()
    sizes = Sizes(*(getattr(given, it.name) for it in dataclasses.fields(Sizes)))
    if min(given.seeds, given.threads, *dataclasses.astuple(sizes)) <= 0 or sizes.seq_len < 2:
        parser.error("Each number must be above 0, and --seq-len at least 2.")
    if sizes.steps > STEPS_IN_EPOCH:
        parser.error(f"--steps is at most {STEPS_IN_EPOCH}, which is one epoch.")
    if sizes.width % HEAD_WIDTH:
        parser.error(f"--width must be a multiple of {HEAD_WIDTH}.")
    torch.set_num_threads(given.threads)
    torch.set_flush_denormal(True)  # Far tokens' attention weights would slow a CPU down.
    text = given.text or Path(sysconfig.get_path("purelib"))
    folder = corpus_folder(text, given.pattern, sizes, given.work)

    files = {
        order: [result_file(folder, sizes, order, seed) for seed in range(given.seeds)]
        for order in ORDERS
    }
    for seed, order in itertools.product(range(given.seeds), given.orders):
        if not (file := files[order][seed]).exists():
            result = run(folder, sizes, order, seed)
            (draft := file.with_suffix(".draft")).write_text(json.dumps(result._asdict()))
            draft.rename(file)
            print(
                f"{order}, seed {seed}: {result.loss:.4f}, {result.cpu_seconds:.0f} s", flush=True
            )
    print(f"\n{sizes}, {given.seeds} seeds, on {DEVICE.type}\n")
    report(
        {
            order: [Result(**json.loads(it.read_text())) for it in kept]
            for order, kept in files.items()
            if all(it.exists() for it in kept)
        }
    )


if __name__ == "__main__":
    main()
