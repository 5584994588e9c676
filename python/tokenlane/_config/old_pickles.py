"""The migration of what 0.1.0 pickled, as Lightning does with a module's arguments."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from tokenlane._config.schedule import Schedule

# The classes that those pickles name and that are gone. Only their fields matter.
for _module, _name, _class in [
    ("_schedule", "Schedule", Schedule),
    ("_config.hints", "Hints", SimpleNamespace),
    ("_config.selection", "Selection", SimpleNamespace),
    ("_config.settings", "Settings", SimpleNamespace),
    ("_stream.table_run", "TableSettings", SimpleNamespace),
    ("torch._formats", "Formatter", SimpleNamespace),
    ("torch._placement", "Placement", SimpleNamespace),
    ("torch._tracker", "Tracker", SimpleNamespace),
]:
    sys.modules[f"tokenlane.{_module}"] = ModuleType(f"tokenlane.{_module}")
    setattr(sys.modules[f"tokenlane.{_module}"], _name, _class)


def old_source(state: dict[str, Any]) -> dict[str, Any]:
    """Its arguments."""
    arguments = dict(state)
    for part in {"hints", "selection"}.intersection(state):
        arguments |= vars(arguments.pop(part))
    arguments["path"] = arguments.pop("paths")
    arguments["_is_held_out"] = arguments.pop("is_held_out", False)
    arguments["_is_of_order_1"] = True
    return arguments


def old_loader(state: Any) -> tuple[dict[str, Any], bytes]:
    """The arguments of a loader or a dataset, among other keys, and its checkpoint."""
    if isinstance(state, dict):
        tracker, made = state["_tracker"], state["_tracker"]._open_loader
        own = {name.removeprefix("_"): it for name, it in state.items()}
        own |= vars(state["_placement"]) | vars(state.get("_formatter", SimpleNamespace()))
        own |= {"extra_columns": None, "seq_len": made.args[1], "columns": made.args[1]}
        own |= {"source": made.args[0], "batch_size": made.args[2], **made.keywords}
        if not tracker._follows_job:
            own["rank"], own["world_size"] = tracker._ranks
        return own | {"order": 1}, tracker._pickled_at
    (source, old, cache_dir, options), checkpoint, _ = state
    own = {**vars(old), "source": source, "cache_dir": cache_dir, "storage_options": options}
    own |= {"global_batch_size": old.step_sizes, "lanes": "auto" if old.is_auto else old.lanes}
    own["index"] = own.get("indexes") or None
    if keys := own.get("keys"):  # Of a table: each column and its mask, then the mask of the rows.
        masks = dict(zip(keys[:-1:2], keys[1::2], strict=True))
        own |= {"mask_name": masks.__getitem__, "row_mask": keys[-1]}
    return own | {"order": 1}, checkpoint
