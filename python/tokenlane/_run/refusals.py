"""What a source is refused for before a run's first batch of it.

A new loader cannot know whether a resume will follow, and a stored run must go on as it was.
"""

import numpy as np
from numpy.typing import NDArray

from tokenlane._config.targets import TARGET_COLUMNS
from tokenlane._run.answers import count_answers
from tokenlane._run.file_refusals import refuse_files, refuse_shared_files
from tokenlane._run.samples import Sample, find_padding_id, joined, take_samples
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._run.stored import AS_STORED
from tokenlane._run.vocabularies import refuse_two_vocabularies
from tokenlane._spec.dataset import SHIFTING
from tokenlane._spec.loader import LoaderSpec
from tokenlane.errors import ConfigError, DataError


def refuse_new_sources(corpus: Corpus, spec: LoaderSpec, names: list[str]) -> None:
    """`spec` is the run's, with its packing filled in. Order 1 is only for stored runs."""
    if not names or spec.order == 1:
        return
    refuse_two_vocabularies(dict.fromkeys(it.catalog for it in corpus.sources.values()))
    for catalog in dict.fromkeys(corpus.sources[it].catalog for it in names):
        refuse_files(catalog)
    refuse_shared_files(corpus.sources, names)
    for source in (corpus.sources[it] for it in names):
        if spec.stored_targets is not False:
            _refuse_unclear_targets(source, spec)
            _refuse_unmarked_padding(source)
        _refuse_lost_eos(source)
        _refuse_wrong_eos(source)
        _refuse_packing(source, spec, is_given=corpus.spec.packing is not None)
        if source.answer_columns and spec.packing != "concat":
            _refuse_lost_answers(source, spec)


def _refuse_unclear_targets(source: OpenSource, spec: LoaderSpec) -> None:
    where, labels = source.catalog.where, source.labels
    needs_ids = labels.are_a_text or getattr(spec, "format", None) in SHIFTING
    if needs_ids and not labels.are_ids and "labels" in source.stored_targets:
        raise ConfigError(
            f"{where}: its labels are neither their tokens' ids nor the next ones'. If they are a "
            "text of their own, as a sequence-to-sequence model takes them, use a TableLoader. If "
            f'each belongs to its token, give extra_columns=["labels"]. {AS_STORED}'
        )
    if not (source.answer_columns or spec.transform) and (mask := source.unknown_mask()):
        raise ConfigError(
            f"{where}: it is not known what its column {mask!r} marks. If it is 1 at the targets, "
            f'rename it to "loss_mask". If it is 0 at padding, give Source(..., unpad="{mask}"). '
            f'To apply it yourself, give extra_columns=["{mask}"]. {AS_STORED}'
        )


def _refuse_lost_eos(source: OpenSource) -> None:
    if not source.labels.are_shifted or source.added_eos is not None or source.given.eos is False:
        return
    if (eos := source.labels_in(source.files).last_id) is not None:
        where, is_packed = source.catalog.where, source.joins_documents(source.files)
        way_on = "store it in the ids too" if is_packed else f"give eos={eos}"
        raise ConfigError(
            f"{where}: its labels are shifted already, and each document's last is {eos}, which "
            f"its ids leave out. To train on it, {way_on}. If not, give Source(..., eos=False)."
        )


def _refuse_unmarked_padding(source: OpenSource) -> None:
    if not _may_have_one_length(source) or not (found := _sample_targets(source)):
        return
    rows, targets = found
    if not _has_one_length(rows) or (pad := find_padding_id(rows)) is None:
        return
    is_pad, is_marked = rows.values == pad, "attention_mask" in source.aligned
    is_run = is_pad[1:] & is_pad[:-1]
    if targets[1:][is_run].mean() > 0.5:
        fate = "it would be trained on"
    elif not is_marked and np.append(is_run, False)[rows.starts].any():
        fate = "the tokens after it would attend to it"
    elif not is_marked and source.added_eos is not None:
        fate = "eos would add the EOS after it"
    else:
        return
    raise ConfigError(
        f"{source.catalog.where}: its rows are filled up to one length with the id {pad}, no "
        f"attention_mask marks that as padding, and {fate}. To drop it, give "
        f"Source(..., unpad={pad}), and eos={pad} too if that id also ends a document. {AS_STORED}"
    )


def _refuse_wrong_eos(source: OpenSource) -> None:
    if (eos := source.sampled_eos) is None:
        return
    catalog, is_added = source.catalog, source.added_eos is not None
    taken = take_samples(catalog.store, catalog.index.columns, source.files, thorough=True)
    for sample in filter(None, taken):
        documents, ended = len(sample.ends), np.sum(sample.values[sample.ends - 1] == eos)
        count = np.sum(sample.values == eos)
        # An id that is common in the text ends some documents by chance, and any id may end a few.
        some_have_it = 2 * ended > max(min(count, documents / 2), documents / 5)
        if some_have_it if is_added else ended < documents:
            raise ConfigError(
                f"{catalog.where}: in its files, some documents end with the id {eos} already and "
                f"others do not, so eos would give some in {sample.path} "
                f"{'two' if is_added else 'none'}. To add none, give Source(..., eos=False). Or "
                "part them into two sources, by globs or by where=, and give that to the one whose "
                "documents have it."
            )
        if is_added and _is_cut_from_running_text(sample, eos):
            raise ConfigError(
                f"{sample.path}: its rows have one length and the id {eos} inside, so they are "
                "packed already, and eos would add it in the middle of documents. Give "
                "Source(..., eos=False)."
            )
    if is_added and source.joins_documents(source.files):
        raise ConfigError(
            f"{catalog.where}: by its {source.boundaries or 'attention_mask'}, its rows are packed "
            "already, and eos would end only the last document in each. Store the EOS before you "
            "pack them. To add none, give Source(..., eos=False)."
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
    is_cut = spec.packing != "concat" and (spec.truncate or not is_given)
    if is_cut and source.joins_documents(source.files) and (found := _sample_targets(source)):
        rows, targets = found
        positions = np.arange(len(targets)) - np.repeat(rows.starts, np.diff(rows.edges))
        if np.any(targets & (positions >= spec.seq_len)):
            fate = "drop whole documents" if spec.truncate else "cut through documents"
            raise ConfigError(
                f"{where}: by its {source.boundaries or 'attention_mask'}, its rows are packed "
                f"already, to {np.diff(rows.edges).max()} tokens or more, and "
                f"seq_len={spec.seq_len} would {fate}. Raise seq_len. To cut them anywhere, give "
                'packing="concat".'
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
        tokens = "_tokens"
        if unpad := source.unpad:
            of, real = (source.column, f"!= {unpad}") if unpad.isdecimal() else (unpad, "= 1")
            tokens = f"len(list_filter({of}, x -> x::int {real}))"
        leaving = f', or leave the long rows out, with Source(..., where="{tokens} <= {room}")'
        raise ConfigError(
            f"{where}: {count:,} of its {found.rows:,} rows are longer than seq_len={seq_len}, and "
            f"{fate}. Raise seq_len to {found.longest}{leaving * (count < found.rows)}.{more}"
        )


def _sample_targets(source: OpenSource) -> tuple[Sample, NDArray[np.bool_]] | None:
    """Some of its rows, and which of their tokens are targets. None if none can be read."""
    names = [it for it in TARGET_COLUMNS if it in source.aligned]
    if not (samples := source.samples(source.files, *map(source.aligned.__getitem__, names))):
        return None
    rows, *columns = map(joined, zip(*samples, strict=True))
    targets = np.ones(len(rows.values), bool)
    for name, column in zip(names, columns, strict=True):
        targets &= source.targets_by(name, column.values)
    return rows, targets


def _may_have_one_length(source: OpenSource) -> bool:
    """Whether the rows of most files do, as far as the index tells. Tiny rows show no padding."""
    files = [it for it in source.catalog.files if it.rows > 1 and it.tokens > 4 * it.rows]
    return 2 * sum(it.tokens % it.rows == 0 for it in files) > len(files)


def _is_cut_from_running_text(rows: Sample, eos: int) -> bool:
    """Whether they have one length, and the EOS inside them far more often than most ids."""
    inside = np.delete(rows.values, rows.edges[:-1])  # Some tokenizers begin a text with it.
    usual = np.median(np.unique(rows.values, return_counts=True)[1])
    return _has_one_length(rows) and bool(np.sum(inside == eos) > 3 * usual)


def _has_one_length(rows: Sample) -> bool:
    """Whether most are as long as the one before. Each file may have its own length."""
    sizes = rows.ends - rows.starts
    return bool(len(sizes) > 1 and np.mean(np.diff(sizes) == 0) > 0.75)
