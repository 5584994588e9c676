"""S3 through s3fs, in a build without the AWS SDK. It takes the same options as with it."""

import functools
import types
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import aiohttp
from aiobotocore.httpsession import AIOHTTPSession  # type: ignore[import-untyped]

from tokenlane._storage.bridge.any_store import AnyStore
from tokenlane._storage.bridge.driver import Head, Range

_CHUNK_BYTES = 1 << 20
_S3FS_NAMES = {
    "endpoint_url": "endpoint_url",
    "access_key_id": "key",
    "secret_access_key": "secret",
    "session_token": "token",
    "profile": "profile",
}


class _Session(AIOHTTPSession):  # type: ignore[misc]
    """At a redirect to another server, aiohttp drops the signature, but not the session token."""

    async def _get_session(self, proxy_url: str | None) -> Any:
        request = (await super()._get_session(proxy_url)).request
        return types.SimpleNamespace(request=functools.partial(request, middlewares=[_drop_token]))


async def _drop_token(hop: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
    if "Authorization" not in hop.headers:
        for name in [it for it in hop.headers if it.lower().startswith("x-amz-")]:
            hop.headers.popall(name, None)
    return await send(hop)


class S3(AnyStore):
    seconds_a_byte = 0.0

    def __init__(self, options: Mapping[str, str]) -> None:
        style = options.get("addressing_style")
        super().__init__(
            {theirs: options[ours] for ours, theirs in _S3FS_NAMES.items() if ours in options}
            | {
                "anon": options.get("anonymous") == "True",
                "requester_pays": options.get("requester_pays") == "True",
                "client_kwargs": {
                    "region_name": options.get("region"),
                    "verify": options.get("ca_bundle"),
                },
                "config_kwargs": {
                    "connect_timeout": float(options.get("connect_timeout", 5)),
                    "http_session_cls": _Session,
                    # The extension limits the requests, times them and repeats them.
                    "max_pool_connections": 4096,
                    "read_timeout": 3600,
                    "retries": {"total_max_attempts": 1},
                    **({"s3": {"addressing_style": style}} if style else {}),
                },
            }
        )

    async def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        fs = await self.file_system(wanted.url)
        bucket, key, _ = fs.split_path(wanted.url)
        # A weak ETag never satisfies If-Match.
        pin = {"IfMatch": wanted.version} if wanted.version[:2] not in ("", "W/") else {}
        client = await fs.set_session()
        reply = await client.get_object(
            Bucket=bucket, Key=key, Range=wanted.header, **pin, **fs.req_kw
        )
        async with reply["Body"]:
            yield Head(
                *(str(reply.get(it, "")) for it in ("ETag", "ContentRange", "ContentLength"))
            )
            while chunk := await reply["Body"].read(_CHUNK_BYTES):
                yield chunk

    def version_in(self, info: Mapping[str, Any]) -> str:
        return str(info.get("ETag", ""))
