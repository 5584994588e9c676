"""Labels, positions, micro-batches and every format in NumPy, from a batch as it was packed."""

import copy

import numpy as np

X = -100
TARGET_COLUMNS = ("labels", "completion_mask", "assistant_masks", "loss_mask", "attention_mask")


def none_of(name):
    return X if name == "labels" else 0


def positions_in(edges):
    return np.arange(edges[-1]) - np.repeat(edges[:-1], np.diff(edges))


def count_before(edges, mask):
    return np.append(0, np.cumsum(mask))[edges].astype(np.int32)


class Batch:
    """What `tokenlane.Batch` has."""

    def __init__(self, run, step):
        packed = run.as_of(step).batch_at(step, None, None, trace=True)
        self.run, self.named = run, run.spec.extra_columns or {}
        self.tokens, self.lengths = np.asarray(packed.tokens), packed.lengths
        self.sequence_ids = packed.sequences
        self.sources = np.array([*run.names, None], object)[packed.sources]
        self.stored = copy.deepcopy(run.columns.arrays_of(packed))
        self.mask = np.arange(self.tokens.shape[1]) < self.lengths[:, None]
        self.is_start, self.follows_gap = np.zeros((2, *self.tokens.shape), bool)
        self.is_start.flat[packed.boundaries[:-1]] = True
        self.follows_gap.flat[packed.boundaries[packed.after_gaps]] = True
        self._cut_pieces()
        self.unshifted = self._unshifted()
        self.labels = self._labels()
        if run.spec.piece_multiple > 1:
            self._spread(run.spec.piece_multiple)

    @property
    def cu_seqlens(self):
        return np.flatnonzero(np.append(self.is_start, True)).astype(np.int32)

    @property
    def extra(self):
        return self.unshifted | {name: self.stored[name] for name in self.named}

    def rows(self, rows):
        return self._changed(copy.copy(self), lambda it, _: it[rows], per_row=True)

    def _changed(self, batch, change, *, per_row=False):
        fills = {"tokens": self.run.spec.pad, "labels": X}
        fills |= dict.fromkeys(["mask", "is_start", "follows_gap"], False)
        fills |= dict.fromkeys(["lengths", "sequence_ids", "sources"] * per_row)
        for name, fill in fills.items():
            if (values := getattr(self, name)) is not None:
                setattr(batch, name, change(values, fill))
        for name in ("stored", "unshifted"):
            columns = getattr(self, name).items()
            changed = {key: change(it, self.named.get(key, none_of(key))) for key, it in columns}
            setattr(batch, name, changed)
        return batch

    def _cut_pieces(self):
        filled = self.mask
        if "attention_mask" in self.stored.keys() - self.named.keys():
            marks = self.stored["attention_mask"]
            self.is_start[:, 1:] |= (marks[:, 1:] != marks[:, :-1]) & filled[:, 1:]
            self.follows_gap[:, 1:] |= marks[:, :-1] == 0
            self.mask = filled & (marks != 0)
        if self.run.spec.eod is not None:
            self.is_start[:, 1:] |= ((self.tokens == self.run.spec.eod) & self.mask)[:, :-1]

    def _unshifted(self):
        arrays, ids = dict(self.stored), self.tokens
        for source in (it for it in self.run.sources.values() if it.answer_columns):
            is_its = (self.sources == source.name)[:, None]
            shifted = dict.fromkeys(source.shifted, is_its)
            if "labels" in source.answer_columns and source.labels.are_ids:
                flat = ids.ravel(), arrays["labels"].ravel(), self.cu_seqlens[:-1]
                at = source.labels._shifted_at(*flat).reshape(ids.shape)
                shifted = dict.fromkeys(source.answer_columns, is_its & at)
            for name, where in shifted.items():
                moved = self._moved(arrays[name], none_of(name), source.added_eos)
                arrays[name] = np.where(where, moved, arrays[name])
            if (ignored := source.labels.ignored_id) is not None:
                is_ignored = is_its & (arrays["labels"] == ignored) & (ids != ignored)
                arrays["labels"] = np.where(is_ignored, np.int32(X), arrays["labels"])
        return arrays

    def _moved(self, values, none, added_eos):
        moved = np.roll(values, 1, axis=1)
        if added_eos is not None:
            lasts = self.cu_seqlens[1:] - 1
            own = lasts[(self.tokens.flat[lasts] == added_eos) & (moved.flat[lasts] == none)]
            moved.flat[own] = values.flat[own]
        moved[self.is_start | ~self.mask] = none
        return moved

    def _labels(self):
        columns, spec = self.unshifted, self.run.spec
        marks = [columns[it] != none_of(it) for it in TARGET_COLUMNS if it in columns]
        if not marks and not spec.mask_repeats:
            return None
        targets = np.logical_and.reduce([self.mask, *marks])
        for row, (ids, real) in enumerate(zip(self.tokens, self.mask, strict=True)):
            apart = np.where(real, ids, -1 - np.arange(len(ids)))[: spec.seq_len]
            if spec.mask_repeats and has_repeats(apart):
                targets[row] = False
                for name in columns.keys() & {*TARGET_COLUMNS[:-1]}:
                    columns[name][row] = self.stored[name][row] = none_of(name)
        labels = np.asarray(columns.get("labels", self.tokens), np.int32)
        return np.where(targets & (labels >= 0), labels, np.int32(X))

    def _spread(self, multiple):
        (count, width), edges = self.tokens.shape, self.cu_seqlens
        starts, sizes = edges[:-1], np.diff(edges)
        is_real = starts % width < self.lengths[starts // width]
        rows, padded = starts[is_real] // width, -(-sizes[is_real] // multiple) * multiple
        before = np.cumsum(padded) - padded
        moved = rows * width + before - before[np.searchsorted(rows, rows)]
        was_filled = np.arange(width) < self.lengths[:, None]
        places = np.repeat(moved, sizes[is_real]) + positions_in(edges)[was_filled.ravel()]

        def apart(values, fill):
            result = np.full((count, width), fill, values.dtype)
            result.flat[places] = values[was_filled]
            return result

        self._changed(self, apart)
        ends = moved + padded
        self.is_start.flat[ends[ends % width > 0]] = True
        self.is_start[:, 0] = True
        self.follows_gap = self.is_start


def has_repeats(ids):
    return any(
        np.array_equal(ids[at : at + 32 * period], np.tile(ids[at : at + period], 32))
        for period in range(1, 14)
        for at in range(len(ids) - 32 * period + 1)
    )


class Inputs:
    """A batch as the model's inputs see it: without the lookahead's token."""

    def __init__(self, batch, lookahead):
        self.batch, self.width = batch, batch.tokens.shape[1] - lookahead
        self.named = {name: batch.stored[name] for name in batch.named}
        self.lengths = np.minimum(batch.lengths, self.width)
        self.cu_seqlens = np.flatnonzero(np.append(self.cut(batch.is_start), True)).astype(np.int32)
        self.max_seqlen = int(np.diff(self.cu_seqlens).max())
        self.position_ids = positions_in(self.cu_seqlens).reshape(-1, self.width)
        self.attention_mask = self.cut(batch.mask)
        self.cu_seqlens_unpadded = count_before(self.cu_seqlens, self.attention_mask)
        numbers = np.cumsum(self.cut(batch.is_start), dtype=np.int32) - 1
        self.seq_idx = numbers.reshape(-1, self.width)
        self.sequence_ids, self.sources = batch.sequence_ids, batch.sources.tolist()

    def cut(self, values):
        return np.ascontiguousarray(values[:, : self.width])

    def shift(self, values, fill):
        return np.pad(values[:, 1:], [(0, 0), (0, 1)], constant_values=fill)[:, : self.width]

    def edges_by_row(self):
        rows, starts = np.divmod(self.cu_seqlens[:-1], self.width)
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        edges = np.full((len(self.lengths), places.max() + 2), self.width, np.int32)
        edges[rows, places] = starts
        return edges

    def targets(self, cross_documents):
        batch = self.batch
        labels = (batch.tokens if batch.labels is None else batch.labels).astype(np.int64)
        labels[~batch.mask | (batch.follows_gap if cross_documents else batch.is_start)] = X
        return labels


def plain(inputs, spec):
    batch, run = inputs.batch, inputs.batch.run
    item = {"input_ids": batch.tokens, **batch.extra}
    is_endless = spec.repeat and not (spec.whole_epochs or run.runs_out)
    if any(it.answer_columns or it.stored_targets or it.is_packed for it in run.sources.values()):
        labels = inputs.targets(cross_documents=False)
        item |= {"labels": labels, "position_ids": inputs.position_ids, **inputs.named}
    elif spec.packing != "concat" or not is_endless or inputs.lengths.min() < inputs.width:
        item.setdefault("attention_mask", inputs.attention_mask)
    if spec.mask_repeats:
        item.setdefault("labels", inputs.targets(cross_documents=False))
    return item


def transformers(inputs, spec):
    return {
        "input_ids": inputs.batch.tokens,
        **inputs.named,
        "labels": inputs.targets(cross_documents=False),
        "position_ids": inputs.position_ids,
        **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], inputs.cu_seqlens),
        **dict.fromkeys(["max_length_q", "max_length_k"], inputs.max_seqlen),
        "seq_idx": inputs.seq_idx,
        "use_cache": False,
    }


def shifted(inputs, spec):
    extra = {name: inputs.cut(it) for name, it in inputs.named.items()}
    if "loss_mask" in extra:
        extra["loss_mask"] = inputs.shift(inputs.batch.unshifted["loss_mask"], 0)
    return {
        "input_ids": inputs.cut(inputs.batch.tokens),
        **extra,
        "labels": inputs.shift(inputs.targets(spec.cross_documents), X),
        "position_ids": inputs.position_ids,
        "cu_seqlens": inputs.cu_seqlens,
        "max_seqlen": inputs.max_seqlen,
    }


def megatron(inputs, spec):
    labels, edges = inputs.shift(inputs.targets(spec.cross_documents), X), inputs.edges_by_row()
    item = {
        "tokens": inputs.cut(inputs.batch.tokens).astype(np.int64),
        **{name: inputs.cut(values) for name, values in inputs.named.items()},
        "labels": labels * (labels != X),
        "loss_mask": (labels != X).astype(np.float32),
        "position_ids": inputs.position_ids,
        "cu_seqlens": edges,
        "max_seqlen": np.diff(edges).max(axis=1),
    }
    if spec.piece_multiple > 1:
        before = np.cumsum(inputs.attention_mask, axis=1, dtype=np.int32)
        before = np.pad(before, [(0, 0), (1, 0)])
        item["cu_seqlens_padded"] = edges
        item["cu_seqlens_unpadded"] = np.take_along_axis(before, edges, axis=1)
    return item


def arrays_of(batch, spec):
    inputs = Inputs(batch, bool(spec.lookahead) and spec.format in ("shifted", "megatron"))
    item = globals()[spec.format](inputs, spec)
    for key, dtype in {"labels": "int64", "input_ids": spec.dtype}.items():
        if key in item:
            item[key] = item[key].astype(dtype)
    item = {name: getattr(inputs, name) for name in spec.include} | item
    for key, it in item.items():
        if spec.flatten and isinstance(it, np.ndarray) and it.ndim > 1:
            item[key] = it.reshape(1, -1, *it.shape[2:])
    return item


def count_targets(batch, item, spec):
    if spec.format == "megatron":
        return np.count_nonzero(item["loss_mask"])
    return np.count_nonzero(item["labels"] != X) if "labels" in item else batch.lengths.sum()


def micro_batches(batch, size):
    (count, width), edges = batch.tokens.shape, batch.cu_seqlens
    squares = np.diff(edges).astype(np.int64) ** 2
    costs = np.add.reduceat(squares, np.searchsorted(edges, np.arange(count) * width))
    rows = np.lexsort((-costs, [it is None for it in batch.sources]))
    return [batch.rows(rows[at : at + size]) for at in range(0, count, size)]


def items_at(run, step):
    """Each item's arrays with its real rows, and the step's targets."""
    batch, spec = Batch(run, step), run.spec
    parts = micro_batches(batch, spec.micro_batch_size) if spec.micro_batch_size else [batch]
    items = [arrays_of(it, spec) for it in parts]
    targets = sum(count_targets(*it, spec) for it in zip(parts, items, strict=True))
    real_rows = [sum(it is not None for it in part.sources) for part in parts]
    return list(zip(items, real_rows, strict=True)), targets
