"""A tiny model and tokenizer for TRL's trainers, and what a run logs."""

from trainer_kit import VOCAB, torch

import needs

tokenizers = needs.module("tokenizers")
transformers = needs.module("transformers")
datasets = needs.module("datasets")
trl = needs.module("trl")
ours = needs.module("tokenlane.torch.trl")

# With plain SGD and no clipping, a gradient of the wrong size shows in the next loss.
ARGUMENTS = {
    "use_cpu": True,
    "bf16": False,
    "disable_tqdm": True,
    "logging_steps": 1,
    "optim": "sgd",
    "learning_rate": 0.1,
    "max_grad_norm": 0,
    "lr_scheduler_type": "constant",
    "save_strategy": "no",
    "dataloader_pin_memory": False,
}
TEMPLATE = (
    "{% for it in messages %}{{ 1 if it.role == 'user' else 2 }} {{ it.content }} 0 {% endfor %}"
    "{% if add_generation_prompt %}2 {% endif %}"
)


def llama(seed=0, kind=transformers.LlamaForCausalLM, **more):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=VOCAB, num_attention_heads=2, initializer_range=0.3, **sizes, **more
    )
    return kind(config)


def tokenizer():
    """Each id is written as its number."""
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(n): n for n in range(VOCAB)}, "3")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    fast.eos_token = fast.pad_token = "0"
    return fast


def logged(trainer, *keys):
    logs = [it for it in trainer.state.log_history if "loss" in it]
    return [it[key] for it in logs for key in keys]
