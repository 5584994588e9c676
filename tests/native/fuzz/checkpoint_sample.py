"""The loaders that the inputs of the checkpoint and run_index targets come from and go to."""

import warnings

import pyarrow as pa
import pyarrow.parquet as pq

import tokenlane


def sample_loaders(folder):
    """The files are the same each time, and so are their fingerprints."""
    warnings.simplefilter("ignore", tokenlane.TokenlaneWarning)
    folder.mkdir(parents=True, exist_ok=True)
    a, b = folder / "a.parquet", folder / "b.parquet"
    for path, rows in (a, 20), (b, 9):
        pq.write_table(pa.table({"input_ids": [[row] * row for row in range(rows)]}), path)
    mixture = {"a": tokenlane.Source(a, {0: 3, 150: 1}), "b": tokenlane.Source(b, 1)}
    shared = {"seq_len": 8, "block_tokens": 30, "threads": 1, "cache_dir": folder / "cache"}
    capped = {"a": tokenlane.Source(a, 1, max_epochs=1), "b": tokenlane.Source(b, 1, max_epochs=1)}
    wounded = tokenlane.Loader(capped, batch_size=2, lanes=2, **shared)
    wounded.exclude([(a, 3)], row_groups=[(b, 0)])
    next(wounded.stream())
    wounded.skip(1)
    first = tokenlane.Loader(mixture, batch_size=2, **shared)
    first.seek(3)
    changed = tokenlane.Loader(
        mixture | {"b": tokenlane.Source([a, b], 1)}, batch_size=2, visits=2, **shared
    )
    changed.resume(first.checkpoint(), allow_changes=True)
    for step in range(4, 24):
        changed.seek(step)
        changed.set_weights({"a": step, "b": 1})
    whole = tokenlane.Loader(capped, batch_size=2, epoch_of="b", **shared)
    whole.seek(1)
    state = whole.checkpoint()
    whole = tokenlane.Loader(capped, batch_size=2, epoch_of="a", visits=3, **shared)
    whole.resume(state, allow_changes=True)
    return [
        wounded,
        changed,
        whole,
        tokenlane.Loader(
            a, batch_size=3, packing="rows", truncate=True, whole_epochs=True, **shared
        ),
        tokenlane.Loader(a, batch_size=2, **shared),
        tokenlane.Loader(mixture, batch_size={0: 2, 100: 3}, lanes=4, eos=99, **shared),
        tokenlane.Loader(a, batch_size=2, packing="best_fit", lanes=2, **shared),
        tokenlane.Loader(b, batch_size=2, repeat=False, lanes=2, **shared),
        tokenlane.Loader(capped, batch_size=2, epoch_of="a", visits=2, **shared),
        tokenlane.Loader(mixture, batch_size=2, order=1, lanes=4, **shared),
        tokenlane.Loader(a, batch_size=2, packing="best_fit", order=1, lanes="auto", **shared),
    ]


def chosen_loader(folder, **settings):
    """On the files of `sample_loaders`, with a selection."""
    sources = {"a": tokenlane.Source(folder / "a.parquet", holdout=0.3), "b": folder / "b.parquet"}
    return tokenlane.Loader(sources, 8, 2, lanes=2, cache_dir=folder / "cache", **settings)
