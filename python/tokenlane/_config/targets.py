"""Which tokens the loss is taken on."""

IGNORED_LABEL = -100
# The columns that decide the targets in transformers, TRL and Megatron. The last marks padding.
ANSWER_COLUMNS = ("labels", "completion_mask", "assistant_masks", "loss_mask")
TARGET_COLUMNS = (*ANSWER_COLUMNS, "attention_mask")
MARGIN = "margin"  # By how much a reward model should prefer a pair's chosen answer.
OTHER_SPELLINGS = {
    "labels": ("label_ids", "label", "target_ids", "targets"),
    "assistant_masks": ("assistant_mask",),
    "loss_mask": ("label_mask", "labels_mask", "loss_masks"),
}


def fill_of(column: str) -> int:
    """What it holds where a token is no target."""
    return IGNORED_LABEL if column == "labels" else 0
