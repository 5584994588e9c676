"""The places that describe the package agree, and the sdist has all that a build needs."""

import re
import tarfile
import tomllib

import extra_jobs
from installing import copy_checkout, project_files
from ruamel.yaml import YAML

import needs
import tokenlane
from doc_blocks import ROOT
from making import python

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
RECIPE = (ROOT / "conda-recipe/meta.yaml").read_text()


def test_every_build_takes_one_range_of_arrow_and_a_run_has_no_ceiling():
    cmake = (ROOT / "cmake/Arrow.cmake").read_text()
    oldest, newest = map(int, re.findall(r"set\(\w+est_arrow (\d+)\)", cmake))
    assert f"pyarrow>={oldest},<{newest + 1}" in PYPROJECT["build-system"]["requires"]
    assert f"pyarrow>={oldest}" in PROJECT["dependencies"]
    variants = YAML(typ="safe").load(ROOT / "conda-recipe/conda_build_config.yaml")
    releases = sorted(map(int, variants["libarrow"]))
    assert oldest == releases[0] < releases[-1] <= newest
    assert f"Arrow {oldest} to {newest}" in (ROOT / "docs/installing.md").read_text()


def test_the_conda_package_has_the_wheels_requirements():
    run = RECIPE.partition("\n  run:\n")[2].partition("\n  run_constrained:")[0]
    listed = {line.removeprefix("    - ").replace(" ", "") for line in run.splitlines()}
    assert {it.replace("==", "") for it in PROJECT["dependencies"]} <= listed


def test_each_extra_that_a_message_names_exists_and_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "python").rglob("*.py"))
    documented = re.findall(r"`\.\[(\w+)\]`", (ROOT / "docs/installing.md").read_text())
    named = re.findall(r'\bextra="(\w+)"', source)
    assert set(named) == set(documented) == set(PROJECT["optional-dependencies"])


def test_each_extra_has_a_job_that_is_run_on_the_newest_releases():
    assert set(extra_jobs.JOBS) == set(PROJECT["optional-dependencies"])


def test_the_sdist_has_every_source_and_nothing_built(tmp_path):
    needs.module("scikit_build_core")
    checkout = tmp_path / "checkout"
    copy_checkout(checkout)
    for name in (".venv/pyvenv.cfg", "build/a.o", "dist/a.conda", "python/tokenlane/_core.so"):
        (checkout / name).parent.mkdir(exist_ok=True)
        (checkout / name).touch()
    python("from scikit_build_core.build import build_sdist; build_sdist('..')", cwd=checkout)
    with tarfile.open(tmp_path / f"tokenlane-{tokenlane.__version__}.tar.gz") as archive:
        names = {it.name.partition("/")[2] for it in archive if it.isfile()}
    assert names == {*project_files(), "PKG-INFO"}
