"""Runs a command beside a MinIO that a faulty proxy stands before: with_s3.py COMMAND...

The command finds the proxy in the AWS variables, and test_store.cpp's file in $TEST_S3_FOLDER.
The proxy redirects some requests to $TEST_S3_ORIGIN.
"""

import itertools
import os
import subprocess
import sys

from fault_proxy import Call, FaultProxy, Reply, halfway, refuse, sometimes
from minio_server import MinioServer

FILE_BYTES = 100_000


def main(command):
    with MinioServer() as minio, FaultProxy(minio.port) as proxy:

        def redirect(call):
            call.send(Reply(307, {"location": minio.endpoint + call.target}))

        faults = [redirect, refuse(503), Call.reset, halfway(Call.hang_up)]
        in_turn = itertools.cycle(faults)
        proxy.rule = sometimes(0.3, lambda call: next(in_turn)(call))

        folder = f"s3://{minio.new_bucket()}/folder"
        minio.put(f"{folder}/a.bin", bytes(offset % 251 for offset in range(FILE_BYTES)))
        minio.become_the_only_s3()
        os.environ.update(AWS_ENDPOINT_URL=proxy.endpoint, TEST_S3_FOLDER=folder)
        os.environ["TEST_S3_ORIGIN"] = minio.endpoint
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
