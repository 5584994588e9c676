import pytest
from text_kit import Desk

import needs


@pytest.fixture
def desk(tmp_path):
    needs.module("tokenizers")
    return Desk(tmp_path)
