"""What a call of `tokenize` reports."""

from dataclasses import dataclass, field
from pathlib import Path

BAD_RECORDS = "_bad_records.jsonl"


@dataclass(frozen=True)
class Summary:
    """The state of the output folder. The counts cover every shard that is complete.

    It stands for that folder wherever a path is taken.

    Attributes:
        finished: The index is written. False only while other parts of the job are not done.
        already_finished: The folder was finished before this call, which changed nothing.
        shards, documents, tokens: Those that are complete. Tokens include the special ones.
        shards_left: The shards that other parts have yet to make.
        new_tokens: The tokens that this call made. The rest were saved, or are other parts'.
        empty: Records skipped because their text is null or gives no token.
        bad: Records skipped under `skip_bad`.
        eos: The id that ends every document, if one does. For conversations, the tokenizer's EOS.
        reasons: How many records were bad for each of the commonest reasons.
        kind: What the records were read as: "text", "sft" or "pairs".
        chat: Whether they went through a chat template.
        out: The folder.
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
    reasons: dict[str, int] = field(hash=False)
    kind: str
    chat: bool
    out: Path = field(compare=False)

    def __fspath__(self) -> str:
        return str(self.out)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_skipped(summary: Summary) -> list[str]:
    if not (summary.finished and (summary.empty or summary.bad)):
        return []
    empty, bad = counted(summary.empty, "empty text"), counted(summary.bad, "bad record")
    listed = f" {summary.out / BAD_RECORDS} lists the bad ones." if summary.reasons else ""
    reasons = (f"{count:>10,}  {reason}" for reason, count in summary.reasons.items())
    return [f"Skipped {empty} and {bad}.{listed}", *reasons]
