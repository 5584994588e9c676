"""Each way of docs/installing.md gives a package that works away from the checkout.

Each is a whole build. TOKENLANE_INSTALL_EVERY_WAY=1 adds the one that is too slow for CI.
"""

import contextlib
import json
import os
import subprocess

import pytest
from installing import BUILD_SECONDS, Installation, bare_environment, conda_client

from making import write_folder
from minio_server import minio  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.timeout(BUILD_SECONDS + 300)]

WAYS = {"conda": ("With conda", "train"), "venv": ("With pip, in a plain venv", "plain")}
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
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    code = "import tokenlane.kernel; print(tokenlane.kernel.get_include())"
    assert installed.run("python", "-c", code).strip() == str(package / "include")


@for_ways()
def test_its_requirements_are_met(installed):
    installed.run("python", "-m", "pip", "check")


@for_ways()
def test_it_looks_for_libraries_in_no_folder_of_the_build(installed):
    [extension] = {it.resolve() for it in installed.prefix.glob("lib/*/*/tokenlane/_core*.so")}
    lines = subprocess.check_output(["readelf", "--dynamic", extension], text=True).splitlines()
    [paths] = [line.partition("[")[2].rstrip("]") for line in lines if "PATH)" in line]
    assert all(it.startswith(("$ORIGIN", str(installed.prefix))) for it in paths.split(":")), paths


@for_ways("conda", "pip-in-conda")
def test_it_reads_s3_and_decodes_with_simd(installed, data, minio):  # noqa: F811
    url = minio.upload(data)
    assert "The stream is the same" in installed.run(
        "tokenlane", "demo", url, env=minio.environment
    )
    output = installed.run("tokenlane", "bench", url, "--steps=1", "--json", env=minio.environment)
    assert json.loads(output.splitlines()[-1])["simd"] != "scalar"


@for_ways("venv")
def test_without_the_aws_sdk_s3_is_refused_with_the_way_out(installed):
    [line] = installed.run("tokenlane", "demo", "s3://bucket/data", status=1).splitlines()
    assert "cannot read s3://" in line and "make conda" in line


@for_ways("conda")
def test_it_can_share_an_environment_with_a_trainers_packages(installed):
    others = [
        "pytorch-cpu",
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
