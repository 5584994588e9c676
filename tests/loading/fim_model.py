"""Fill-in-the-middle in plain Python, from docs/order.md alone."""

import itertools

import model

PREFIX, MIDDLE, SUFFIX = 991, 992, 993
IDS = {"prefix": PREFIX, "middle": MIDDLE, "suffix": SUFFIX}
ROOM = [None] * 3  # It follows each piece, until the row is filled in.


def in_order(documents, size):
    bins = []
    for left in documents:
        while left:
            if not bins or len(bins[-1]) + 3 >= size:
                bins.append([])
            count = size - 3 - len(bins[-1])
            bins[-1] += left[:count] + ROOM
            left = left[count:]
    return [it + [0] * (size - len(it)) for it in bins]


def blocks_of(files, packing, seq_len, eos, block_tokens, max_documents=None):
    if packing != "rows":
        files = [model.joined(it, eos, block_tokens) for it in files]
    for block in model.blocks_of(files, "rows", seq_len, eos, block_tokens):
        if packing == "concat":
            yield [[token] for it in in_order(block, seq_len) for token in it]
            continue
        most = seq_len - 3
        items = [it[at : at + most] + ROOM for it in block for at in range(0, len(it), most)]
        yield items if packing == "rows" else model.best_fit(items, seq_len, most=max_documents)


def with_room(expected, name, files, seq_len, **cut):
    """Gives that source of a `model.Model` the rows that keep room for sentinels."""
    old, blocks = expected.sources[name], list(blocks_of(files, seq_len=seq_len, **cut))
    rows = [row for file in files for group in file for row in group if row]
    tokens = sum(len(row) + (cut["eos"] is not None) for row in rows)
    units = max(cut["block_tokens"] * sum(map(len, blocks)) // tokens, 1)
    order = {"lanes": old.lanes, "visits": old.all_visits, "shuffle": old.shuffle}
    expected.sources[name] = model.Source(name, blocks, units, seed=expected.seed, **order)


def filled(row, sequence, seed, rate, spm_rate, eos):
    """The real tokens of such a row."""
    tokens, offset = [], 0
    while None in row[offset:]:
        piece = row[offset : row.index(None, offset)]
        state = model.state_of([seed, 15, sequence, offset])
        draws = (model.mix(state + it * model.GAMMA & model.MASK) for it in itertools.count(1))
        offset += len(piece) + 3
        text, tail = (piece[:-1], [eos]) if piece[-1] == eos else (piece, [])
        if next(draws) >> 32 >= int(rate * 2**32) or not text:
            tokens += piece
            continue
        begin, end = sorted(next(draws) * (len(text) + 1) >> 64 for _ in range(2))
        prefix, middle, suffix = text[:begin], text[begin:end], text[end:]
        if next(draws) >> 32 < int(spm_rate * 2**32):
            tokens += [PREFIX, SUFFIX, *suffix, MIDDLE, *prefix, *middle, *tail]
        else:
            tokens += [PREFIX, *prefix, SUFFIX, *suffix, MIDDLE, *middle, *tail]
    return tokens


def as_stored(piece, eos=None):
    """Undoes it."""
    if PREFIX not in piece:
        return piece
    first, second, third = map(piece.index, (PREFIX, SUFFIX, MIDDLE))
    end = piece.index(eos, third) if eos in piece[third:] else len(piece)
    inner = piece[first + 1 : second] + piece[third + 1 : end] + piece[second + 1 : third]
    return piece[:first] + inner + piece[end:]
