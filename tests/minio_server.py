"""A real MinIO on loopback. Import the `minio` fixture, or use `MinioServer` in a script."""

import atexit
import functools
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import needs
from ports import free_port

ACCESS_KEY = "dummy-root-user"
SECRET_KEY = "dummy-root-secret"


class MinioServer:
    """Serves a temporary folder until `close()`.

    Attributes:
        endpoint: The server's URL.
        storage_options: What a loader needs to reach it.
        environment: The same as variables, for a command or another process.
        client: A boto3 client with all rights.
    """

    def __init__(self):
        program = needs.program("minio")
        needs.module("boto3")
        self._folder = Path(tempfile.mkdtemp(prefix="minio-"))
        self._buckets = itertools.count()
        self._start(program)
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.storage_options = {
            "endpoint_url": self.endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
        }
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        self.client = self.client_of("s3")
        # After an empty object that was sent with `Expect`, the next request takes 30 s.
        expect = needs.module("botocore.handlers").add_expect_header
        self.client.meta.events.unregister("before-call.s3", expect)

    def client_of(self, service):
        """A boto3 client for one of MinIO's services, "s3" or "sts"."""
        config = needs.module("botocore.config")
        return needs.module("boto3").client(
            service,
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            config=config.Config(proxies={}, retries={"total_max_attempts": 10}),
        )

    def _start(self, program):
        log = self._folder / "log"
        for _ in range(5):  # Another process may take the free port first.
            self.port = free_port()
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    [program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"],
                    cwd=self._folder,
                    env={
                        "HOME": str(self._folder),
                        "PATH": os.environ["PATH"],
                        "MINIO_ROOT_USER": ACCESS_KEY,
                        "MINIO_ROOT_PASSWORD": SECRET_KEY,
                        "MINIO_UPDATE": "off",
                        "MINIO_BROWSER": "off",
                    },
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            if self._became_ready():
                return
            self._process.kill()
            self._process.wait()
        raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")

    def _became_ready(self):
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=5) as link:
                    link.sendall(b"GET /minio/health/cluster HTTP/1.1\r\nHost: minio\r\n\r\n")
                    if b" 200 " in link.recv(16):
                        return True
            except OSError:
                pass
            time.sleep(0.05)
        return False

    def become_the_only_s3(self):
        """Put this server in place of the user's own AWS settings, here and in child processes."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        files = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        os.environ.update(self.environment, no_proxy="127.0.0.1", **files)

    def new_bucket(self):
        """The name of a new, empty bucket."""
        bucket = f"bucket-{next(self._buckets)}"
        self.client.create_bucket(Bucket=bucket)
        return bucket

    def put(self, url, body):
        """Write the bytes `body` to an s3:// URL."""
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=body)

    def delete(self, url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.client.delete_object(Bucket=bucket, Key=key)

    def upload(self, source, url=None):
        """Copy a local file or folder to `url`, by default into a new bucket. Returns the URL."""
        source = Path(source)
        url = url or f"s3://{self.new_bucket()}/{source.name}"
        if source.is_file():
            self.put(url, source.read_bytes())
        for path in source.rglob("*"):
            if path.is_file():
                self.put(f"{url}/{path.relative_to(source).as_posix()}", path.read_bytes())
        return url

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@functools.cache
def _shared_server():
    server = MinioServer()
    atexit.register(server.close)
    return server


@pytest.fixture(scope="session")
def minio():
    """One server for the whole run, however many modules import this fixture."""
    return _shared_server()
