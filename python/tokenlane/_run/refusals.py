"""What a source is refused for before a run's first batch of it.

A new loader cannot know whether a resume will follow, and a stored run must go on as it was.
"""

import itertools

import numpy as np

from tokenlane._run.answers import count_answers
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._run.stored import AS_STORED
from tokenlane._spec.loader import LoaderSpec
from tokenlane._support import vocabulary
from tokenlane.errors import ConfigError, DataError


def refuse_new_sources(corpus: Corpus, spec: LoaderSpec, names: list[str]) -> None:
    """`spec` is the run's, with its packing filled in. Order 1 is only for stored runs."""
    if not names or spec.order == 1:
        return
    _refuse_two_vocabularies(corpus)
    for source in (corpus.sources[it] for it in names):
        if source.conflict:
            raise DataError(source.conflict)
        _refuse_second_eos(source)
        _refuse_packing(source, spec, is_given=corpus.spec.packing is not None)
        if source.answer_columns and spec.packing != "concat":
            _refuse_lost_answers(source, spec)


def _refuse_two_vocabularies(corpus: Corpus) -> None:
    paths = {mark: path for it in corpus.sources.values() for mark, path in it.vocabularies.items()}
    for one, other in itertools.combinations(paths, 2):
        if vocabulary.differ(one, other):
            raise DataError(
                f"{paths[one]} and {paths[other]} are of two tokenizers, in which the same ids "
                "mean other tokens. Tokenize one of them again, with the model's."
            )


def _refuse_second_eos(source: OpenSource) -> None:
    if (eos := source.added_eos) is None:
        return
    for sample in filter(None, source.samples(source.files)):
        ended = np.sum(sample.values[sample.ends - 1] == eos)
        # An id that is common in the text ends some documents by chance, and any id may end a few.
        documents = len(sample.ends)
        if 2 * ended > max(min(np.sum(sample.values == eos), documents / 2), documents / 5):
            raise ConfigError(
                f"{sample.path}: has documents that end with the id {eos} already, and eos would "
                f"add it again, since others in {source.catalog.where} lack it. To add none, give "
                "Source(..., eos=False). Or make two sources, each with a glob or a where=."
            )


def _refuse_packing(source: OpenSource, spec: LoaderSpec, *, is_given: bool) -> None:
    where = source.catalog.where
    if source.answer_columns and spec.packing == "concat" and not is_given:
        cause = "lookahead=True needs" if spec.lookahead else "the run has"
        raise ConfigError(
            f"{where}: its {' and '.join(source.answer_columns)} may mark prompts and answers, and "
            f'{cause} packing="concat", which cuts them apart. If that is meant, give it. To keep '
            "each document whole, start a run with no packing and no lookahead."
        )
    if source.boundaries and spec.piece_multiple > 1:
        raise ConfigError(
            f"{where}: by its {source.boundaries}, its rows are packed already, and have no room "
            "to pad their documents. Leave out piece_multiple."
        )


def _refuse_lost_answers(source: OpenSource, spec: LoaderSpec) -> None:
    where, seq_len = source.catalog.where, spec.seq_len
    found = count_answers(source, source.selection, seq_len)
    if found.rows and not found.with_targets:
        raise DataError(
            f"{where}: by its {' and '.join(source.answer_columns)}, none of its {found.rows:,} "
            f"rows has a target. Check how it was tokenized. {AS_STORED}"
        )
    count, fate, more = found.parted, "their answers would be trained on without their prompts", ""
    if spec.truncate:
        count, fate = found.emptied, "truncate=True would leave them no target"
    else:
        more = " Or cut them short, with truncate=True."
        if spec.packing == "rows":
            count, fate = found.too_long, 'packing="rows" splits none'
    if count:
        room = seq_len - (source.added_eos is not None)
        tokens = f"len(list_filter({source.unpad}, x -> x::int = 1))" if source.unpad else "_tokens"
        raise ConfigError(
            f"{where}: {count:,} of its {found.rows:,} rows are longer than seq_len={seq_len}, and "
            f"{fate}. Raise seq_len to {found.longest}, or leave the long rows out, with "
            f'Source(..., where="{tokens} <= {room}").{more}'
        )
