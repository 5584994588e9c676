"""The client of the Hugging Face Hub, for loaders and `tokenize` alike.

It is huggingface_hub's own, so that logins, renewed tokens, proxies and HF_HUB_OFFLINE work as they
do in any other program.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

from tokenlane._storage.bridge.failures import RequestError, Retry, explained
from tokenlane._storage.options import secrets_in
from tokenlane._storage.origins import is_among, origin_of
from tokenlane._support.extras import require

CHECK_DATASET = (
    "Check the dataset's name and revision, and the network. A gated or private one needs "
    "`hf auth login`, or HF_TOKEN."
)
_STALL_SECONDS = 60
_hub_in_use = contextvars.ContextVar("hub_in_use", default="")  # Its origin.


@contextlib.contextmanager
def hub_client(options: Mapping[str, Any], advice: str, *, extra: str) -> Iterator[Any]:
    """An `HfApi` for the `token` and `endpoint` in `options`, whose token goes nowhere else.

    Args:
        advice: What to do about a failure that waiting cannot mend.
        extra: The extra to name if huggingface_hub is missing.

    Raises:
        RequestError: For any failure in the block.
    """
    hub = require("huggingface_hub", extra=extra, conda="huggingface_hub")
    api = hub.HfApi(endpoint=options.get("endpoint"), token=options.get("token"))
    if _guard not in (hooks := hub.get_session().event_hooks["request"]):
        hooks.append(_guard)
    before = _hub_in_use.set(origin_of(api.endpoint))
    try:
        yield api
    except Exception as error:  # Its errors share no base with those of its HTTP client.
        if hub.constants.HF_HUB_OFFLINE:
            raise RequestError(
                "HF_HUB_OFFLINE is set, so the Hub is not asked",
                advice="Unset it. Or fetch the files with `hf download` first, and give the folder "
                "that it prints.",
            ) from None
        failure = explained(error, secrets_in(options))
        if failure.retry != Retry.ALWAYS:
            failure.advice = advice
        raise failure from None
    finally:
        _hub_in_use.reset(before)


def _guard(request: Any) -> None:
    """Mends our own requests, and leaves those of the rest of the program as they are.

    huggingface_hub sends its token wherever a listing's next page is, and to any port of the Hub's
    host. It also waits for a listing without end.
    """
    if origin := _hub_in_use.get():
        if not is_among(str(request.url), [origin]):
            request.headers.pop("Authorization", None)
        limits = request.extensions["timeout"]
        request.extensions["timeout"] = {name: it or _STALL_SECONDS for name, it in limits.items()}
