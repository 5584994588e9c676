"""Order 1 in plain Python, from ext/order1/README.md alone. It uses none of tokenlane."""

import itertools
from collections import Counter
from fractions import Fraction

from model import best_fit, cut_evenly

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15
CIRCLE = 2**52
STRETCHES, PARTS, PIECES, MIXTURE, WHOLE = 1, 2, 3, 4, 6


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


def blocks_of(row_groups, packing, seq_len, eos, block_tokens, truncate=False, piece_multiple=1):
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
                block = [it[:seq_len] for it in block] if truncate else block
                bins = block if packing == "rows" else best_fit(block, seq_len, piece_multiple)
                yield list(enumerate(bins))


def spread(cells, column):
    """The first source's cells evenly among the others', which are spread likewise."""
    own = [it for it in cells if it[0] == cells[0][0]]
    if len(own) == len(cells):
        return cells
    ours, others, size = iter(own), iter(spread(cells[len(own) :], column)), len(cells)
    lead = (column * GAMMA & MASK) * size >> 64
    before = [(at * len(own) + lead) // size for at in range(size + 1)]
    return [next(ours if b > a else others) for a, b in itertools.pairwise(before)]


class Model:
    """`sources` maps names to row groups, each a list of rows. `seq_len` is the run's first."""

    def __init__(self, sources, seq_len, *, order=1, seed=0, lanes=256, shuffle=True, **cut):
        assert order == 1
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
        self.max_epochs, self.spent, self.taken = {}, set(), Counter()

    def random(self, name, epoch, purpose, place):
        fields = self.seed, len(name.encode()), *name.encode(), epoch, purpose, place
        return Random(*fields) if self.shuffle else NotRandom()

    def stretch_size(self, name, lane, epoch):
        def had(epochs):
            q, r = divmod(epochs * len(self.rings[name]), self.lanes * self.stride)
            return q * self.stride + min(max(r - lane * self.stride, 0), self.stride)

        return had(epoch + 1) - had(epoch)

    def lane(self, name, lane, first_epoch=0):
        ring = self.rings[name]
        for epoch in itertools.count():
            size = self.stretch_size(name, lane, epoch)
            if not size:
                continue
            random = self.random(name, first_epoch + epoch, STRETCHES, 0)
            start = random.below(len(ring))
            earlier = itertools.takewhile(lane.__ne__, random.shuffled(range(self.lanes)))
            start += sum(self.stretch_size(name, other, epoch) for other in earlier)
            stretch = range(start, start + size)
            by_block = itertools.groupby(
                stretch, lambda u: (u // len(ring), ring[u % len(ring)][0])
            )
            parts = [[u % len(ring) for u in part] for _, part in by_block]
            random = self.random(name, first_epoch + epoch, PARTS, lane)
            line = []
            for part in random.shuffled(parts):
                pieces = [list(it) for _, it in itertools.groupby(part, lambda u: ring[u][1])]
                for piece in self.random(name, first_epoch + epoch, PIECES, part[0]).shuffled(
                    pieces
                ):
                    line += [ring[u][2] for u in piece]
            turn = random.below(size)
            yield from line[turn:] + line[:turn]

    def source_of(self, sequence, weights):
        """None once no source is left."""
        left = {n: Fraction(str(it)) for n, it in sorted(weights.items()) if n not in self.spent}
        turn, lane = divmod(sequence, self.lanes)
        point = (self.origins[lane] + turn * (GAMMA >> 12 | 1)) % CIRCLE
        for name, upto in zip(left, itertools.accumulate(left.values()), strict=True):
            if upto and point < int(upto / sum(left.values()) * CIRCLE):
                return name
        return None

    def stop_sources(self, weights, seq_len):
        """Those of which some lane would take too much in the rest of this round."""

        def overdraws(name, lane):
            allowed = sum(self.stretch_size(name, lane, it) for it in range(self.max_epochs[name]))
            return self.taken[name, lane] + (seq_len if self.concat else 1) > allowed

        rest = range(self.sequences, (self.sequences // self.lanes + 1) * self.lanes)
        while over := [
            name
            for it in rest
            if (name := self.source_of(it, weights)) in self.max_epochs
            and overdraws(name, it % self.lanes)
        ]:
            self.spent.add(min(over))

    def whole_epoch(self, epoch, seq_len):
        """Its sequences, with padding of 0 and no filler."""
        cells = []  # Each is a source's number and a sequence, as they are written into the grid.
        for number, name in enumerate(sorted(self.rings)):
            lanes = []
            for lane in range(self.lanes):
                size = self.stretch_size(name, lane, 0)
                units = list(itertools.islice(self.lane(name, lane, epoch), size))
                lanes.append(list(itertools.batched(units, self.stride)))
            turns = [it for turn in itertools.zip_longest(*lanes) for it in turn if it]
            cells += [(number, [*itertools.chain(*it)]) for it in turns]
        columns = [cells[it :: self.lanes] for it in range(self.lanes)]
        if self.shuffle:
            columns = [spread(it, number) for number, it in enumerate(columns)]
            random, tall = Random(self.seed, WHOLE, epoch), len(cells) % self.lanes
            columns = random.shuffled(columns[:tall]) + random.shuffled(columns[tall:])
        rows = [it[1] for row in itertools.zip_longest(*columns) for it in row if it]
        return [row + [0] * (seq_len - len(row)) for row in rows]

    def take(self, count, seq_len, weights=None):
        """The next sequences, with padding of 0."""
        weights = weights or {name: len(ring) for name, ring in self.rings.items()}
        rows = []
        for _ in range(count):
            self.stop_sources(weights, seq_len)
            lane, name = self.sequences % self.lanes, self.source_of(self.sequences, weights)
            self.taken[name, lane] += seq_len if self.concat else 1
            units = itertools.islice(
                self.streams.get((name, lane), ()), seq_len if self.concat else 1
            )
            row = [token for unit in units for token in unit]
            rows.append(row + [0] * (seq_len - len(row)))
            self.sequences += 1
        return rows


def deal(step, lanes, rank, world_size):
    """A rank's share of a step, which is a range of sequences."""
    ranked = sorted(step, key=lambda i: (f"{i % lanes:016b}"[::-1], i))
    return sorted(cut_evenly(ranked, world_size)[rank])


def held_out(documents, share):
    """The numbers of those that a holdout takes."""
    held = min(max(int(documents * share + Fraction(1, 2)), 1), documents) if share else 0
    runs = min(held, 256)
    return [
        (documents - held) * (2 * run + 1) // (2 * runs) + it
        for run in range(runs)
        for it in range(held * run // runs, held * (run + 1) // runs)
    ]
