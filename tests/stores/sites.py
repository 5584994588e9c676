"""One real server for each kind of store that fsspec reads, on loopback, behind a FaultProxy."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from urllib.parse import quote

import needs
from fault_proxy import FaultProxy
from hub_stand_in import Hub
from minio_server import MinioServer
from ports import free_port

_NUMBERS = itertools.count()


class Site(contextlib.ExitStack):
    """`options` lead to it through `proxy`."""

    def new_folder(self):
        """The URL of a new, empty one."""
        raise NotImplementedError

    def put(self, url, content):
        """None deletes."""
        raise NotImplementedError

    def upload(self, folder):
        url = self.new_folder()
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                self.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())
        return url


class S3(Site):
    def __init__(self, _folder):
        super().__init__()
        needs.module("s3fs")
        self.minio = self.enter_context(MinioServer())
        self.proxy = self.enter_context(FaultProxy(self.minio.port))
        self.options = self.minio.storage_options | {"endpoint_url": self.proxy.endpoint}

    def new_folder(self):
        return f"s3://{self.minio.new_bucket()}/data"

    def put(self, url, content):
        self.minio.delete(url) if content is None else self.minio.put(url, content)


class Gcs(Site):
    def __init__(self, folder):
        super().__init__()
        needs.module("gcp_storage_emulator")
        port = free_port()
        start = ["start", "--host=127.0.0.1", f"--port={port}", "--in-memory", "--quiet"]
        process = subprocess.Popen(
            [sys.executable, "-m", "gcp_storage_emulator", *start, "--default-bucket=corpus"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        while process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        self._direct = f"http://127.0.0.1:{port}"
        self.proxy = self.enter_context(FaultProxy(port))
        self.options = {"token": "anon", "project": "test", "endpoint_url": self.proxy.endpoint}

    def new_folder(self):
        return f"gs://corpus/data-{next(_NUMBERS)}"

    def put(self, url, content):
        name = quote(url.removeprefix("gs://corpus/"), safe="")
        if content is None:
            target, method = f"storage/v1/b/corpus/o/{name}", "DELETE"
        else:
            target, method = f"upload/storage/v1/b/corpus/o?uploadType=media&name={name}", "POST"
        kind = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(f"{self._direct}/{target}", content, kind, method=method)
        urllib.request.urlopen(request).close()


class Web(Site):
    """aiohttp's server of static files."""

    def __init__(self, folder):
        super().__init__()
        web = needs.module("aiohttp.web")
        self._folder = folder
        app = web.Application()
        app.router.add_static("/", folder, show_index=True)
        runner, loop = web.AppRunner(app, shutdown_timeout=0), asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self.callback(loop.call_soon_threadsafe, loop.stop)
        self.callback(lambda: asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result())
        self.proxy = self.enter_context(FaultProxy(runner.addresses[0][1]))
        self.options = {}

    def new_folder(self):
        return f"{self.proxy.endpoint}/data-{next(_NUMBERS)}"

    def put(self, url, content):
        path = self._folder / url.removeprefix(f"{self.proxy.endpoint}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if content is None else path.write_bytes(content)


class HuggingFace(Site):
    """`proxy` stands for its CDN, and `front` for the Hub itself."""

    def __init__(self, _folder):
        super().__init__()
        needs.module("datasets")
        self.hub = self.enter_context(Hub())
        self.callback(self.hub.shutdown)
        self.proxy = self.enter_context(FaultProxy(self.hub.server_port))
        self.front = self.enter_context(FaultProxy(self.hub.server_port))
        self.hub.cdn, self.hub.token = self.proxy.endpoint, "hf_dummy_token"
        self.options = {"endpoint": self.front.endpoint, "token": self.hub.token}

    def new_folder(self):
        return f"hf://datasets/org/set-{next(_NUMBERS)}/data"

    def put(self, url, content):
        *repo, name = url.removeprefix("hf://").split("/", 3)
        _, files = self.hub.revisions.get(("/".join(repo), "main"), (None, {}))
        files = {path: it for path, it in (files | {name: content}).items() if it is not None}
        self.hub.commit("/".join(repo), files)


SITES = {"s3fs": S3, "gcsfs": Gcs, "http": Web, "hub": HuggingFace}
