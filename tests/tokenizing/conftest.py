import pytest
from text_kit import Desk

import needs
from minio_server import minio  # noqa: F401
from slurm_cluster import slurm  # noqa: F401


@pytest.fixture
def desk(tmp_path):
    needs.module("tokenizers")
    return Desk(tmp_path)
