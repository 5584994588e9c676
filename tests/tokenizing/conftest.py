import shutil

import pytest
from chat_kit import chat_model, shown
from text_kit import Desk

import needs
from minio_server import minio  # noqa: F401
from slurm_cluster import slurm  # noqa: F401


@pytest.fixture
def desk(tmp_path):
    needs.module("tokenizers")
    return Desk(tmp_path)


@pytest.fixture
def chat(desk):
    """Tokenizes conversations with the desk's tokenizer, and shows them with their targets."""
    needs.module("transformers")
    chat_model(desk.folder)

    def tokenize(source, template=None, **settings):
        if template:
            chat_model(desk.folder, template)
        if isinstance(source, str):
            source = desk.write("a.jsonl", source)
        shutil.rmtree(desk.out, ignore_errors=True)
        desk.tokenize(source, chat=True, shuffle_buffer=0, **settings)
        return shown(desk.out)

    return tokenize
