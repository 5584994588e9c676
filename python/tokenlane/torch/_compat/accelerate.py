"""What Accelerate, and transformers through it, would do wrong with a dataset."""

from tokenlane._support import stack
from tokenlane.errors import ConfigError


def refuse_prepared_loader() -> None:
    if stack.inside_accelerate():
        raise ConfigError(
            "Accelerate has wrapped a DataLoader around this dataset. It would share out batches "
            "that are already this rank's, and read ahead of the checkpoint. Iterate over the "
            "dataset itself, with device=accelerator.device, and give it to "
            "accelerator.register_for_checkpointing(). In place of transformers.Trainer, use "
            "tokenlane.torch.transformers.Trainer."
        )


def refuse_context_parallelism() -> None:
    """For batches whose rows have several documents, which the model is to keep apart."""
    if (size := getattr(stack.accelerate_parallelism(), "cp_size", 1)) > 1:
        raise ConfigError(
            f"Accelerate has cp_size={size}, and its context parallelism replaces the model's mask "
            "with a causal one, so packed documents would attend to each other. Give the dataset "
            'packing="rows", or format="shifted" in your own loop if they may.'
        )
