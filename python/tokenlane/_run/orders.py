"""Which order a run is in, and the settings of it that the user has left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.schedule import Schedule
from tokenlane._run.epochs import Blocks, EpochPlan
from tokenlane._run.layout import DEFAULT_BLOCK_VALUES, DEFAULT_VISITS, Layout, SpecT
from tokenlane._run.order1 import layout as order1
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.stream import StreamSpec
from tokenlane._spec.table import TableSpec
from tokenlane._state.sealed import damaged
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError, ConfigError


def token_layout(
    spec: LoaderSpec, saved: Checkpoint | None, count_tokens: Callable[[], Sequence[int]]
) -> Layout[LoaderSpec]:
    """`count_tokens` gives each source's, and may take a pass."""
    spec = _filled_in(spec, saved)
    return order1.of_tokens(spec, saved, count_tokens) if spec.order == 1 else Layout(spec, saved)


def table_layout(spec: TableSpec, saved: Checkpoint | None, catalog: Catalog) -> Layout[TableSpec]:
    spec = _filled_in(spec, saved)
    spec = replace(spec, block_values=spec.block_values or DEFAULT_BLOCK_VALUES)
    return order1.of_table(spec, catalog) if spec.order == 1 else Layout(spec, saved)


def plan_epochs(
    start: Checkpoint,
    step_sizes: Schedule[int],
    blocks: Mapping[str, Blocks] | None = None,
    carried: Mapping[str, _core.Tape] = {},
) -> EpochPlan:
    layout = order1.RingLayout if start.order == 1 else Layout
    plan = layout.running if has_running_epochs(start) else layout.whole
    return plan(start, step_sizes, blocks, carried)


def has_running_epochs(start: Checkpoint) -> bool:
    return bool(start.settings.get("repeat") and not start.settings.get("whole_epochs"))


def _filled_in(spec: SpecT, saved: Checkpoint | None) -> SpecT:
    """A setting that was not given is the checkpoint's, and else the default."""
    values: dict[str, Any] = {"order": saved.order if saved else spec.order or 2}
    if spec.order not in (None, values["order"]):
        raise CheckpointError(
            f"the checkpoint has order={values['order']}, and this loader order={spec.order}. "
            "Leave that setting out, or start a new run."
        )
    for name, value in saved.settings.items() if saved else ():
        if name in spec.settings and spec.settings[name].default is None and value is not None:
            try:
                values[name] = spec.settings[name].kind.check(name, value)
            except ConfigError:
                raise damaged(f"its {name} is {value!r}") from None
    if values["order"] == 2:
        values.setdefault("visits", DEFAULT_VISITS)
    if getattr(spec, "packing", None) not in (None, "best_fit"):
        values.pop("max_documents", None)  # It goes with the bins.
    # The files were opened for the `eos` that was given.
    lacking = {it for it in values.keys() - {"eos"} if getattr(spec, it) in (None, "auto")}
    changes = {name: values[name] for name in lacking}
    if saved and saved.order == 2:
        changes |= dict.fromkeys(_as_picked(spec, saved))
    try:
        return replace(spec, **changes)
    except ConfigError as error:
        raise CheckpointError(f"with the checkpoint's settings, {error}") from None


def _as_picked(spec: StreamSpec, saved: Checkpoint) -> list[str]:
    """The settings that are given just as they were picked for the checkpoint."""
    sources = [saved.sources[name] for name in saved.weights.values[0]]
    picked = {"lanes": {sum(it.lanes or 0 for it in sources)}}
    picked["block_tokens"] = {it.block_tokens or 0 for it in sources}
    unsaved = picked.keys() - saved.settings.keys()
    return [name for name in unsaved if picked[name] == {getattr(spec, name, None)}]
