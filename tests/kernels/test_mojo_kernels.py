"""Mojo kernels, with the real compiler. A compilation takes seconds, so tests share them."""

import itertools
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from masking_model import corrupt, key_of

import making
import needs
from tokenlane import ConfigError, DataError, Kernel
from tokenlane._kernels import mojo

pytestmark = pytest.mark.full

BERT = {"mask_id": 103, "vocab_size": 30_522, "special_ids": [0, 101, 102]}
ECHO = """
from tokenlane import Sequence

def echo(mut sequence: Sequence) -> Int32:
    var kept = List[Int32](length=1, fill=11)  # It needs Mojo's run-time library.
    sequence.labels[0] = kept[0]
    sequence.labels[1] = Int32(len(sequence.parameters))
    return Int32(7 if sequence.number == 5 else 0)
"""
RANK = """
    import sys, tokenlane
    data, source, cache = sys.argv[1:]
    kernel = tokenlane.Kernel(source, "echo", b"abc")
    with tokenlane.Loader(data, 8, 1, transform=kernel, cache_dir=cache) as loader:
        print(*next(iter(loader)).labels[0, :2])
"""


@pytest.fixture(scope="module", autouse=True)
def compiler():
    needs.module("mojo.run")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Half the ids are under 300, so that special ones are common."""
    chance = np.random.default_rng(0)
    rows = [
        np.where(chance.random(n) < 0.5, chance.integers(0, 300, n), chance.integers(0, 2**31, n))
        for n in making.random_lengths(2000, 300)
    ]
    rows[0] = np.full(40, 2**31 - 1)
    return making.write(tmp_path_factory.mktemp("data") / "ids.parquet", [r.tolist() for r in rows])


@pytest.fixture(scope="module")
def raced(data, tmp_path_factory):
    """A source, and the cache that three ranks filled at once, with what each of them printed."""
    folder = tmp_path_factory.mktemp("raced")
    source = folder / "my kernel-é.mojo"
    source.write_text(ECHO)
    with ThreadPoolExecutor(3) as pool:
        said = pool.map(lambda _: making.python(RANK, data, source, folder / "cache"), range(3))
    return source, folder / "cache", list(said)


@pytest.fixture
def compilations(raced, monkeypatch):
    """Counts compilations, and answers each with the library that `raced` has built."""
    (entry,) = (raced[1] / "kernels").iterdir()
    calls = []
    monkeypatch.setattr(mojo, "_compile", lambda *it: calls.append(it) or mojo._read(entry))
    return calls


def first_label(data, source, cache):
    with open_loader(data, Kernel(source, "echo"), cache_dir=cache) as loader:
        return next(iter(loader)).labels[0, 0]


def open_loader(data, kernel, **settings):
    settings = {"seq_len": 301, "batch_size": 4, "lanes": 8, **settings}
    return making.quiet_loader(data, transform=kernel, **settings)


def check_against_model(data, masking, seed=0, **settings):
    eos = [settings["eos"]] if "eos" in settings else []
    spared = masking | {"special_ids": [*masking.get("special_ids", ()), *eos]}
    with (
        open_loader(data, Kernel.masked_lm(**masking), seed=seed, **settings) as masked,
        open_loader(data, None, seed=seed, **settings) as plain,
    ):
        for got, batch in itertools.islice(zip(masked, plain, strict=True), 50):
            inputs = np.from_dlpack(batch.tokens).copy()
            labels = np.full_like(inputs, -100)
            for row, (number, n) in enumerate(zip(batch.sequence_ids, batch.lengths, strict=True)):
                key = key_of(seed, number)
                inputs[row, :n], labels[row, :n] = corrupt(inputs[row, :n], key, **spared)
            np.testing.assert_array_equal(np.from_dlpack(got.tokens), inputs)
            np.testing.assert_array_equal(got.labels, labels)
        assert masked.step == 50


@pytest.mark.parametrize("packing", ["concat", "rows", "best_fit"])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"rate": 0},
        {"rate": 1, "special_ids": ()},
        {"rate": 1, "special_ids": [*range(10, 200), 5, 5, 201, 2**31 - 1]},
        {"rate": 0.3, "mask_share": 1, "random_share": 0},
        {"mask_share": 0, "random_share": 1, "vocab_size": 2**31},
        {"mask_id": 2**31 - 1, "vocab_size": 1, "special_ids": np.array([7, 9])},
    ],
    ids=lambda change: ",".join(change) or "defaults",
)
def test_masking_equals_the_model_bit_for_bit(data, packing, change):
    check_against_model(data, BERT | change, seed=2**63 + 5, packing=packing, eos=102, pad=3)


def test_masking_is_the_same_on_a_cpu_with_narrower_vectors(data, tmp_path, monkeypatch):
    oldest = {"x86_64": "x86-64", "aarch64": "generic"}[os.uname().machine]
    run = mojo._run_mojo

    def as_on_an_old_node(*arguments, **options):
        extra = [f"--target-cpu={oldest}"] if arguments[0] == "build" else []
        return run(arguments[0], *extra, *arguments[1:], **options)

    check_against_model(data, BERT)
    shutil.copytree(Path(os.environ["XDG_CACHE_HOME"], "tokenlane/kernels"), tmp_path / "kernels")
    before = {entry.read_bytes() for entry in (tmp_path / "kernels").iterdir()}
    monkeypatch.setattr(mojo, "_run_mojo", as_on_an_old_node)
    monkeypatch.setattr(mojo, "_toolchain", mojo._toolchain.__wrapped__)
    check_against_model(data, BERT, cache_dir=tmp_path)
    assert {entry.read_bytes() for entry in (tmp_path / "kernels").iterdir()} > before


def test_masking_has_the_stated_rates_and_favours_no_place(data):
    with open_loader(data, Kernel.masked_lm(mask_id=400, vocab_size=100), batch_size=4000) as it:
        batch = next(it.stream())
    inputs, chosen = np.from_dlpack(batch.tokens), batch.labels != -100
    masked, kept = inputs[chosen] == 400, inputs[chosen] == batch.labels[chosen]
    assert chosen.mean() == pytest.approx(0.15, abs=0.002)
    assert (masked.mean(), kept.mean()) == pytest.approx((0.8, 0.1), abs=0.004)
    assert chosen.mean(axis=0) == pytest.approx(0.15, abs=0.03)
    for one, other in (chosen[1:], chosen[:-1]), (chosen[:, 1:], chosen[:, :-1]):
        assert (one & other).mean() == pytest.approx(0.15**2, abs=0.001)
    counts = np.bincount(inputs[chosen][~masked & ~kept])
    assert counts == pytest.approx([counts.mean()] * 100, rel=0.35)


def test_ranks_that_compile_at_once_all_work_and_leave_one_entry(raced):
    _, cache, said = raced
    assert said == ["11 3\n"] * 3
    assert [entry.suffix for entry in (cache / "kernels").iterdir()] == [".kernel"]


def test_a_failure_names_the_source_and_the_sequence(data, raced):
    with (
        open_loader(data, Kernel(raced[0], "echo"), cache_dir=raced[1]) as loader,
        pytest.raises(DataError, match=r'é\.mojo: kernel "echo" returned 7 for sequence 5'),
    ):
        making.take(loader, 2)


def test_only_a_changed_text_is_compiled_again(data, raced, compilations, tmp_path):
    cache = shutil.copytree(raced[1], tmp_path / "cache")
    moved = Path(shutil.copy(raced[0], tmp_path / "moved.mojo"))
    assert (first_label(data, moved, cache), len(compilations)) == (11, 0)
    moved.write_text(ECHO + "\n")
    assert (first_label(data, moved, cache), len(compilations)) == (11, 1)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:3000], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(data, raced, compilations, tmp_path, damage):
    cache = shutil.copytree(raced[1], tmp_path / "cache")
    (entry,) = (cache / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [first_label(data, raced[0], cache) for _ in range(2)] == [11, 11]
    assert len(compilations) == 1


def test_an_unwritable_cache_costs_only_time(data, raced, compilations, tmp_path):
    (tmp_path / "kernels").write_text("not a folder, which stops even root")
    assert (first_label(data, raced[0], tmp_path), len(compilations)) == (11, 1)


def test_a_running_loader_outlives_its_cache(data, raced, tmp_path):
    cache = shutil.copytree(raced[1], tmp_path / "cache")
    with open_loader(data, Kernel(raced[0], "echo"), cache_dir=cache) as loader:
        next((cache / "kernels").iterdir()).write_bytes(b"")
        assert loader.batch_at(100).labels[0, 0] == 11


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        (ECHO.replace("kept[0]", "kapt[0]"), "echo", r"wrong\.mojo:6:\d+: error: .*kapt"),
        (ECHO, "ecco", "error: .*ecco"),
    ],
    ids=["typo", "name"],
)
def test_the_compilers_complaint_reaches_the_user(data, tmp_path, text, name, said):
    (tmp_path / "wrong.mojo").write_text(text)
    with pytest.raises(ConfigError, match=said):
        open_loader(data, Kernel(tmp_path / "wrong.mojo", name))


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    chance = np.random.default_rng(0)
    rows = [chance.integers(0, 50_257, n).tolist() for n in making.random_lengths(500, 900)]
    making.write(tmp_path / "data/web/0.parquet", rows)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            subprocess.run(["bash", "-ec", code], check=True)
        else:
            Path(f"prefix.{language}").write_text(code)
    assert "prefix.so" in repr(names["kernel"])


@pytest.mark.parametrize("stored", [False, True])
def test_masking_spares_the_eos(tmp_path, stored):
    path = making.write(tmp_path / "a.parquet", [[5, 6, 9] if stored else [5, 6]] * 8)
    kernel = Kernel.masked_lm(mask_id=3, vocab_size=10, rate=1, mask_share=1, random_share=0)
    batch = next(iter(making.quiet_loader(path, seq_len=6, batch_size=1, eos=9, transform=kernel)))
    assert batch.tokens.tolist() == [[3, 3, 9] * 2]
    assert batch.labels.tolist() == [[5, 6, -100] * 2]
