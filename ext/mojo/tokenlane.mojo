"""What a kernel gets. tokenlane_kernel.h has the contract."""

from std.sys import size_of

comptime INTERFACE_VERSION: Int32 = 1


struct CSequence:
    """`tokenlane_sequence`, field for field."""

    var number: Int
    var key: UInt64
    var length: Int
    var tokens: Pointer[Int32, MutUntrackedOrigin]
    var labels: Pointer[Int32, MutUntrackedOrigin]
    var pieces: Int
    var boundaries: Pointer[Int32, ImmUntrackedOrigin]
    var parameter_bytes: Int
    var parameters: Pointer[UInt8, ImmUntrackedOrigin]


struct Sequence:
    """One packed row, without its padding."""

    var number: Int
    var key: UInt64
    var tokens: Span[Int32, MutUntrackedOrigin]
    var labels: Span[Int32, MutUntrackedOrigin]
    var boundaries: Span[Int32, ImmUntrackedOrigin]
    var parameters: Span[UInt8, ImmUntrackedOrigin]

    def __init__(out self, c: CSequence):
        self.number = c.number
        self.key = c.key
        self.tokens = Span(unsafe_ptr=c.tokens, length=c.length)
        self.labels = Span(unsafe_ptr=c.labels, length=c.length)
        self.boundaries = Span(unsafe_ptr=c.boundaries, length=c.pieces + 1)
        self.parameters = Span(unsafe_ptr=c.parameters, length=c.parameter_bytes)

    def parameters_as[dtype: DType](self) -> Span[Scalar[dtype], ImmUntrackedOrigin]:
        """The parameters, for a kernel that was given an array of `dtype`."""
        return Span(
            unsafe_ptr=self.parameters.unsafe_ptr().unsafe_bitcast[Scalar[dtype]](),
            length=len(self.parameters) // size_of[dtype](),
        )
