"""Makes the plain DataLoaders of torch and torchdata count as `tokenlane.torch.DataLoader` does.

Should their private names change, a worker's batches go uncounted, which is an error where it
matters. The stream itself never depends on them.
"""

import weakref
from collections.abc import Callable
from typing import Any

from tokenlane._support import stack
from tokenlane.errors import ConfigError
from tokenlane.torch._item import Collated, CollateWithStep

# In the training process


def iterator_starting_workers(is_its_dataset: Callable[[Any], bool]) -> Any | None:
    """The iterator of a DataLoader that is now starting workers for the dataset."""
    for frame in stack.frames("torch.utils.data.dataloader", "torchdata.stateful_dataloader"):
        if frame.f_code.co_name == "__init__":
            caller: Any = frame.f_locals.get("self")
            known = all(hasattr(caller, name) for name in ("_dataset", "_next_data", "_reset"))
            if known and is_its_dataset(caller._dataset):
                return caller
    return None


def is_followed(iterator: Any) -> bool:
    return "_next_data" in vars(iterator)


def follow(
    iterator: Any, on_restart: Callable[[], None], on_batch: Callable[[Collated | None], None]
) -> None:
    """Have one iterator report each further `for`, and each batch, or None if it has no step.

    The references are weak, so that dropping the iterator still ends its workers at once.
    """
    kind, weak = type(iterator), weakref.ref(iterator)

    def reset(loader: Any, first_iter: bool = False, **options: Any) -> None:
        if not first_iter:
            on_restart()
        kind._reset(weak(), loader, first_iter, **options)

    def next_data() -> Any:
        batch = kind._next_data(weak())
        has_step = isinstance(batch, Collated)
        on_batch(batch if has_step else None)
        return batch.value if has_step else batch

    iterator._reset, iterator._next_data = reset, next_data


def with_dataset_state(saved: dict[str, Any], dataset_state: dict[str, Any]) -> dict[str, Any]:
    """A StatefulDataLoader's state, with another position for its first worker, if it has one."""
    if "_snapshot" not in saved:
        return saved
    workers = dict(saved["_snapshot"]["_worker_snapshots"])
    workers["worker_0"] = workers["worker_0"] | {"dataset_state": dataset_state}
    snapshot = saved["_snapshot"] | {"_worker_snapshots": workers}
    return saved | {"_snapshot": snapshot, "_steps_since_snapshot": 0}


# In the process that reads


def prepare_fetcher(dataset: object, *, send_steps: bool) -> None:
    """For the DataLoader, if any, that is now starting a `for` over the dataset."""
    for fetcher in stack.callers("torch.utils.data._utils.fetch"):
        if getattr(fetcher, "dataset", None) is not dataset:
            continue
        if fetcher.auto_collation:
            raise ConfigError(
                "this DataLoader would stack the dataset's items, which are whole batches already. "
                "Give it batch_size=None."
            )
        if send_steps and not isinstance(fetcher.collate_fn, CollateWithStep):
            fetcher.collate_fn = CollateWithStep(fetcher.collate_fn)
