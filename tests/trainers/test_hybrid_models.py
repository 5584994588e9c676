"""What a model gets of an item, where it cannot take several rows with boundaries through all."""

import itertools

import pytest
from test_documents_apart import SIZES, DataModule, Module, fit, tiny, trainer_for
from trainer_kit import OF_LIGHTNING, dataset, torch
from trl_kit import ARGUMENTS, ours, tokenizer, transformers, trl

import needs
from making import write
from tokenlane import ConfigError

Dataset = needs.module("tokenlane.torch").Dataset
qwen = needs.module("transformers.models.qwen3_5.modeling_qwen3_5")

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING)

ROWS = {"packing": "rows", "truncate": True}


def hybrid():
    torch.manual_seed(0)
    heads = ("num_key_value_heads", "linear_num_key_heads", "linear_num_value_heads")
    sizes = {"intermediate_size": 16, "head_dim": 16, "initializer_range": 0.3}
    sizes |= {"linear_key_head_dim": 4, "linear_value_head_dim": 4, **dict.fromkeys(heads, 2)}
    layers = ["linear_attention", "full_attention"]
    config = transformers.Qwen3_5TextConfig(**SIZES, **sizes, layer_types=layers)
    return transformers.Qwen3_5ForCausalLM(config)


@pytest.fixture
def kernels(monkeypatch):
    """They need a GPU. These keep to their contracts, by transformers' own code on each piece."""
    rule, convolve = qwen.torch_chunk_gated_delta_rule, qwen.causal_conv1d_fn

    def delta_rule(*qkv, g, beta, cu_seqlens, use_qk_l2norm_in_kernel, **_):
        options = {"chunk_size": 8, "use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel}
        if cu_seqlens is None:
            return rule(*qkv, g, beta, **options)
        if len(g) != 1:
            raise ValueError("the batch size is expected to be 1 with cu_seqlens")
        parts = zip(
            *(it.split(cu_seqlens.diff().tolist(), 1) for it in (*qkv, g, beta)), strict=True
        )
        return torch.cat([rule(*it, **options)[0] for it in parts], 1), None

    def convolution(states, weight, bias, activation, seq_idx=None, **_):
        if seq_idx is None:
            return convolve(states, weight, bias, activation)
        assert (seq_idx.dtype, seq_idx.shape) == (torch.int32, states.shape[::2])
        sizes = (it.unique_consecutive(return_counts=True)[1].tolist() for it in seq_idx)
        rows = map(torch.split, states.split(1), sizes, itertools.repeat(2))
        return torch.cat(
            [torch.cat([convolve(it, weight, bias, activation) for it in row], 2) for row in rows]
        )

    monkeypatch.setattr(qwen, "torch_chunk_gated_delta_rule", delta_rule)
    monkeypatch.setattr(qwen, "causal_conv1d_fn", convolution)


def logits_alone(model, item):
    """With each piece in a call of its own."""
    pieces = item["input_ids"].flatten().split(item["cu_seq_lens_q"].diff().tolist())
    logits = torch.cat([model(it[None], use_cache=False).logits[0] for it in pieces])
    return logits.view(*item["input_ids"].shape, -1).detach()


def loss_alone(model, item):
    logits, labels = logits_alone(model, item).flatten(0, 1), item["labels"].flatten()
    return pytest.approx(torch.nn.functional.cross_entropy(logits[:-1], labels[1:]).item(), 1e-5)


def sft_trainer(model, data, folder):
    arguments = trl.SFTConfig(folder, max_steps=1, **ARGUMENTS)
    return ours.SFTTrainer(model, arguments, None, data, None, tokenizer())


@pytest.mark.parametrize("make", [trainer_for, sft_trainer])
@pytest.mark.parametrize("settings", [{}, {"packing": "concat"}, ROWS, {"flatten": True}], ids=str)
def test_a_hybrid_model_trains_on_each_document_alone(corpus, tmp_path, kernels, make, settings):
    model, data = hybrid(), dataset(corpus, format="transformers", **settings)
    expected = loss_alone(model, next(iter(dataset(corpus, format="transformers", **settings))))
    assert make(model, data, tmp_path).train().training_loss == expected


def test_so_it_does_in_a_loop_of_your_own(corpus, kernels):
    model, item = hybrid(), next(iter(dataset(corpus, format="transformers", flatten=True)))
    assert model(**item).loss.item() == loss_alone(model, item)


def test_predictions_keep_their_rows(corpus, tmp_path, kernels):
    model, data = hybrid(), dataset(corpus, format="transformers", repeat=False)
    found = trainer_for(model, None, tmp_path).predict(data)
    logits = torch.cat([logits_alone(model, it)[: it.real_rows] for it in data])
    labels = torch.cat([it["labels"][: it.real_rows] for it in data])
    torch.testing.assert_close(torch.from_numpy(found.predictions), logits, atol=1e-4, rtol=0)
    assert found.label_ids.tolist() == labels.tolist()


def test_without_kernels_only_one_document_in_a_row_trains(corpus, tmp_path):
    def trained(**settings):
        data = dataset(corpus, format="transformers", **settings)
        return trainer_for(hybrid(), data, tmp_path).train().training_loss

    with pytest.raises(ConfigError, match=r'packing="rows".*install its kernels'):
        trained()
    with pytest.raises(ConfigError, match="Leave out the dataset's flatten=True"):
        trained(flatten=True, **ROWS)
    item = next(iter(dataset(corpus, format="transformers", **ROWS)))
    assert trained(**ROWS) == loss_alone(hybrid(), item)


def test_lightning_is_told_to_flatten(corpus, request):
    (message,) = fit(Module(hybrid()), DataModule(dataset(corpus, format="transformers")))
    assert "and give flatten=True" in message
    request.getfixturevalue("kernels")
    data = dataset(corpus, format="transformers", flatten=True)
    assert not fit(Module(hybrid()), DataModule(data))


def on_three_gpus(trainer, monkeypatch):
    """As DataParallel scatters: each tensor in chunks, and as many calls as the fewest chunks."""

    def forward(self, **inputs):
        cut = [it.chunk(3) if torch.is_tensor(it) else [it] * 3 for it in inputs.values()]
        parts = (dict(zip(inputs, it, strict=True)) for it in zip(*cut, strict=False))
        return {"loss": torch.stack([self.module(**it).loss for it in parts])}

    monkeypatch.setattr(torch.nn.DataParallel, "forward", forward)
    trainer.args._n_gpu = 3
    return trainer


def test_data_parallel_trains_on_every_row(tmp_path, monkeypatch):
    """Four boundaries make two chunks, which would leave the third row out."""
    path = write(tmp_path / "a.parquet", [[*range(it, it + 8)] for it in (1, 11, 21)])
    first, data = (Dataset(path, 8, 3, format="transformers") for _ in range(2))
    model = tiny("llama")
    expected = loss_alone(model, next(iter(first)))
    trainer = on_three_gpus(trainer_for(model, data, tmp_path), monkeypatch)
    assert trainer.train().training_loss == expected


@pytest.mark.parametrize("settings", [{"format": "transformers"}, {"include": ["cu_seqlens"]}])
def test_data_parallel_is_refused_where_the_boundaries_count(
    corpus, tmp_path, monkeypatch, kernels, settings
):
    trainer = trainer_for(hybrid(), dataset(corpus, **settings), tmp_path)
    with pytest.raises(ConfigError, match="tart a process for each GPU"):
        on_three_gpus(trainer, monkeypatch).train()


OTHERS = {
    "bamba": {
        "mamba_n_heads": 2,
        "mamba_d_state": 4,
        "mamba_chunk_size": 8,
        "attn_layer_indices": [1],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 4},
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_hybrid_models_are_known_too(corpus, tmp_path, name):
    sizes = {**SIZES, "intermediate_size": 16, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(name, **sizes, **OTHERS[name])
    model = transformers.AutoModelForCausalLM.from_config(config)
    with pytest.raises(ConfigError, match="install its kernels"):
        trainer_for(model, dataset(corpus, format="transformers"), tmp_path).train()
    first, data = (dataset(corpus, format="transformers", **ROWS) for _ in range(2))
    expected = loss_alone(model, next(iter(first)))
    assert trainer_for(model, data, tmp_path).train().training_loss == expected
