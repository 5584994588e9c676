"""A small job for each extra, as a user would write it. It runs where only that is installed.

    python extra_jobs.py EXTRA [URL STORAGE_OPTIONS]

The current folder has `data/web`, `data/books`, `tokenizer.json` and `readme.py`, and `URL` a copy
of `data/web`.
"""

import functools
import itertools
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import tokenlane

VOCAB = 300
JOBS = {}


def job(*extras):
    def register(function):
        JOBS.update(dict.fromkeys(extras, function))
        return function

    return register


def first_rows(source, **settings):
    with tokenlane.Loader(source, 32, 4, **settings) as loader:
        return [batch.tokens.tolist() for batch in itertools.islice(loader.stream(), 20)]


@job("where")
def run_the_readme():
    assert runpy.run_path("readme.py")["loader"].step == 1
    everything = [it.tolist() for it in tokenlane.Documents("data/web")]
    chosen = tokenlane.Documents(tokenlane.Source("data/web", where="score + 1 > 3"))
    assert [it.tolist() for it in chosen] == [it for n, it in enumerate(everything) if n % 5 > 2]


@job("s3", "gcs", "http", "hub")
def read_a_store(url, options):
    assert first_rows(url, storage_options=json.loads(options)) == first_rows("data/web")


@job("azure")
def fill_and_read_a_container(url, options):
    import adlfs

    container = adlfs.AzureBlobFileSystem(**json.loads(options))
    container.mkdir(url.split("/")[2])
    for path in Path("data/web").iterdir():
        container.pipe(f"{url}/{path.name}", path.read_bytes())
    read_a_store(url, options)


def tokenize_text(**settings):
    texts = [f"Text number {number}, in one line." for number in range(200)]
    Path("a.jsonl").write_text("".join(json.dumps({"text": it}) + "\n" for it in texts))
    tokenlane.tokenize("a.jsonl", "out", tokenizer="tokenizer.json", **settings)
    assert sorted(bytes(it.tolist()).decode() for it in tokenlane.Documents("out")) == sorted(texts)


job("tokenize")(tokenize_text)
job("gigatoken")(functools.partial(tokenize_text, engine="gigatoken", literal_special_tokens="id"))


@job("plot")
def plot():
    command = [Path(sys.executable).with_name("tokenlane")]
    plan = ["plan", "data/web", "--seq-len=32", "--tokens=1e4"]
    for number, arguments in enumerate([["inspect", "data/web"], plan]):
        subprocess.run([*command, *arguments, f"--plot={number}.png"], check=True)
        assert Path(f"{number}.png").read_bytes().startswith(b"\x89PNG")


@job("mojo")
def mask_tokens():
    kernel = tokenlane.Kernel.masked_lm(mask_id=VOCAB, vocab_size=VOCAB, rate=0.5, mask_share=0.9)
    masked, plain = np.array(first_rows("data/web", transform=kernel)), first_rows("data/web")
    assert 0.4 < (masked == VOCAB).mean() < 0.5 and 0.45 < (masked == plain).mean() < 0.55


def dataset(**settings):
    return tokenlane.torch.Dataset("data/web", 32, 4, **settings)


def assert_resumes(train):
    """`train(resumes)` gives the inputs of its steps. It stops after four, and saves after two."""
    wanted = [item["input_ids"].tolist() for item in itertools.islice(dataset().stream(), 4)]
    assert train(resumes=False) == wanted
    assert train(resumes=True) == wanted[2:]


@job("torch")
def loop_with_a_worker():
    import torch

    def train(resumes):
        loader, seen = tokenlane.torch.DataLoader(dataset(), num_workers=1), []
        if resumes:
            loader.load_state_dict(torch.load("state.pt"))
        for item in itertools.islice(loader, 2 if resumes else 4):
            seen.append(item["input_ids"].tolist())
            if len(seen) == 2:
                torch.save(loader.state_dict(), "state.pt")
        return seen

    assert_resumes(train)
    documents = tokenlane.Documents("data/web")
    sampler = tokenlane.LengthSampler(documents, 4)
    options = {"batch_sampler": sampler, "collate_fn": tokenlane.torch.pad_collate}
    next(iter(torch.utils.data.DataLoader(documents, num_workers=1, **options)))
    try:
        sampler.state_dict()
    except tokenlane.CheckpointError:
        return
    raise AssertionError("the sampler did not see that the worker fetches ahead")


@job("lightning")
def fit_with_lightning():
    import lightning
    import torch

    from tokenlane.torch.lightning import DataModule

    def train(resumes):
        class Module(lightning.LightningModule):
            def training_step(self, batch):
                seen.append(batch["input_ids"].tolist())
                return self.table(batch["input_ids"]).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        module, seen = Module(), []
        module.table = torch.nn.Embedding(VOCAB, 2)
        saving = {"filename": "{step}", "every_n_train_steps": 2, "save_top_k": -1}
        saver = lightning.pytorch.callbacks.ModelCheckpoint("out", **saving)
        trainer = lightning.Trainer(max_steps=4, accelerator="cpu", logger=False, callbacks=saver)
        checkpoint = "out/step=2.ckpt" if resumes else None
        trainer.fit(module, datamodule=DataModule(dataset()), ckpt_path=checkpoint)
        return seen

    assert_resumes(train)


def assert_trainer_resumes(trainer_class, arguments_class, **more):
    import transformers

    def train(resumes):
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(vocab_size=VOCAB, num_attention_heads=2, **sizes)
        model, seen = transformers.LlamaForCausalLM(config), []
        embedding = model.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].tolist()))
        quiet = {"use_cpu": True, "bf16": False, "report_to": []}
        arguments = arguments_class("out", max_steps=4, save_steps=2, **quiet)
        data = dataset(format="transformers")
        trainer = trainer_class(model, args=arguments, train_dataset=data, **more)
        trainer.train(resume_from_checkpoint="out/checkpoint-2" if resumes else None)
        return [it for it in seen if len(it[0]) == 32]  # The trainer first probes the model.

    assert_resumes(train)


def fast_tokenizer():
    import transformers

    return transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", eos_token="</s>")


@job("transformers")
def train_with_transformers_and_tokenize_a_chat():
    import transformers

    from tokenlane.torch.transformers import Trainer

    assert_trainer_resumes(Trainer, transformers.TrainingArguments)
    tokenizer = fast_tokenizer()
    tokenizer.chat_template = (
        "{% for it in messages %}{{ it.role }}: {{ it.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    tokenizer.save_pretrained("model")
    Path("chat.jsonl").write_text(json.dumps({"prompt": "Ping", "completion": "Pong"}))
    tokenlane.tokenize("chat.jsonl", "chats", tokenizer="model", chat=True)
    eos = tokenizer.eos_token_id
    assert tokenlane.Documents("chats")[0].tolist() == [
        *b"user: Ping",
        eos,
        *b"assistant: Pong",
        eos,
    ]


@job("trl")
def fine_tune_with_trl():
    import trl

    from tokenlane.torch.trl import SFTTrainer

    assert_trainer_resumes(SFTTrainer, trl.SFTConfig, processing_class=fast_tokenizer())


if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
