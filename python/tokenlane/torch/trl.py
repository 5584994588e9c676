"""Fine-tuning under the trainers of TRL."""

from tokenlane.torch._compat.trl import DPOTrainer, SFTTrainer
from tokenlane.torch._pairs import preference_dataset

__all__ = ["DPOTrainer", "SFTTrainer", "preference_dataset"]
