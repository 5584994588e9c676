"""From a JSONL of conversations to the first packed batch: tokenlane beside TRL, on equal cores.

    python bench/chat.py

Both use SmolLM2's tokenizer and template, train on the assistant's turns, and start with no cache.
The conversations have one to four exchanges, cut from the prose of Python's own manual. tokenlane
remembers the words that it has met, and that prose has few, so one word in 20 is made up.

- tokenlane: the whole of `tokenlane tokenize --chat` with its imports, and then a `Loader`.
- trl: `load_dataset`, `SFTTrainer` with packing and a process for each core, and its data loader.
  Its imports, and loading the tokenizer and a tiny model, are not counted.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1")

from timing import in_new_process, report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEQ_LEN, BATCH_SIZE = 2048, 8

Timing = tuple[float, int]  # Seconds, and the tokens of all conversations.


def write_corpus(corpus: Path, conversations: int) -> None:
    words, rng = " ".join(topics.values()).split(), random.Random(0)
    words = [word for word in words if len(word) < 20]  # Not the rules of its tables.

    def turn(role: str, least: int, most: int) -> dict[str, str]:
        start = rng.randrange(len(words) - most)
        said = words[start : start + rng.randint(least, most)]
        for at in rng.sample(range(len(said)), round(len(said) / 20)):
            said[at] = "".join(rng.choices(string.ascii_lowercase, k=6))
        return {"role": role, "content": " ".join(said).replace(": ", ":\n\n")}

    with corpus.open("w") as file:
        for _ in range(conversations):
            exchanges = range(rng.randint(1, 4))
            pairs = [(turn("user", 5, 50), turn("assistant", 20, 150)) for _ in exchanges]
            file.write(json.dumps({"messages": list(itertools.chain(*pairs))}) + "\n")


def time_tokenlane(corpus: Path, scratch: Path, cores: int) -> Timing:
    import tokenlane

    out = scratch / "shards"
    command = [sys.executable, "-m", "tokenlane", "tokenize", corpus, out, "--chat", "--quiet"]
    start = time.perf_counter()
    subprocess.check_output([*command, "--tokenizer", MODEL, "--workers", str(cores)])
    with tokenlane.Loader(
        out, SEQ_LEN, BATCH_SIZE, packing="best_fit", extra_columns=["labels"]
    ) as loader:
        next(iter(loader))
        seconds = time.perf_counter() - start
    return seconds, json.loads((out / "index.json").read_text())["tokens"]


def time_trl(corpus: Path, scratch: Path, cores: int) -> Timing:
    import datasets
    import pyarrow.compute
    import transformers
    from trl import SFTConfig, SFTTrainer

    datasets.disable_progress_bars()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
        )
    )
    config = SFTConfig(
        str(scratch / "run"),
        max_length=SEQ_LEN,
        per_device_train_batch_size=BATCH_SIZE,
        packing=True,
        assistant_only_loss=True,
        dataset_num_proc=cores,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    start = time.perf_counter()
    rows = datasets.load_dataset("json", data_files=str(corpus), split="train", cache_dir=scratch)
    trainer = SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer)
    next(iter(trainer.get_train_dataloader()))
    seconds = time.perf_counter() - start
    return seconds, len(pyarrow.compute.list_flatten(trainer.train_dataset.data["input_ids"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))

    contestants = {"trl": time_trl, "tokenlane": time_tokenlane}  # The first fetches the tokenizer.
    timings: dict[str, list[Timing]] = {name: [] for name in contestants}
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "conversations.jsonl")
        write_corpus(corpus, args.conversations)
        for _, name in itertools.product(range(args.rounds), contestants):
            with tempfile.TemporaryDirectory() as scratch:
                timings[name].append(
                    in_new_process(contestants[name], corpus, Path(scratch), cores)
                )

    counts = {tokens for each in timings.values() for _, tokens in each}
    if len(counts) > 1:
        sys.exit(f"the contestants disagree on the number of tokens: {timings}")
    print(f"{args.conversations:,} conversations, {counts.pop():,} tokens, {cores} cores")
    medians = {name: statistics.median(each for each, _ in timings[name]) for name in timings}
    for name, seconds in medians.items():
        print(f"{name:10}{seconds:7.1f} s")
    report("times as fast as TRL", medians["trl"] / medians["tokenlane"], 2)


if __name__ == "__main__":
    main()
