"""What fill-in-the-middle needs to know of a source, and what it cannot go with."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._run.stored import AS_STORED, StoredSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.records import Filling
from tokenlane.errors import ConfigError
from tokenlane.fim import FillInTheMiddle


def filling_of(
    fim: FillInTheMiddle, source: StoredSource, spec: LoaderSpec, bos: int | None, eos: int | None
) -> Filling:
    """`spec` is the run's."""
    eos = eos if fim.eos is None else fim.eos
    _refuse(source, spec, {bos, eos} & {fim.prefix, fim.middle, fim.suffix})
    rates = Fraction(str(fim.rate)), Fraction(str(fim.spm_rate))
    seq_len = spec.seq_len if spec.packing == "concat" else None
    return Filling(*rates, fim.prefix, fim.middle, fim.suffix, bos, eos, seq_len)


def for_packer(it: Filling | None, eod: int | None) -> _core.Filling | None:
    if not it:
        return None
    rates = int(it.rate * _core.ALWAYS), int(it.spm_rate * _core.ALWAYS)
    return _core.Filling(*rates, it.prefix, it.middle, it.suffix, it.bos, it.eos, eod)


def ids_at_edges(source: StoredSource) -> tuple[int | None, int | None]:
    """Its BOS and its EOS, as the settings, the files or else some of its documents have them."""
    samples = source.sample_unpadded()
    ids = np.concatenate([np.empty(0, np.int32), *(it.values for it in samples)])

    def marking(edges: list[NDArray[np.int32]]) -> int | None:
        """The id at most of them, unless it is mostly elsewhere, as a newline is."""
        at_edges = np.concatenate([ids[:0], *edges])
        found, counts = np.unique(at_edges, return_counts=True)
        if (count := counts.max(initial=0)) < 2 or 2 * count <= len(at_edges):
            return None
        usual = int(found[counts.argmax()])
        return usual if usual >= 0 and 2 * count >= np.sum(ids == usual) else None

    file = max(source.catalog.files, key=lambda it: it.tokens)
    boses = file.hints.starts_with, marking([it.values[it.edges[:-1]] for it in samples])
    last = marking([it.values[it.ends - 1] for it in samples])
    eoses = source.given_eos, file.recorded_eos, file.hints.ends_with, last
    bos, eos = (
        next((it for it in of if it is not None and it >= 0), None) for of in (boses, eoses)
    )
    return bos, eos


def _refuse(source: StoredSource, spec: LoaderSpec, shared_ids: set[int | None]) -> None:
    where = f"source {source.name!r} ({source.catalog.where})"
    if spec.order == 1:
        raise ConfigError(f"{where}: order 1 has no fim. Leave it out, or start a new run.")
    if spec.seq_len <= _core.SENTINELS:
        raise ConfigError(f"{where}: fim's sentinels leave no room in seq_len={spec.seq_len}.")
    if shared_ids:
        raise ConfigError(
            f"{where}: the id {shared_ids.pop()} begins or ends its documents, and is a sentinel "
            "of fim too. Check the ids. If the files are filled in already, leave fim out."
        )
    if source.answer_columns:
        raise ConfigError(
            f"{where}: its {' and '.join(source.answer_columns)} may mark prompts and answers, "
            f"which fim would cut apart. Leave fim out for this source. {AS_STORED}"
        )
