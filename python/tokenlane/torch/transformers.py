"""Training under the Trainer of transformers."""

from tokenlane.torch._compat.transformers import Trainer

__all__ = ["Trainer"]
