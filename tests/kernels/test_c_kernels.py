"""Kernels in C, built with the shipped header by a real compiler."""

import itertools
import os
import pickle
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from masking_model import key_of

import making
import needs
from tokenlane import ConfigError, DataError, Kernel
from tokenlane.kernel import get_include

SAMPLES = Path(__file__).with_name("samples.c")


def build(source, library, *flags):
    strict = ["-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"]
    command = [needs.program("cc"), "-shared", "-fPIC", *strict, *flags, "-I", get_include()]
    subprocess.run([*command, source, "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(SAMPLES, tmp_path_factory.mktemp("kernel") / "my kernels é.so", "-std=c99")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    making.write_folder(folder)
    return folder


def open_loader(data, kernel, **settings):
    settings = {"seq_len": 64, "batch_size": 4, "lanes": 4, "block_tokens": 500, **settings}
    return making.quiet_loader(data, transform=kernel, **settings)


def keys_of(loader, steps):
    found = {}
    for batch in itertools.islice(loader.stream(), steps):
        assert batch.labels[:, 4].tolist() == batch.sequence_ids.tolist()
        for row in batch.labels.tolist():
            found[row[4]] = sum(word << 16 * i for i, word in enumerate(row[:4]))
    return found


@pytest.mark.parametrize(
    "settings",
    [{}, {"eos": 7}, {"packing": "rows"}, {"packing": "best_fit"}, {"repeat": False}],
    ids=str,
)
def test_a_kernel_sees_each_piece_and_no_padding(data, library, settings):
    with open_loader(data, Kernel(library, "number_pieces"), **settings) as loader:
        batches = list(loader)
    assert len(batches) > 5
    for batch in batches:
        piece = np.cumsum(batch.position_ids.reshape(4, 64) == 0, axis=1) - 1
        real = np.arange(64) < batch.lengths[:, None]
        assert batch.labels.tolist() == np.where(real, piece, -100).tolist()


def test_a_kernel_changes_tokens_by_its_parameters_and_never_the_data(data, library):
    table = np.arange(2000, dtype=np.int32)[::-2]
    kernel, expected = Kernel(library, "translate", table), table.copy()
    table[:] = 0
    with open_loader(data, kernel) as changed, open_loader(data, None) as plain:
        steps = 3 * len(plain)
        original = np.array(making.take(plain, steps))
        assert making.take(changed, steps) == expected[original % 1000].tolist()
        assert (changed.batch_at(0).labels == -100).all()
        assert plain.batch_at(0).labels is None


@pytest.mark.parametrize("seed", [0, 1, 2**64 - 1])
def test_the_key_depends_on_seed_and_number_alone_through_a_resume(data, library, seed):
    kernel = Kernel(library, "show_key")
    with open_loader(data, kernel, seed=seed, threads=1) as loader:
        found, state = keys_of(loader, 5), loader.checkpoint()
    for rank in range(3):
        place = {"rank": rank, "world_size": 3, "batch_size": 2, "threads": 4}
        with open_loader(data, kernel, seed=seed, **place) as loader:
            loader.resume(state)
            found |= keys_of(loader, 10)
    assert found == {number: key_of(seed, number) for number in range(80)}
    assert len(set(found.values())) == 80


def test_a_failure_names_the_sequence_and_comes_in_place_of_its_batch(data, library):
    with open_loader(data, Kernel(library, "fail_at", struct.pack("q", 13))) as loader:
        making.take(loader, 3)
        before = loader.checkpoint()
        with pytest.raises(
            DataError, match=r'é\.so: kernel "fail_at" returned 42 for sequence 13,'
        ):
            making.take(loader, 1)
        assert loader.checkpoint() == before
        loader.seek(4)
        assert len(making.take(loader, 20)) == 80


def test_a_kernel_runs_without_the_gil(data, library):
    with open_loader(data, Kernel(library, "fail_with_gil")) as loader:
        assert next(iter(loader)).labels[:, 0].tolist() == [1] * 4
        assert loader.batch_at(9).labels[:, 0].tolist() == [1] * 4


def test_a_pickled_loader_keeps_its_kernel_in_another_folder(data, library, monkeypatch):
    monkeypatch.chdir(library.parent)
    with open_loader(data, Kernel(library.name, "show_key")) as loader:
        making.take(loader, 2)
        monkeypatch.chdir(data)
        with pickle.loads(pickle.dumps(loader)) as copy:
            assert keys_of(copy, 3) == keys_of(loader, 3)


def test_the_header_serves_cpp(data, tmp_path):
    library = build(SAMPLES, tmp_path / "cpp.so", "-x", "c++")
    with open_loader(data, Kernel(library, "show_key")) as loader:
        assert keys_of(loader, 1) == {number: key_of(0, number) for number in range(4)}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("misspelt", 'exports no kernel named "misspelt"'),
        ("no_kernel", r"define it with TOKENLANE_KERNEL\(no_kernel\)"),
        ("abort", "exports no kernel"),
        ("from_the_future", "built for version 2 .* has version 1"),
    ],
)
def test_what_is_no_kernel_of_this_version_is_refused_at_once(data, library, name, message):
    with pytest.raises(ConfigError, match=message):
        open_loader(data, Kernel(library, name))


def test_a_library_that_does_not_load_is_refused_with_the_reason(data, tmp_path):
    with pytest.raises(ConfigError, match=r"samples\.c: it does not load .*shared library"):
        open_loader(data, Kernel(SAMPLES, "show_key"))
    source = tmp_path / "unlinked.c"
    source.write_text("int absent(void); int call(void) { return absent(); }")
    with pytest.raises(ConfigError, match="undefined symbol: absent"):
        open_loader(data, Kernel(build(source, tmp_path / "unlinked.so"), "call"))


def test_a_library_built_again_is_not_silently_the_old_one(data, tmp_path):
    library = build(SAMPLES, tmp_path / "again.so")
    open_loader(data, Kernel(library, "show_key")).close()
    os.replace(build(SAMPLES, tmp_path / "same.so"), library)
    open_loader(data, Kernel(library, "show_key")).close()
    os.replace(build(SAMPLES, tmp_path / "other.so", "-O1"), library)
    with pytest.raises(ConfigError, match="has changed since this process loaded it"):
        open_loader(data, Kernel(library, "show_key"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.so", "f"), "absent.so: no such file"),
        ((SAMPLES.parent, "f"), "no such file"),
        ((print, "f"), "give a path"),
        ((SAMPLES, "two words"), "name of a function"),
        ((SAMPLES, None), "name of a function"),
        ((SAMPLES, "f", [1, 2]), "list is no buffer"),
        ((SAMPLES, "f", np.array([None])), "Python objects"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Kernel(*arguments)


@pytest.mark.parametrize(
    "wrong",
    [
        {"mask_id": None},
        {"mask_id": -1},
        {"vocab_size": 0},
        {"vocab_size": 2**31 + 1},
        {"special_ids": 5},
        {"special_ids": ["[CLS]"]},
        {"rate": 15},
        {"rate": float("nan")},
        {"mask_share": 0.95},
        {"random_share": -0.1},
    ],
    ids=str,
)
def test_wrong_masking_settings_are_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Kernel.masked_lm(**{"mask_id": 1, "vocab_size": 10, **wrong})


def test_without_mojo_the_error_says_how_to_get_it(data):
    code = """
        import sys, tokenlane
        class Absent:
            def find_spec(name, *_):
                if name == "mojo":
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent)
        kernel = tokenlane.Kernel.masked_lm(mask_id=1, vocab_size=10)
        try:
            tokenlane.Loader(sys.argv[1], 8, 2, transform=kernel)
        except tokenlane.ConfigError as error:
            print(error)
    """
    assert "pip install 'mojo" in making.python(code, data)
