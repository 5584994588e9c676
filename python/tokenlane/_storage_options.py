"""Checking the user's `storage_options`."""

from collections.abc import Mapping


def check_storage_options(options: Mapping[str, object] | None) -> dict[str, str]:
    """The options as the text that the extension takes."""
    return {name: str(value) for name, value in (options or {}).items()}
