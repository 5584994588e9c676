"""The envelope of a checkpoint: JSON with a format, a version and a checksum."""

import hashlib
import json
from typing import Any

from tokenlane.errors import CheckpointError

FORMAT = "tokenlane-checkpoint"
VERSIONS = (1, 2)

STATE_KEY = "checkpoint"
MAX_BYTES = 2**28


def seal(body: dict[str, Any]) -> bytes:
    content = {"format": FORMAT, "version": VERSIONS[-1], **body}
    return json.dumps({**content, "checksum": _checksum(content)}, separators=(",", ":")).encode()


def unseal(data: bytes | str) -> dict[str, Any]:
    """The body. An editor or a copy may have changed white space and the encoding."""
    if not isinstance(data, bytes | bytearray | memoryview | str):
        hint = f' A state dict has them under "{STATE_KEY}".' if isinstance(data, dict) else ""
        raise CheckpointError(
            f"a checkpoint is the bytes that checkpoint() gave, not {type(data).__name__}.{hint}"
        )
    if isinstance(data, str) and (data.startswith(("b'", 'b"')) or "{" not in data):
        raise CheckpointError(
            f"a checkpoint is the bytes that checkpoint() gave, not {data[:60]!r}. If that is a "
            "file's name, read the file; to keep the bytes as text, decode() them."
        )
    if len(data) > MAX_BYTES:
        raise damaged(f"it has {len(data):,} bytes, far more than any has")
    try:
        content = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else bytes(data))
    except (ValueError, RecursionError) as error:
        raise damaged(f"it is not JSON ({error})" if data else "it is empty") from None
    if isinstance(content, dict) and isinstance(content.get(STATE_KEY), str):
        return unseal(content[STATE_KEY])  # A state dict that was saved as JSON.
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise damaged(f'it does not say "format": "{FORMAT}"')
    if content.get("version") not in VERSIONS:
        raise CheckpointError(
            f"the checkpoint has format version {content.get('version')!r}, and this tokenlane "
            f"reads up to version {VERSIONS[-1]}. Install the release that wrote it, or a "
            "later one."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise damaged("its checksum does not match")
    return content


def damaged(cause: str) -> CheckpointError:
    return CheckpointError(
        f"the checkpoint is damaged, or is something else: {cause}. Use another copy of it, or "
        "an earlier one."
    )


def _checksum(content: dict[str, Any]) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]
