"""Masked-language-model corruption. docs/kernels.md defines its random numbers."""

from std.math import iota
from std.sys import simd_width_of
from tokenlane import Sequence

comptime WIDTH = simd_width_of[DType.uint32]()
comptime IGNORED_LABEL = -100


struct Settings:
    # Bounds on a draw of 31 bits, in rising order.
    var masked_below: UInt32
    var replaced_below: UInt32
    var chosen_below: UInt32
    var mask_id: Int32
    var vocab_size: UInt64
    # The first id and the count of each run of special ids.
    var special: Span[UInt32, ImmUntrackedOrigin]

    def __init__(out self, words: Span[UInt32, ImmUntrackedOrigin]):
        self.masked_below = words[0]
        self.replaced_below = words[1]
        self.chosen_below = words[2]
        self.mask_id = Int32(words[3])
        self.vocab_size = UInt64(words[4])
        self.special = words[5:]


def mix[width: Int](value: SIMD[DType.uint32, width]) -> SIMD[DType.uint32, width]:
    """The finaliser of MurmurHash3."""
    var x = (value ^ (value >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@always_inline
def corrupt[width: Int](mut sequence: Sequence, settings: Settings, start: Int):
    """A token's fate depends on the key and its position, never on `width`."""
    var place = mix(iota[DType.uint32, width](UInt32(start)) + UInt32(sequence.key))
    var high = UInt32(sequence.key >> 32)
    var draw = mix(place ^ high) >> 1
    var pick = (mix(place ^ ~high).cast[DType.uint64]() * settings.vocab_size) >> 32

    var tokens = sequence.tokens.unsafe_ptr().unsafe_load[width=width](start)
    for i in range(0, len(settings.special), 2):
        var into_run = tokens.cast[DType.uint32]() - settings.special[i]
        draw = into_run.lt(settings.special[i + 1]).select(type_of(draw).MAX, draw)

    var inputs = draw.lt(settings.replaced_below).select(pick.cast[DType.int32](), tokens)
    inputs = draw.lt(settings.masked_below).select(type_of(tokens)(settings.mask_id), inputs)
    var labels = draw.lt(settings.chosen_below).select(tokens, type_of(tokens)(IGNORED_LABEL))
    sequence.tokens.unsafe_ptr().unsafe_store(start, inputs)
    sequence.labels.unsafe_ptr().unsafe_store(start, labels)


def masked_lm(mut sequence: Sequence) -> Int32:
    var settings = Settings(sequence.parameters_as[DType.uint32]())
    var length = len(sequence.tokens)
    var whole = length - length % WIDTH
    for start in range(0, whole, WIDTH):
        corrupt[WIDTH](sequence, settings, start)
    for start in range(whole, length):
        corrupt[1](sequence, settings, start)
    return 0
