"""Microsoft's emulator of Azure's blobs, from npm, on loopback, with an account of its own."""

import base64
import contextlib
import os
import subprocess

import needs
from ports import free_port

_KEY = base64.b64encode(b"dummy-key").decode()


@contextlib.contextmanager
def azurite(folder):
    """Gives the storage_options that lead to it."""
    install = ["install", "--silent", "--no-audit", "--ignore-scripts", f"--prefix={folder}"]
    subprocess.run([needs.program("npm"), *install, "azurite@3.35"], check=True)
    port = free_port()
    flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    address = ["--blobHost", "127.0.0.1", "--blobPort", str(port)]
    with subprocess.Popen(
        [folder / "node_modules/.bin/azurite-blob", *address, *flags],
        cwd=folder,
        env=os.environ | {"AZURITE_ACCOUNTS": f"dummy:{_KEY}"},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            assert any(b"listens" in line for line in server.stdout)
            yield {
                "connection_string": f"DefaultEndpointsProtocol=http;AccountName=dummy;"
                f"AccountKey={_KEY};BlobEndpoint=http://127.0.0.1:{port}/dummy;"
            }
        finally:
            server.kill()
