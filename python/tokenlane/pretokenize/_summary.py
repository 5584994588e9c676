"""What a call of `tokenize` reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    """The state of the output folder. The counts cover every shard that is complete.

    Attributes:
        finished: The index is written. False only while other parts of the job are not done.
        already_finished: The folder was finished before this call, which changed nothing.
        shards, documents, tokens: Those that are complete. Tokens include the special ones.
        shards_left: The shards that other parts have yet to make.
        new_tokens: The tokens that this call made. The rest were saved, or are other parts'.
        empty: Records skipped because their text is null or gives no token.
        bad: Records skipped under `skip_bad`.
        eos: The id that ends every document, if one does. For conversations, the tokenizer's EOS.
    """

    finished: bool
    already_finished: bool
    shards: int
    shards_left: int
    documents: int
    tokens: int
    new_tokens: int
    empty: int
    bad: int
    eos: int | None
