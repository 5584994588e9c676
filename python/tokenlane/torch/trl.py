"""Post-training under the trainers of TRL."""

from tokenlane.torch._compat.trl import SFTTrainer, trl
from tokenlane.torch._compat.trl_pairs import DPOTrainer, RewardTrainer
from tokenlane.torch._compat.trl_prompts import GRPOTrainer, prompt_dataset
from tokenlane.torch._pairs import preference_dataset

# TRL's own, so that one import serves a job.
SFTConfig, DPOConfig = trl.SFTConfig, trl.DPOConfig
RewardConfig, GRPOConfig = trl.RewardConfig, trl.GRPOConfig

__all__ = [
    "DPOTrainer",
    "GRPOTrainer",
    "RewardTrainer",
    "SFTTrainer",
    "preference_dataset",
    "prompt_dataset",
]
