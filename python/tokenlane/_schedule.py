"""Where a `Source` that release 0.1.0 pickled looks for the class of its weights."""

from tokenlane._config.schedule import Schedule

__all__ = ["Schedule"]
