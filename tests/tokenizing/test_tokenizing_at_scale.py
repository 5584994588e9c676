"""Slow checks: both generations of `tokenizers`, real tokenizers, memory, and the manual."""

import gzip
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from text_kit import TEXTS, ids_of, jsonl, numbered_texts, word_tokenizer

import needs

pytestmark = pytest.mark.full

HERE = Path(__file__).parent
GPT2 = "openai-community/gpt2"


@pytest.fixture(scope="module")
def other_generation(tmp_path_factory):
    """An environment with tokenizers 1.x if this one has 0.2x, and the other way round."""
    wanted = ">=1,<2" if needs.module("tokenizers").__version__.startswith("0.") else "<1"
    folder = tmp_path_factory.mktemp("tokenizers")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
    if subprocess.run([*install, f"tokenizers{wanted}"]).returncode:
        needs.missing(f"pip to reach tokenizers{wanted}")
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_the_other_generation_of_tokenizers_passes_the_same_tests(other_generation):
    files = ["test_token_ids.py", "test_shard_files.py", "test_tokenize_command.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    subprocess.run(command, cwd=HERE, env=other_generation, check=True)


@pytest.mark.parametrize(
    "name", [GPT2, "FacebookAI/roberta-base", "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def test_real_tokenizers_give_their_own_ids_under_both_generations(desk, other_generation, name):
    texts = [*TEXTS, *(HERE.parents[1] / "LICENSE").read_text().split("\n\n")]
    texts += [" ".join(texts)] * 100
    source = desk.write("a.jsonl", jsonl(texts))
    desk.tokenizer = name
    desk.tokenize(source, shuffle_buffer=0)
    reference = needs.module("tokenizers").Tokenizer.from_pretrained(name)
    reference = reference.compile() if hasattr(reference, "compile") else reference
    eos = [50256] if name == GPT2 else []  # The others add their own.
    assert ids_of(desk.out) == [reference.encode(text).ids + eos for text in texts]

    other = desk.folder / "other"
    desk.run(source, other, "--shuffle-buffer", 0, env=other_generation, check=True)
    shard = "shard-00000.parquet"
    assert (other / shard).read_bytes() == (desk.out / shard).read_bytes()
    assert (other / "index.json").read_text() != (desk.out / "index.json").read_text()


def write_large(path, megabytes):
    texts = ["1 " + "2" * 4998] * (200 * megabytes)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(jsonl(texts).encode(), 1))
    else:
        path.write_text("text\n" + "\n".join(texts))
    return len(texts)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.csv"])
def test_memory_does_not_grow_with_a_file(desk, name):
    word_tokenizer(desk.tokenizer, [1])
    script = (
        "import sys; from tokenlane.cli import main; main(sys.argv[1:]);"
        "print(open('/proc/self/status').read())"
    )
    peaks = []
    for megabytes in (20, 160):
        documents = write_large(desk.folder / name, megabytes)
        arguments = desk.command(desk.folder / name, desk.folder / str(megabytes), "--workers", 1)
        printed = subprocess.check_output([sys.executable, "-c", script, *arguments[3:]], text=True)
        assert f"{documents:,} documents" in printed
        peaks.append(int(re.search(r"VmHWM:\s*(\d+) kB", printed)[1]) / 1000)
    assert peaks[1] - peaks[0] < 40


def test_the_manuals_code_runs(desk):
    desk.write("texts/a.jsonl", jsonl(numbered_texts(200)))
    manual = (HERE.parents[1] / "docs/tokenizing.md").read_text()
    blocks = re.findall(r"```(sh|python)\n(.*?)```", manual, re.DOTALL)
    assert len(blocks) == 4
    for language, code in blocks:
        words = ["-m", *shlex.split(code)] if language == "sh" else ["-c", code]
        subprocess.run([sys.executable, *words], cwd=desk.folder, check=True)
