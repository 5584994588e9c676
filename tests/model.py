"""The order in plain Python, from docs/order.md alone. It is slow, and shares no code."""

import itertools
from fractions import Fraction

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15
CIRCLE = 2**52
STRETCHES, PARTS, PIECES, MIXTURE = 1, 2, 3, 4


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


class Random:
    def __init__(self, *fields):
        self.state = 0
        for field in fields:
            self.state = mix((self.state ^ field) + GAMMA & MASK)

    def below(self, bound):
        self.state = self.state + GAMMA & MASK
        return mix(self.state) * bound >> 64

    def shuffled(self, items):
        items = list(items)
        for left in range(len(items), 1, -1):
            other = self.below(left)
            items[left - 1], items[other] = items[other], items[left - 1]
        return items


class NotRandom:
    def below(self, bound):
        return 0

    def shuffled(self, items):
        return list(items)


def cut_evenly(items, count):
    edges = [len(items) * i // count for i in range(count + 1)]
    return [items[begin:end] for begin, end in itertools.pairwise(edges)]


def best_fit(documents, size):
    items = [it[at : at + size] for it in documents for at in range(0, len(it), size)]
    bins = []
    for item in sorted(items, key=len, reverse=True):
        fitting = [it for it in bins if len(it) + len(item) <= size]
        if fitting:
            max(fitting, key=len).extend(item)
        else:
            bins.append(list(item))
    return bins


def blocks_of(row_groups, packing, seq_len, eos, block_tokens):
    """Each block as a list of units. A unit is (what keeps it in one piece, its tokens)."""
    for rows in row_groups:
        documents = [row + [eos] * (eos is not None) for row in rows if row]
        if not documents:
            continue
        count = -(-sum(map(len, documents)) // block_tokens)
        if packing == "concat":
            units = [(row, [token]) for row, it in enumerate(documents) for token in it]
            yield from cut_evenly(units, count)
        else:
            for block in cut_evenly(documents, min(count, len(documents))):
                yield list(enumerate(block if packing == "rows" else best_fit(block, seq_len)))


class Model:
    """`sources` maps names to row groups, each a list of rows. `seq_len` is the run's first."""

    def __init__(self, sources, seq_len, *, seed=0, lanes=256, shuffle=True, **cut):
        self.seed, self.lanes, self.shuffle = seed, lanes, shuffle
        cut = {"packing": "concat", "eos": None, "block_tokens": 2**21, **cut}
        self.concat = cut["packing"] == "concat"
        self.stride = seq_len if self.concat else 1
        self.rings = {
            name: [
                (number, *unit)
                for number, block in enumerate(blocks_of(groups, seq_len=seq_len, **cut))
                for unit in block
            ]
            for name, groups in sources.items()
        }
        self.streams = {(n, lane): self.lane(n, lane) for n in sources for lane in range(lanes)}
        random = Random(seed, MIXTURE)
        turn = random.below(CIRCLE)
        self.origins = random.shuffled(turn + CIRCLE * lane // lanes for lane in range(lanes))
        self.sequences = 0

    def random(self, name, epoch, purpose, place):
        fields = self.seed, len(name.encode()), *name.encode(), epoch, purpose, place
        return Random(*fields) if self.shuffle else NotRandom()

    def stretch_size(self, name, lane, epoch):
        def had(epochs):
            q, r = divmod(epochs * len(self.rings[name]), self.lanes * self.stride)
            return q * self.stride + min(max(r - lane * self.stride, 0), self.stride)

        return had(epoch + 1) - had(epoch)

    def lane(self, name, lane):
        ring = self.rings[name]
        for epoch in itertools.count():
            size = self.stretch_size(name, lane, epoch)
            if not size:
                continue
            random = self.random(name, epoch, STRETCHES, 0)
            start = random.below(len(ring))
            earlier = itertools.takewhile(lane.__ne__, random.shuffled(range(self.lanes)))
            start += sum(self.stretch_size(name, other, epoch) for other in earlier)
            stretch = range(start, start + size)
            by_block = itertools.groupby(
                stretch, lambda u: (u // len(ring), ring[u % len(ring)][0])
            )
            parts = [[u % len(ring) for u in part] for _, part in by_block]
            random = self.random(name, epoch, PARTS, lane)
            line = []
            for part in random.shuffled(parts):
                pieces = [list(it) for _, it in itertools.groupby(part, lambda u: ring[u][1])]
                for piece in self.random(name, epoch, PIECES, part[0]).shuffled(pieces):
                    line += [ring[u][2] for u in piece]
            turn = random.below(size)
            yield from line[turn:] + line[:turn]

    def take(self, count, seq_len, weights=None):
        """The next sequences, with padding of 0."""
        weights = weights or {name: len(ring) for name, ring in self.rings.items()}
        weights = {name: Fraction(str(weight)) for name, weight in sorted(weights.items())}
        sums = itertools.accumulate(weights.values())
        ends = [int(it / sum(weights.values()) * CIRCLE) for it in sums]
        rows = []
        for _ in range(count):
            turn, lane = divmod(self.sequences, self.lanes)
            point = (self.origins[lane] + turn * (GAMMA >> 12 | 1)) % CIRCLE
            name = next(name for name, end in zip(weights, ends, strict=True) if point < end)
            units = itertools.islice(self.streams[name, lane], seq_len if self.concat else 1)
            row = [token for unit in units for token in unit]
            rows.append(row + [0] * (seq_len - len(row)))
            self.sequences += 1
        return rows


def deal(step, lanes, rank, world_size):
    """A rank's share of a step, which is a range of sequences."""
    ranked = sorted(step, key=lambda i: (f"{i % lanes:016b}"[::-1], i))
    return sorted(cut_evenly(ranked, world_size)[rank])
