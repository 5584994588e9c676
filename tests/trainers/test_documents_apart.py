"""The trainers refuse a model that lets packed documents see each other, and change nothing."""

import contextlib

import pytest
from trainer_kit import OF_LIGHTNING, VOCAB, dataset, on_ranks, some_full, torch
from trl_kit import ARGUMENTS, ours, tokenizer, transformers, trl

import needs
import tokenlane
from making import write

L = needs.module("lightning.pytorch")
DataModule = needs.module("tokenlane.torch.lightning").DataModule
Trainer = needs.module("tokenlane.torch.transformers").Trainer

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING)

SIZES = {"vocab_size": VOCAB, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
OWN = {
    "llama": {"intermediate_size": 16},
    "gpt2": {},
    "mixtral": {"intermediate_size": 16, "num_key_value_heads": 2},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 16},
    "bloom": {},
    "falcon": {},
    "bert": {"intermediate_size": 16},
    "roberta": {"intermediate_size": 16},  # With the head of a decoder, and looking both ways.
}
KEEP_APART = ("llama", "gpt2", "mixtral")


def tiny(name):
    torch.manual_seed(0)
    auto = (
        transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    )
    return auto.from_config(transformers.AutoConfig.for_model(name, **SIZES, **OWN[name]))


@contextlib.contextmanager
def said():
    """Gives a list, which at the end has any refusal."""
    messages = []
    try:
        yield messages
    except tokenlane.ConfigError as error:
        messages.append(str(error))


def trainer_for(model, data, folder, **arguments):
    arguments = transformers.TrainingArguments(folder, max_steps=1, **ARGUMENTS | arguments)
    return Trainer(model, arguments, train_dataset=data)


@pytest.mark.full
@pytest.mark.parametrize("precision", some_full(["float32", "autocast", "bfloat16"], "autocast"))
@pytest.mark.parametrize("name", OWN)
def test_the_trainer_refuses_just_the_models_that_mix_documents(corpus, tmp_path, name, precision):
    model = tiny(name).to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    data = dataset(corpus, format="transformers", flatten=precision == "float32")
    trainer = trainer_for(model, data, tmp_path, bf16=precision == "autocast")
    with said() as messages:
        trainer.train()
    assert len(messages) == (name not in KEEP_APART)
    assert all(f"in the {name} model, packed" in it and 'packing="rows"' in it for it in messages)


class Module(L.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model(**{"labels": batch["input_ids"].long(), **batch}).loss

    def training_step(self, batch):
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(module, data, **options):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    trainer = L.Trainer(accelerator="cpu", max_steps=10, **dict.fromkeys(quiet, False), **options)
    with said() as messages:
        trainer.fit(module, data)
    return messages


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("llama", {"format": "transformers"}, None),
        ("opt", {"format": "transformers"}, "opt model, packed documents see each other"),
        ("opt", {"format": "transformers", "packing": "concat"}, None),
        ("opt", {"format": "transformers", "packing": "rows", "truncate": True}, None),
        ("llama", {}, None),
        ("llama", {"packing": "best_fit"}, 'Give the dataset format="transformers"'),
        ("bert", {"format": "transformers", "packing": "rows", "seq_len": 32}, "see the padding"),
        ("bert", {"packing": "rows", "seq_len": 32}, None),
    ],
    ids=str,
)
def test_lightning_refuses_what_was_not_asked_for(corpus, name, settings, message):
    messages = fit(Module(tiny(name)), DataModule(dataset(corpus, **settings)))
    assert [message in it for it in messages] == ([True] if message else [])


def test_each_validation_under_lightning_is_one_pass(corpus):
    module, seen = Module(tiny("llama")), []
    module.validation_step = lambda batch: seen.append(int(batch["attention_mask"].sum()))
    data = DataModule(dataset(corpus), val=dataset(corpus))
    assert not fit(module, data, val_check_interval=3, num_sanity_val_steps=0)
    assert sum(seen) == 2 * 351


def test_a_stored_run_goes_on_with_a_warning(corpus, tmp_path):
    first = dataset(corpus, format="transformers", packing="concat")
    trainer_for(tiny("opt"), first, tmp_path, save_strategy="steps", save_steps=1).train()
    trainer = trainer_for(tiny("opt"), dataset(corpus, format="transformers"), tmp_path)
    trainer.args.max_steps = 2
    with pytest.warns(tokenlane.TokenlaneWarning, match="see each other"):
        assert trainer.train(resume_from_checkpoint=True).global_step == 2


@pytest.mark.parametrize("name", ["gpt2", "opt"])
def test_trls_trainer_refuses_too(corpus, tmp_path, name):
    arguments = trl.SFTConfig(tmp_path, max_steps=1, **ARGUMENTS)
    data = dataset(corpus, format="transformers")
    with said() as messages:
        ours.SFTTrainer(tiny(name), arguments, None, data, None, tokenizer()).train()
    assert len(messages) == (name == "opt")


@pytest.mark.parametrize("mask", [[0, 1, 1], [1, 2, 2]])
def test_evaluation_alone_is_refused_for_rows_that_are_packed_already(tmp_path, mask):
    path = write(tmp_path / "a.parquet", {"input_ids": [[1, 2, 3]], "attention_mask": [mask]})
    data = tokenlane.torch.Dataset(path, 4, 1, format="transformers", packing="rows", repeat=False)
    with said() as messages:
        trainer_for(tiny("opt"), None, tmp_path).evaluate(data)
    assert ["each other" in it for it in messages] == [True] * (2 in mask)


def test_a_model_that_cannot_be_tried_still_trains(corpus, tmp_path):
    model = tiny("llama")
    forward = model.forward
    model.forward = lambda labels, **inputs: forward(labels=labels, **inputs)
    with pytest.warns(tokenlane.TokenlaneWarning, match="labels.*may be that packed"):
        trainer_for(model, dataset(corpus, format="transformers"), tmp_path).train()
    assert all(it.training for it in model.modules())


def test_training_is_the_same_as_in_a_plain_loop(corpus):
    def prepared():
        """It has dropout, a part in the other mode, and a part that draws numbers in both."""
        module = Module(tiny("gpt2"))
        module.model.transformer.h[0].eval()
        module.model.lm_head.register_forward_hook(lambda _, __, logits: logits + torch.rand(VOCAB))
        return module

    plain = prepared()
    optimizer = plain.configure_optimizers()
    for _, batch in zip(range(10), dataset(corpus, format="transformers").stream(), strict=False):
        plain.training_step(batch).backward()
        optimizer.step(), optimizer.zero_grad()
    state = torch.get_rng_state()
    fit(fitted := prepared(), DataModule(dataset(corpus, format="transformers")))
    assert torch.equal(torch.get_rng_state(), state)
    assert all(map(torch.equal, fitted.parameters(), plain.parameters()))


@pytest.mark.full
def test_a_compiled_model_is_compiled_only_for_the_real_batches(corpus):
    def backend(graph, inputs):
        shapes.update(it.shape for it in inputs if torch.is_tensor(it) and it.ndim == 3)
        return graph

    model, shapes = tiny("llama"), set()
    model.lm_head = torch.compile(model.lm_head, backend=backend)
    assert not fit(Module(model), DataModule(dataset(corpus, format="transformers")))
    assert shapes == {(6, 8, 16)}


def test_bigbird_keeps_its_sparse_attention(corpus, tmp_path):
    sparse = {"intermediate_size": 16, "block_size": 2, "num_random_blocks": 1}
    model = transformers.BigBirdForMaskedLM(transformers.BigBirdConfig(**SIZES, **sparse))
    with pytest.raises(tokenlane.ConfigError, match="big_bird model, packed documents see"):
        trainer_for(model, dataset(corpus, format="transformers", seq_len=32), tmp_path).train()
    assert model.bert.attention_type == "block_sparse"


class Sharded(Module):
    def __init__(self, model, from_the_top):
        super().__init__(model)
        self.from_the_top = from_the_top

    def configure_model(self):
        mesh = self.device_mesh["data_parallel"]
        layers = [it for it in self.modules() if type(it).__name__.endswith("DecoderLayer")]
        for part in (*layers, self if self.from_the_top else self.model):
            torch.distributed.fsdp.fully_shard(part, mesh=mesh)


def fit_in_parallel(corpus):
    """The refusals under DDP and FSDP, and a sum of the weights that each has trained."""
    found = []
    for name, from_the_top in (("llama", None), ("llama", False), ("llama", True), ("opt", False)):
        sharded = from_the_top is not None
        module = Sharded(tiny(name), from_the_top) if sharded else Module(tiny(name))
        strategy = L.strategies.ModelParallelStrategy(2, 1) if sharded else "ddp"
        data = DataModule(dataset(corpus, format="transformers"))
        messages = fit(module, data, devices=2, strategy=strategy)
        weights = [it.full_tensor() if sharded else it for it in module.state_dict().values()]
        found.append((len(messages), sum(it.abs().sum().item() for it in weights)))
    return found


@pytest.mark.full
def test_the_trial_works_under_ddp_and_fsdp(corpus):
    for ddp, fsdp, out_of_reach, opt in on_ranks(2, fit_in_parallel, corpus):
        assert [ddp[0], fsdp[0], out_of_reach[0], opt[0]] == [0, 0, 0, 1]
        assert [fsdp[1], out_of_reach[1]] == pytest.approx([ddp[1]] * 2, rel=1e-5)


def test_next_token_training_refuses_labels_that_are_no_ids(tmp_path):
    tags = {"input_ids": [[11, 12, 13, 14]], "labels": [[-100, 0, 1, 2]]}
    path = write(tmp_path / "a.parquet", tags)
    with pytest.raises(tokenlane.ConfigError, match="neither their tokens' ids"):
        next(iter(tokenlane.torch.Dataset(path, 4, 1, format="shifted")))
    data = tokenlane.torch.Dataset(path, 4, 1, format="transformers")
    with pytest.raises(tokenlane.ConfigError, match="predicts the next token"):
        trainer_for(tiny("llama"), data, tmp_path).train()
    assert next(iter(data))["labels"].tolist() == tags["labels"]
