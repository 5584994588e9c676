import pytest
from table_kit import write_rows

from minio_server import minio  # noqa: F401


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """203 rows in three files, with row groups of 1 to 100 rows."""
    return write_rows(tmp_path_factory.mktemp("table"))
