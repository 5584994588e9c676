"""How many of a source's tokens the loss is taken on."""

from tokenlane import _core
from tokenlane._run.answers import count_answers
from tokenlane._run.tokens import TokenRun


def targets_in_epoch(run: TokenRun, name: str) -> int:
    """A source's. With labels, masks or `truncate` it takes a pass, and else each token is one."""
    source, spec = run.sources[name], run.spec
    if source.answer_columns:
        source.count_documents()  # The pass goes by them.
        found = count_answers(source, source.selection, spec.seq_len)
        return found.early_targets if spec.truncate else found.targets
    if not spec.truncate:
        return source.tokens
    store, eos = source.catalog.store, source.added_eos is not None
    lengths = (_core.read_row_lengths(store, [it])[0] for it in source.files)
    return sum(int((it[it > 0] + eos).clip(max=spec.seq_len).sum()) for it in lengths)
