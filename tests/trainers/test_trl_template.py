"""A model is saved with the chat template that it was trained on."""

import json

import pytest
from trl_kit import ARGUMENTS, TEMPLATE, llama, ours, tokenizer, transformers

import tokenlane
import tokenlane.torch.transformers

TEMPLATES = {"own": TEMPLATE, "new": "5 " + TEMPLATE, "other": "6 " + TEMPLATE}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    tokenizer().save_pretrained(folder / "words")
    messages = [{"role": "user", "content": "3"}, {"role": "assistant", "content": "4"}]
    (chats := folder / "chats.jsonl").write_text((json.dumps({"messages": messages}) + "\n") * 8)
    for name, text in TEMPLATES.items():
        (file := folder / f"{name}.jinja").write_text(text)
        settings = {"chat": True, "chat_template": file, "workers": 1, "progress": False}
        tokenlane.tokenize(chats, folder / name, tokenizer=str(folder / "words"), **settings)
    return folder


def saved_template(shards, folder, names, kind=ours.SFTTrainer, epoch_of=None, **arguments):
    sources = {it: shards / it for it in names}
    data = tokenlane.torch.Dataset(sources, 16, 2, format="transformers", epoch_of=epoch_of)
    words = tokenizer()
    words.chat_template = TEMPLATES["own"]
    arguments = ARGUMENTS | {"max_steps": 1, "save_strategy": "steps"} | arguments
    config = ours.SFTConfig if kind is ours.SFTTrainer else transformers.TrainingArguments
    kind(llama(), config(folder, **arguments), train_dataset=data, processing_class=words).train()
    return transformers.AutoTokenizer.from_pretrained(folder / "checkpoint-1").chat_template


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        (["new"], {}, "new"),
        (["new"], {"kind": tokenlane.torch.transformers.Trainer}, "new"),
        (["new", "own"], {"epoch_of": ["new"]}, "new"),
        (["new", "own"], {}, "own"),
    ],
)
def test_a_checkpoint_has_the_template_of_the_data(shards, tmp_path, names, settings, expected):
    assert saved_template(shards, tmp_path, names, **settings) == TEMPLATES[expected]


def test_a_choice_between_templates_is_refused(shards, tmp_path):
    with pytest.raises(tokenlane.ConfigError, match=r"new/index.json and .* different chat templ"):
        saved_template(shards, tmp_path, ["new", "other"])
    with pytest.raises(tokenlane.ConfigError, match="another chat template than chat_template_pa"):
        saved_template(shards, tmp_path, ["new"], chat_template_path=str(shards / "other.jinja"))


@pytest.mark.parametrize("end", ["<end>", "<start>"])
def test_a_base_model_learns_to_stop_at_the_end_of_a_turn(shards, tmp_path, end):
    words, model = tokenizer(), llama()
    words.add_special_tokens({"additional_special_tokens": ["<start>", "<end>"]})
    model.resize_token_embeddings(len(words), mean_resizing=False)
    words.save_pretrained(tmp_path / "base")
    (file := tmp_path / "t.jinja").write_text(
        "{% for it in messages %}{{ 1 if it.role == 'user' else 2 }} {{ it.content }}"
        + end
        + "{% endfor %}{% if add_generation_prompt %}2 {% endif %}"
    )
    settings = {"tokenizer": str(tmp_path / "base"), "chat_template": file, "workers": 1}
    out = tokenlane.tokenize(shards / "chats.jsonl", tmp_path / "out", **settings)
    data = tokenlane.torch.Dataset(out, 16, 2, format="transformers")
    config = ours.SFTConfig(tmp_path, **ARGUMENTS | {"max_steps": 1, "save_strategy": "steps"})
    stops = [words.convert_tokens_to_ids(end), words.eos_token_id]
    ours.SFTTrainer(model, config, train_dataset=data, processing_class=words).train()
    saved = tmp_path / "checkpoint-1"
    assert transformers.AutoTokenizer.from_pretrained(saved).eos_token == end
    assert transformers.GenerationConfig.from_pretrained(saved).eos_token_id[:2] == stops
