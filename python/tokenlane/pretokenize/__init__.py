"""From raw text to the shards that the loader reads best."""

import sys

from tokenlane._config.spec import function_of
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._summary import Summary, describe_skipped

__all__ = ["Summary", "tokenize"]


@function_of(TokenizeSpec)
def tokenize(spec: TokenizeSpec) -> Summary:
    """Tokenize text, conversations or pairs into the folder `out`, or go on with an earlier call.

    The shards are the same bytes for any `workers` and `part`, and after any interruption.

    Raises:
        ConfigError: A setting is wrong, or `out` holds other data or another run.
        DataError: An input is damaged or holds no text.
        StorageError: An input cannot be read or changed, or `out` cannot be written.
    """
    # This brings in pyarrow, which `import tokenlane` does without.
    from tokenlane.pretokenize._job.driver import run

    summary = run(spec)
    for line in describe_skipped(summary) if spec.progress else ():
        print(line, file=sys.stderr)
    return summary
