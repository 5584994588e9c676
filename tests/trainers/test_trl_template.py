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
