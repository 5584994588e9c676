"""Each way of docs/installing.md gives a package that works away from the checkout.

Each is a whole build. TOKENLANE_INSTALL_EVERY_WAY=1 adds the one that is too slow for CI.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import extra_jobs
import numpy as np
import pytest
from azurite import azurite
from installing import BUILD_SECONDS, Installation, bare_environment, conda_client

import needs
import tokenlane
from doc_blocks import code_blocks
from formats.format_kit import write_megatron
from making import random_lengths, write, write_folder
from minio_server import minio  # noqa: F401
from stores.sites import SITES
from tokenizing.text_kit import byte_tokenizer

pytestmark = [pytest.mark.full, pytest.mark.timeout(BUILD_SECONDS + 300)]

WAYS = {
    "conda": ("With conda", "train"),
    "wheel": ("With a wheel", "wheel"),
    "venv": ("With pip, in a plain venv", "plain"),
}
if os.environ.get("TOKENLANE_INSTALL_EVERY_WAY"):
    WAYS["pip-in-conda"] = ("With pip, in a conda environment", "source")


def for_ways(*ways):
    return pytest.mark.parametrize("way", [it for it in ways or WAYS if it in WAYS])


@pytest.fixture(scope="module")
def installations(request, tmp_path_factory):
    """All that the selected tests need start at once: one compiles while another downloads."""
    ours = [it for it in request.session.items if it.module is request.module]
    started = {}
    with contextlib.ExitStack() as stack:
        for way in {it.callspec.params["way"] for it in ours}:
            installation = Installation(tmp_path_factory.mktemp(way), *WAYS[way])
            started[way] = stack.enter_context(contextlib.closing(installation))
        yield {way: it.finish() for way, it in started.items()}


@pytest.fixture
def installed(installations, way):
    return installations[way]


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "data", sizes=(300, 200))
    return tmp_path / "data"


@for_ways()
def test_the_demo_runs(installed):
    assert "The stream is the same" in installed.run("tokenlane", "demo")


@for_ways()
def test_it_ships_what_kernels_and_type_checkers_need(installed):
    [package] = {it.resolve() for it in installed.prefix.glob("lib/*/site-packages/tokenlane")}
    for name in ("include/tokenlane_kernel.h", "mojo/tokenlane.mojo", "mojo/masked_lm.mojo"):
        assert (package / name).read_bytes() == (installed.checkout / "ext" / name).read_bytes()
    assert (package / "py.typed").exists()
    assert "def tokens(self) -> TokenArray" in (package / "_core.pyi").read_text()
    code = "import tokenlane.kernel; print(tokenlane.kernel.get_include())"
    assert installed.run("python", "-c", code).strip() == str(package / "include")


@for_ways()
def test_there_is_one_version(installed):
    assert f"Version: {tokenlane.__version__}\n" in installed.run("pip", "show", "tokenlane")
    for package in installed.checkout.glob("dist/channel/*/tokenlane-*"):
        assert package.name.startswith(f"tokenlane-{tokenlane.__version__}-")


@for_ways()
def test_its_requirements_are_met(installed):
    installed.run("python", "-m", "pip", "check")


@for_ways()
def test_it_looks_for_libraries_in_no_folder_of_the_build(installed):
    [extension] = {it.resolve() for it in installed.prefix.glob("lib/*/*/tokenlane/_core*.so")}
    lines = subprocess.check_output(["readelf", "--dynamic", extension], text=True).splitlines()
    [paths] = [line.partition("[")[2].rstrip("]") for line in lines if "PATH)" in line]
    assert all(it.startswith(("$ORIGIN", str(installed.prefix))) for it in paths.split(":")), paths


@for_ways()
def test_it_decodes_with_simd(installed, data):
    output = installed.run("tokenlane", "bench", data, "--steps=1", "--json")
    assert json.loads(output.splitlines()[-1])["simd"] != "scalar"


@for_ways("conda", "pip-in-conda")
def test_it_reads_s3(installed, data, minio):  # noqa: F811
    output = installed.run("tokenlane", "demo", minio.upload(data), env=minio.environment)
    assert "The stream is the same" in output


@for_ways("wheel")
def test_without_the_aws_sdk_it_reads_s3_after_the_line_that_it_gives(installed, data, minio):  # noqa: F811
    demo = ["tokenlane", "demo", minio.upload(data)]
    [line] = installed.run(*demo, env=minio.environment, status=1).splitlines()
    installed.run("python", "-m", *shlex.split(line.split("`")[-2]))
    assert "The stream is the same" in installed.run(*demo, env=minio.environment)


@for_ways("wheel")
def test_the_wheel_is_manylinux_with_the_stable_abi_and_runs_on_an_old_cxx_library(installed, data):
    [wheel] = installed.checkout.glob("dist/*.whl")
    assert "-cp312-abi3-manylinux_2_28_" in wheel.name
    [old] = installed.checkout.glob("build/wheel-tools-*/old/lib/libstdc++.so.6")
    output = installed.run("tokenlane", "demo", data, env={"LD_PRELOAD": str(old)})
    assert "The stream is the same" in output


@for_ways("wheel", "venv")
def test_its_arrow_shares_no_name_with_another(installed):
    libraries = list(installed.prefix.glob("lib/*/site-packages/tokenlane/**/*.so*"))
    assert len(libraries) == 3
    for library in libraries:
        said = subprocess.check_output(["readelf", "-W", "--dynamic", "--dyn-syms", library])
        assert not re.search(rb"\[lib(arrow|parquet)", said)
        assert all(it.endswith(b"_tokenlane") for it in re.findall(rb" UNIQUE .*", said))


BESIDE_OTHERS = Path(__file__).with_name("beside_others.py")


@for_ways("wheel")
@pytest.mark.parametrize("pyarrow", ["pyarrow==21.*", "pyarrow"])
def test_the_wheel_runs_beside_any_pyarrow_and_torch(installed, pyarrow, data, minio, tmp_path):  # noqa: F811
    """In this Python, which has torch, with that pyarrow and the wheel ahead of its own."""
    needs.module("torch")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    [wheel] = installed.checkout.glob("dist/*.whl")
    subprocess.run([*pip, "--target", tmp_path / "site", pyarrow, wheel], check=True)
    # With no `site`, the editable install cannot step in.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    url = minio.upload(data)
    for order in ("tokenlane pyarrow torch", "torch pyarrow tokenlane"):
        done = subprocess.run(
            [sys.executable, "-S", "-W", "ignore", BESIDE_OTHERS, data, url, *order.split()],
            env=os.environ | minio.environment | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.split() == [str(tmp_path / "site")] * 2


@for_ways("wheel")
def test_installing_the_wheel_leaves_an_old_pyarrow_alone(installed, tmp_path):
    [wheel] = installed.checkout.glob("dist/*.whl")
    installed.run("python", "-m", "venv", tmp_path / "old")
    pip = [tmp_path / "old/bin/pip", "install", "--no-compile", "--only-binary=:all:"]
    subprocess.run([*pip, "pyarrow==21.*"], check=True, env=bare_environment())
    said = subprocess.check_output([*pip, wheel], text=True, env=bare_environment())
    assert "tokenlane" in said.splitlines()[-1] and "pyarrow" not in said.splitlines()[-1]


@for_ways("conda", "pip-in-conda")
def test_an_arrow_that_was_replaced_is_named_with_the_way_out(installed, data):
    [library] = installed.prefix.glob("lib/libparquet.so.????")
    aside = library.rename(library.with_name("aside"))
    try:
        [line] = installed.run("tokenlane", "demo", data, status=1).splitlines()
    finally:
        aside.rename(library)
    assert library.name in line and "pip install --force-reinstall" in line


@for_ways("conda")
@pytest.mark.parametrize("pytorch", ["pytorch-cpu=2.8", "pytorch-cpu>=2.13"])
def test_it_can_share_an_environment_with_a_trainers_packages(installed, pytorch):
    others = [
        pytorch,
        "torchvision",
        "transformers",
        "datasets",
        "lightning",
        "matplotlib-base",
    ]
    channels = ["--override-channels", "-c", (installed.checkout / "dist/channel").as_uri()]
    create = [conda_client(), "create", "--dry-run", "-y", "-p", installed.folder / "unmade"]
    done = subprocess.run(
        [*create, *channels, "-c", "conda-forge", "tokenlane", *others],
        env=bare_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@for_ways()
def test_each_missing_extra_says_what_to_install(installed, data):
    def last_line(program, *arguments):
        return installed.run(program, *arguments, status=1).splitlines()[-1]

    assert "conda-forge pytorch" in last_line("python", "-c", "import tokenlane.torch")
    (data / "a.txt").write_text("Some text.\n")
    (data / "tokenizer.json").write_text("{}")
    tokenize = ["tokenize", data / "a.txt", data / "out", "--tokenizer", data / "tokenizer.json"]
    assert "conda-forge tokenizers" in last_line("tokenlane", *tokenize)
    plan = ["plan", data / "part-0.parquet", "--tokens=1e6", "--plot", data / "plan.png"]
    assert "conda-forge matplotlib" in last_line("tokenlane", *plan)
    kernel = "tokenlane.Kernel.masked_lm(mask_id=1, vocab_size=9, special_ids=[0])"
    code = f"import sys, tokenlane; tokenlane.Loader(sys.argv[1], 8, 1, transform={kernel})"
    line = last_line("python", "-c", code, data / "part-0.parquet")
    assert "pip install" in line and "mojo" in line


# Each extra's job, on the newest releases that pip picks

SITE_OF = {"s3": "s3fs", "gcs": "gcsfs", "http": "http", "hub": "hub"}
WITH_TORCH = ("torch", "lightning", "transformers", "trl")


@pytest.fixture(scope="module")
def torch_venv(tmp_path_factory):
    """torch takes gigabytes, so the extras that bring it share a venv."""
    yield (folder := tmp_path_factory.mktemp("torch"))
    shutil.rmtree(folder)


@pytest.fixture
def newest_python(installed, extra, torch_venv, tmp_path, capsys):
    """That of a new venv with the wheel and the extra. It prints the releases that pip picked."""
    venv = torch_venv if extra in WITH_TORCH else tmp_path / "venv"
    [wheel] = installed.checkout.glob("dist/*.whl")
    installed.run("python", "-m", "venv", "--without-pip", venv)
    pip = ["pip", "--python", venv / "bin/python", "install", "--no-compile"]
    said = installed.run(*pip, f"{wheel}[{extra}]", seconds=BUILD_SECONDS)
    with capsys.disabled():
        print(f"\n[{extra}]", *re.findall("Successfully installed (.*)", said))
    yield venv / "bin/python"
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


@pytest.fixture
def job_folder(tmp_path):
    """With what extra_jobs.py asks for."""
    folder, generator = tmp_path / "job", np.random.default_rng(0)
    rows = [generator.integers(1, extra_jobs.VOCAB, it).tolist() for it in random_lengths(4000)]
    columns = {"input_ids": rows, "score": [number % 5 for number in range(len(rows))]}
    write(folder / "data/web/part-0.parquet", columns, row_group_size=200)
    (folder / "data/books").mkdir()
    write_megatron(folder / "data/books/part-0", rows[::-1])
    byte_tokenizer(folder / "tokenizer.json")
    (folder / "readme.py").write_text("".join(code_blocks("../README.md", "python")))
    return folder


@pytest.fixture
def store(extra, job_folder, tmp_path_factory):
    """The URL and the options of a stand-in for the extra's store, if it has one."""
    if extra == "azure":
        with azurite(tmp_path_factory.mktemp("azurite")) as options:
            yield "az://corpus/web", json.dumps(options)
    elif extra in SITE_OF:
        with SITES[SITE_OF[extra]](tmp_path_factory.mktemp("site")) as site:
            yield site.upload(job_folder / "data/web"), json.dumps(site.options)
    else:
        yield ()


@for_ways("wheel")
@pytest.mark.parametrize("extra", extra_jobs.JOBS)
def test_an_extra_does_its_job_on_the_newest_releases(extra, newest_python, job_folder, store):
    done = subprocess.run(
        [newest_python, "-P", extra_jobs.__file__, extra, *store],
        cwd=job_folder,
        env=bare_environment() | {"HF_ENDPOINT": "http://127.0.0.1:9"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-6000:]
