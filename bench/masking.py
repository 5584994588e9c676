"""The Mojo masking kernel against transformers' masking collator.

The collator gets packed rows in memory, with their special tokens marked ahead: as lists, which a
tokenized dataset gives, and for its best case as a ready tensor, so that only its masking is timed.
tokenlane is timed for its whole job, from Parquet to masked batches, with one prefetch thread.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer, models
from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

import tokenlane

VOCABULARY = 30_522
SPECIAL = {"pad_token": 0, "unk_token": 100, "cls_token": 101, "sep_token": 102, "mask_token": 103}
GOAL = 10

# Gives so many batches' labels.
Contender = Callable[[int], Iterable[Any]]


class Rate(NamedTuple):
    tokens_per_second: float
    cpu_ns_per_token: float
    chosen: float


def write_data(folder: Path, documents: int) -> None:
    """Log-normal lengths with a mean near 1,000, and Zipf ids."""
    chance = np.random.default_rng(0)
    offsets = np.cumsum([0, *chance.lognormal(6.5, 0.9, documents).astype(int) + 2])
    ids = (VOCABULARY - 999) ** chance.random(offsets[-1], np.float32) + 998
    ids[offsets[:-1]], ids[offsets[1:] - 1] = SPECIAL["cls_token"], SPECIAL["sep_token"]
    rows = pa.ListArray.from_arrays(offsets.astype(np.int32), ids.astype(np.int32))
    pq.write_table(pa.table({"input_ids": rows}), folder / "data.parquet", row_group_size=1000)


def collators(rows: np.ndarray[Any, Any]) -> dict[str, Contender]:
    names = {id_: f"[{name}]" for name, id_ in SPECIAL.items()}
    words = {names.get(id_, str(id_)): id_ for id_ in range(VOCABULARY)}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel(words, "[unk_token]")),
        **{name: f"[{name}]" for name in SPECIAL},
    )
    special = np.isin(rows, list(SPECIAL.values()))
    collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.15)
    examples = [
        {"input_ids": row.tolist(), "special_tokens_mask": mask.astype(int).tolist()}
        for row, mask in zip(rows, special, strict=True)
    ]
    stacked, marked = torch.from_numpy(rows).long(), torch.from_numpy(special)

    def whole(batches: int) -> Iterable[Any]:
        return (collator(examples)["labels"] for _ in range(batches))

    def masking_alone(batches: int) -> Iterable[Any]:
        return (collator.torch_mask_tokens(stacked.clone(), marked)[1] for _ in range(batches))

    return {"collator": whole, "collator, masking alone": masking_alone}


def measure(contender: Contender, batches: int, batch_tokens: int) -> Rate:
    wall, cpu = time.perf_counter(), time.process_time()
    for labels in contender(batches):
        last = labels
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    tokens = batches * batch_tokens
    return Rate(tokens / wall, cpu / tokens * 1e9, float((np.asarray(last) != -100).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--documents", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    kernel = tokenlane.Kernel.masked_lm(
        mask_id=SPECIAL["mask_token"], vocab_size=VOCABULARY, special_ids=SPECIAL.values()
    )

    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), options.documents)
        # With one visit this small dataset is not kept in memory, just as a large one is not.
        settings = {"lanes": 4, "visits": 1, "threads": 1, "cache_dir": Path(folder, ".cache")}
        shape = options.seq_len, options.batch_size
        with tokenlane.Loader(folder, *shape, **settings) as plain:
            rows, steps = np.from_dlpack(next(iter(plain)).tokens), len(plain)

        def loader(batches: int) -> Iterable[Any]:
            with tokenlane.Loader(folder, *shape, transform=kernel, **settings) as masked:
                yield from (batch.labels for batch in itertools.islice(masked.stream(), batches))

        contenders = {"tokenlane": loader, **collators(rows)}
        batches = dict.fromkeys(contenders, 200) | {"tokenlane": 4 * steps}
        rates: dict[str, list[Rate]] = {name: [] for name in contenders}
        for contender in contenders.values():
            measure(contender, 2, rows.size)  # The kernel is compiled here.
        for _, name in itertools.product(range(options.rounds), contenders):
            rates[name].append(measure(contenders[name], batches[name], rows.size))

    medians = {
        name: Rate(*map(statistics.median, zip(*found, strict=True)))
        for name, found in rates.items()
    }
    print(f"{'':24} {'Mtokens/s':>10} {'CPU ns/token':>13} {'chosen':>7} {'tokenlane is':>13}")
    for name, rate in medians.items():
        times = medians["tokenlane"].tokens_per_second / rate.tokens_per_second
        print(
            f"{name:24} {rate.tokens_per_second / 1e6:10.1f} {rate.cpu_ns_per_token:13.2f} "
            f"{rate.chosen:7.3f} {times:12.1f}x"
        )
    print(f"The goal is {GOAL}x the collator's rate.")


if __name__ == "__main__":
    main()
