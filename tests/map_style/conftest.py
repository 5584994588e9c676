from minio_server import minio  # noqa: F401
