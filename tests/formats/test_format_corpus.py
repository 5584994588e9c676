"""Other tools' files, as those tools saved them."""

import hashlib
import json

import numpy as np
import pytest

import needs
from making import read_documents
from tokenlane import DataError, Documents, Source

FOLDER = needs.corpus() / "formats"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"]


def digest(documents):
    encoded = (np.array([len(it), *it], "<i4").tobytes() for it in documents)
    return hashlib.sha256(b"".join(encoded)).hexdigest()


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_digest_or_its_refusal(name):
    case = CASES[name]
    source = Source(FOLDER / name, **case["source"])
    if case["expect"] == "refuse":
        with pytest.raises(DataError, match=rf"{name}/\S+\.(bin|arrow): "):
            read_documents(source)
        return
    for block_tokens in (None, 1500):
        assert digest(read_documents(source, block_tokens=block_tokens)) == case["sha256"]
    documents = Documents(source)
    assert digest(documents[i] for i in range(case["documents"])) == case["sha256"]
    assert documents.lengths().sum() == case["tokens"]
