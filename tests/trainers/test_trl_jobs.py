"""The whole jobs of docs/fine-tuning.md, beside the same jobs with `datasets` and TRL alone."""

import json
import random
import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from trainer_kit import torch
from trl_kit import ARGUMENTS, datasets, llama, logged, tokenizer

import needs
from doc_blocks import code_blocks
from tokenlane.cli import main

TEMPLATE = (
    "{% for it in messages %}{% if it.role == 'user' %}1 {{ it.content }} 0 {% else %}2 "
    "{% generation %}{{ it.content }} 0 {% endgeneration %}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}2 {% endif %}"
)
SFT = """
from datasets import interleave_datasets, load_dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

chats = load_dataset("json", data_files="chats.jsonl", split="train")
replay = load_dataset("json", data_files="replay.jsonl", split="train")
data = interleave_datasets([chats, replay], [0.9, 0.1], seed=0)
config = SFTConfig("sft", per_device_train_batch_size=4, assistant_only_loss=True)
trainer = SFTTrainer("my-model", config, train_dataset=data, peft_config=LoraConfig())
trainer.train()
"""
DPO = """
from datasets import load_dataset
from trl import DPOConfig, DPOTrainer

pairs = load_dataset("json", data_files="pairs.jsonl", split="train")
trainer = DPOTrainer("my-model", args=DPOConfig("dpo"), train_dataset=pairs)
trainer.train()
"""
JOBS = {"sft": SFT, "dpo": DPO, "reward": DPO.replace("DPO", "Reward").replace("dpo", "reward")}
RECORDS = {"chats": 150, "replay": 60, "pairs": 20}


@pytest.fixture
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    words, rng = tokenizer(), random.Random(0)
    words.chat_template = TEMPLATE
    for part in (llama(), words):
        part.save_pretrained("my-model")

    def turn(role):
        text = " ".join(rng.choices([it for it in map(str, range(3, 200)) if "0" not in it], k=30))
        return [{"role": role, "content": text.rsplit(" ", rng.randint(1, 25))[0]}]

    def record(name):
        if name == "pairs":
            return {"prompt": turn("user")} | {
                it: turn("assistant") for it in ("chosen", "rejected")
            }
        return {"messages": turn("user") + turn("assistant")}

    for name, count in RECORDS.items():
        lines = (json.dumps(record(name)) + "\n" for _ in range(count))
        Path(f"{name}.jsonl").write_text("".join(lines))


def built(script):
    """Its variables before its last line, which trains. Its config gets the tests' arguments."""
    *lines, last = script.strip().splitlines()
    assert last == "trainer.train()"
    torch.manual_seed(0)
    code = re.sub(r'(Config\("[^)]*)\)', r"\1, **ARGUMENTS)", "\n".join(lines))
    exec(code, names := {"ARGUMENTS": ARGUMENTS | {"learning_rate": 0.02}})
    return names


def lines_of(shard):
    """Where each of its rows came from."""
    return pq.read_table(shard, columns=["input_line"])[0].to_pylist()


def count_lines(*blocks):
    lines = [it for block in blocks for it in block.splitlines() if it]
    assert max(map(len, lines)) <= 100
    return len(lines)


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("job", JOBS)
def test_a_job_has_no_more_lines_than_with_trl_alone_and_the_same_losses(job):
    needs.module("peft")
    number = 2 + list(JOBS).index(job)
    commands, script = (code_blocks("fine-tuning.md", it)[number] for it in ("sh", "python"))
    lines = count_lines(commands, script), count_lines(JOBS[job])
    assert lines[0] <= lines[1]
    for command in commands.splitlines():
        assert main([*shlex.split(command)[1:], "--workers=1"]) == 0
    trainer = built(script)["trainer"]
    trainer.train()

    firsts = {"replay": RECORDS["chats"]}  # Where its rows lie among TRL's.
    steps = map(trainer.train_dataset.documents, range(trainer.state.global_step))
    batches = [
        [firsts.get(it.source, 0) + lines_of(it.file)[it.row] - 1 for it in step] for step in steps
    ]
    own = RECORDS["chats" if job == "sft" else "pairs"]
    assert sorted(it for batch in batches for it in batch if it < own) == sorted([*range(own)] * 3)
    replayed = sum(it >= own for batch in batches for it in batch) / sum(map(len, batches))
    assert replayed == pytest.approx(0.1 * (job == "sft"), abs=0.03)

    names = built(JOBS[job])
    theirs = names["trainer"]
    rows = theirs.train_dataset
    if job == "sft":  # Which examples are replayed is for the mixture to say.
        both = datasets.concatenate_datasets([names["chats"], names["replay"]])
        rows = theirs._prepare_dataset(both, theirs.processing_class, theirs.args, False, None, "")
    collated = [theirs.data_collator([rows[it] for it in batch]) for batch in batches]
    theirs.get_train_dataloader, theirs.args.num_train_epochs = lambda: collated, 1
    theirs.train()
    losses = logged(trainer, "loss"), logged(theirs, "loss")
    most = max(abs(one - other) for one, other in zip(*losses, strict=True))
    print(f"{job}: {lines=}, {len(batches)} steps, largest difference of the losses {most:.1e}")
    assert most < 1e-5 < abs(losses[0][0] - losses[0][-1])
    assert logged(trainer, "grad_norm") == pytest.approx(logged(theirs, "grad_norm"), rel=1e-3)
