"""Order 2 in plain Python, from docs/order.md alone. It lists all that the code works out."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15
HOME, CUTS, TURNS, GROUPS, START, SWEEPS, SLOTS, MIX = range(7, 15)
FILLER_HOME = math.inf


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def state_of(key):
    state = 0
    for field in key:
        state = mix((state ^ field) + GAMMA & MASK)
    return state


def below(bound, *key):
    return mix(state_of(key) + GAMMA & MASK) * bound >> 64


def shuffled(items, *key):
    state, bits = state_of(key), max((len(items) - 1).bit_length(), 2)
    sizes = 1 << bits - bits // 2, 1 << bits // 2

    def image(number):
        halves = list(divmod(number, sizes[1]))
        for turn in range(4):
            noise = mix(state + (4 * halves[1 - turn % 2] + turn) * GAMMA & MASK)
            halves[turn % 2] ^= noise % sizes[turn % 2]
        number = halves[0] * sizes[1] + halves[1]
        return number if number < len(items) else image(number)

    return [items[image(it)] for it in range(len(items))]


def spread(sizes, key, begin=0, first=0):
    """The part that each draw goes to, without end."""
    if len(sizes) == 1:
        yield from itertools.repeat(first)
    total, sums = sum(sizes), list(itertools.accumulate(sizes))
    count = min(range(1, len(sizes)), key=lambda n: (abs(2 * sums[n - 1] - total), -n))
    low = sums[count - 1]
    phase = total // 2 if abs(total - 2 * low) == 1 else below(total, *key, begin, begin + total)
    lows = spread(sizes[:count], key, begin, first)
    highs = spread(sizes[count:], key, begin + low, first + count)
    for draw in itertools.count():
        is_low = ((draw + 1) * low + phase) // total > (draw * low + phase) // total
        yield next(lows if is_low else highs)


# Blocks


def cut_evenly(items, count):
    edges = [len(items) * i // count for i in range(count + 1)]
    return [items[begin:end] for begin, end in itertools.pairwise(edges)]


def capped(items, size, most):
    """Bins of at most so many items."""
    left, bins = sorted(items, key=len, reverse=True), []
    while left:
        share = min(most, -(-len(left) * size // sum(map(len, left))))
        own, spared = [left.pop(0)], []
        for length in sorted(map(len, left))[: share - 1]:
            if len(own[0]) + sum(spared) + length <= size:
                spared.append(length)
        while len(own) < most:
            spared = spared[:-1]
            room = size - sum(map(len, own)) - sum(spared)
            if not (fitting := [at for at, it in enumerate(left) if len(it) <= room]):
                break
            own.append(left.pop(fitting[0]))
        bins.append([*itertools.chain(*own)])
    return bins


def best_fit(documents, size, multiple=1, most=None):
    items = [it[at : at + size] for it in documents for at in range(0, len(it), size)]
    items = [it + [0] * (-len(it) % multiple) for it in items]
    if most:
        return capped(items, size, most)
    bins = []
    for item in sorted(items, key=len, reverse=True):
        fitting = [it for it in bins if len(it) + len(item) <= size]
        if fitting:
            max(fitting, key=len).extend(item)
        else:
            bins.append(list(item))
    return bins


def joined(row_groups, eos, block_tokens):
    """A file's row groups, as best fit joins them."""
    groups = []
    for rows in row_groups:
        both = [*groups[-1], *rows] if groups else None
        if both and sum(len(it) + (eos is not None) for it in both if it) <= block_tokens:
            groups[-1] = both
        else:
            groups.append(rows)
    return groups


def blocks_of(
    files, packing, seq_len, eos, block_tokens, truncate=False, piece_multiple=1, max_documents=None
):
    """Each block as a list of units, and each unit as a list of tokens."""
    if packing == "best_fit":
        files = [joined(it, eos, block_tokens) for it in files]
    for rows in itertools.chain(*files):
        documents = [row + [eos] * (eos is not None) for row in rows if row]
        if not documents:
            continue
        count = max((sum(map(len, documents)) + block_tokens // 2) // block_tokens, 1)
        if packing == "concat":
            yield from cut_evenly([[token] for it in documents for token in it], count)
            continue
        for block in cut_evenly(documents, min(count, len(documents))):
            block = [it[:seq_len] for it in block] if truncate else block
            rules = seq_len, piece_multiple, max_documents
            yield block if packing == "rows" else best_fit(block, *rules)


# One source


class Unit(NamedTuple):
    block: int
    tokens: list


class Row(NamedTuple):
    tokens: list  # With no padding.
    home: float
    ahead: list  # The token that a lookahead adds, if any.


class Source:
    def __init__(self, name, blocks, group_units, *, seed, lanes, visits, shuffle):
        self.whole = [Unit(number, it) for number, block in enumerate(blocks) for it in block]
        self.key = seed, len(name.encode()), *name.encode()
        self.group_units, self.lanes, self.shuffle = group_units, lanes, shuffle
        self.all_visits = visits
        self.position, self.length, self.tape, self.given = 0, None, [], set()

    def next_row(self, length, limit):
        if length != self.length or len(self.given) == len(self.tape):
            rest = [it for number, it in enumerate(self.tape) if number not in self.given]
            self.begin_epoch(rest or self.whole, 0, length)
        size, start, end = len(self.tape), self.position, self.end
        first, home = self.rows.pop(0) if self.rows else (len(self.given), 2**32)
        onwards = itertools.chain(self.tape, itertools.cycle(self.whole))
        room = size + max(limit - end, 0) - first
        units = list(itertools.islice(onwards, first, first + min(length + 1, room)))
        self.given |= set(range(first, min(first + length, size)))
        self.position = start + len(units[:length])
        if self.position > end:
            self.begin_epoch(self.whole, self.position % len(self.whole), length)
        tokens = [
            [token for it in part for token in it.tokens]
            for part in (units[:length], units[length:])
        ]
        return Row(tokens[0], home, tokens[1])

    def begin_epoch(self, tape, offset, length):
        """The tape's first `offset` units are given already."""
        epoch, within = divmod(self.position - offset, len(self.whole))
        self.epoch_key = (*self.key, epoch, within) if self.shuffle else (0,)
        self.tape, self.given, self.length = tape, set(range(offset)), length
        self.end = (epoch + 1) * len(self.whole)
        self.visits = self.all_visits - self.all_visits * within // len(self.whole)
        groups = self.groups_of(tape, self.group_units * self.visits // self.all_visits)
        firsts = range(offset, len(tape) - length + 1, length)
        self.group_of = [groups[it] for it in firsts]
        count = min(self.lanes, groups[-1] + 1)
        stretches = 1 << max(min((groups[-1] + 1) // 8, count), 1).bit_length() - 1
        lanes = self.cut(range(len(firsts)), count, stretches) if firsts else []
        lines, point = [iter(self.line_of(it)) for it in lanes], below(2**32, *self.key, HOME)
        turns = spread([len(it) for it in lanes], (*self.epoch_key, TURNS))
        self.rows = [
            (
                firsts[next(lines[n])],
                (lanes[n].start * 2**32 + len(lanes[n]) * point) // len(firsts),
            )
            for n in itertools.islice(turns, len(firsts))
        ]

    def groups_of(self, tape, group_units):
        """The group of each unit."""
        groups, number, so_far = [], 0, 0
        for _, block in itertools.groupby(tape, lambda it: it.block):
            size = len(list(block))
            if so_far and so_far + size // 2 >= group_units:
                number, so_far = number + 1, 0
            groups, so_far = groups + [number] * size, so_far + size
        return groups

    def cut(self, rows, lanes, stretches):
        middle = None
        if stretches > 1:
            middle = (len(rows) + below(2, *self.epoch_key, CUTS, rows.start, rows.stop)) // 2
        elif lanes > 1:
            aim, groups = len(rows) * (lanes // 2) // lanes, self.group_of[rows.start : rows.stop]
            edges = [n for n in range(1, len(rows)) if groups[n] != groups[n - 1]]
            middle = min(edges, key=lambda it: abs(it - aim), default=None)
        if not middle or middle == len(rows):
            return [rows]
        low, high = (rows[:middle], lanes // 2), (rows[middle:], lanes - lanes // 2)
        return self.cut(*low, stretches // 2) + self.cut(*high, stretches // 2)

    def line_of(self, lane):
        """Its rows, as they come."""
        if not self.shuffle:
            return list(lane)
        key, visits = self.epoch_key, self.visits
        numbers = range(self.group_of[lane[0]], self.group_of[lane[-1]] + 1)
        line = []
        for sweep in range(visits):
            for group in shuffled(numbers, *key, GROUPS, lane.start):
                rows = [it for it in lane if self.group_of[it] == group]
                own = [
                    it
                    for it in rows
                    if (it - below(visits, *key, SWEEPS, it // visits)) % visits == sweep
                ]
                line.append(shuffled(own, *key, SLOTS, rows[0], sweep) if own else [])
        skipped = below(len(line[0]), *key, START, lane.start) if len(line) > 1 else 0
        rows = list(itertools.chain(*line))
        return rows[skipped:] + rows[:skipped]


# The mixture


class Model:
    """`sources` maps names to files, each a list of row groups, each a list of rows.

    Args:
        lanes: Of each source, as the checkpoint has them.
    """

    def __init__(self, sources, seq_len, lanes, *, seed=0, visits=4, shuffle=True, **cut):
        cut = {"packing": "concat", "eos": None, "block_tokens": 2**20, **cut}
        self.seed, self.shuffle, self.concat = seed, shuffle, cut["packing"] == "concat"
        self.lanes, self.sources = lanes, {}
        for name, files in sorted(sources.items()):
            blocks = list(blocks_of(files, seq_len=seq_len, **cut))
            rows = [row for file in files for group in file for row in group if row]
            tokens = sum(len(row) + (cut["eos"] is not None) for row in rows)
            units = max(cut["block_tokens"] * sum(map(len, blocks)) // tokens, 1)
            order = {"seed": seed, "lanes": lanes.get(name), "visits": visits, "shuffle": shuffle}
            self.sources[name] = Source(name, blocks, units, **order)
        self.sequences, self.stage, self.turns = 0, None, None

    def rows(self, count, seq_len, weights=None, max_epochs=None):
        weights = weights or {name: len(it.whole) for name, it in self.sources.items()}
        total = sum(Fraction(str(it)) for it in weights.values())
        shares = {name: Fraction(str(it)) / total for name, it in weights.items()}
        scale = math.lcm(*(it.denominator for it in shares.values()))
        sizes = {name: int(it * scale) for name, it in shares.items()}
        limits = {
            name: it * len(self.sources[name].whole) for name, it in (max_epochs or {}).items()
        }
        if count and self.stage != (seq_len, shares, limits):
            self.stage, self.turns = (seq_len, shares, limits), None
        return [self.next_row(seq_len, sizes, limits, (0, self.sequences)) for _ in range(count)]

    def take(self, count, seq_len, weights=None, max_epochs=None):
        """The next sequences, with padding of 0."""
        return [padded(it, seq_len) for it in self.rows(count, seq_len, weights, max_epochs)]

    def whole_epoch(self, epoch, seq_len, *, in_turn=False, on_top=None, max_epochs=None):
        """Its rows, with no filler. `on_top` has the rows of the sources that are not whole."""
        length, sizes, limits = seq_len if self.concat else 1, {}, {}
        for name, source in self.sources.items():
            size = len(source.whole)
            units = on_top[name] * length if name in (on_top or {}) else size
            limits[name] = min((epoch + 1) * units, (max_epochs or {}).get(name, math.inf) * size)
            sizes[name] = -((source.position - limits[name]) // length)
        self.turns = None
        rows = []
        for number in range(sum(sizes.values())):
            left = [it for it in sizes if self.sources[it].position < limits[it]]
            own = {left[0]: 1} if in_turn or not self.shuffle else sizes
            rows.append(self.next_row(seq_len, own, limits, (epoch, number)))
        return rows

    def next_row(self, seq_len, sizes, limits, key):
        def is_left(name):
            return self.sources[name].position < limits.get(name, math.inf)

        name = self.turns and next(self.turns)
        if not (name and is_left(name)):
            left = sorted(it for it, size in sizes.items() if size and is_left(it))
            turns = spread([sizes[it] for it in left], (self.seed, MIX, *key))
            self.turns = map(left.__getitem__, turns) if left else None
            name = self.turns and next(self.turns)
        self.sequences += 1
        if not name:
            return Row([], FILLER_HOME, [])
        self.sources[name].lanes = self.lanes[name]
        return self.sources[name].next_row(
            seq_len if self.concat else 1, limits.get(name, math.inf)
        )


def padded(row, seq_len, lookahead=False):
    tokens = row.tokens + row.ahead * lookahead
    return tokens + [0] * (seq_len + lookahead - len(tokens))


def deal(rows, rank, world_size):
    """A rank's share of a step's rows, by their places in the step."""
    ranked = sorted(range(len(rows)), key=lambda it: rows[it].home)
    return sorted(cut_evenly(ranked, world_size)[rank])
