"""What every test shares: no way out to a real cloud, and no use of the user's caches."""

import os
import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

for name in [name for name in os.environ if name.startswith(("AWS_", "SLURM_"))]:
    del os.environ[name]
# Without bytecode, each of the tests' hundreds of processes would compile the package again.
for name in ("RANK", "WORLD_SIZE", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy-key",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    NO_GCE_CHECK="true",
    FETCH_RAW_TOKEN_EXPIRY="false",  # Else gcsfs asks Google about a token that it is given.
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # Its gRPC calls have no emulator.
    HF_HUB_DISABLE_TELEMETRY="1",
    MKL_NUM_THREADS="1",  # The models are tiny, and torch's idle threads spin.
    MODULAR_TELEMETRY_ENABLED="0",
    MODULAR_CRASH_REPORTING_ENABLED="0",
)

# A shell starts background jobs with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI skips only for want of a GPU, or of the corpus, which is no part of the project."""
    report = yield
    is_allowed = any(it in str(report.longrepr) for it in ("a GPU", "TOKENLANE_CORPUS"))
    if os.environ.get("CI") and report.skipped and not is_allowed:
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Three files of unequal size, which no test may change, and their documents."""
    from making import write_folder

    folder = tmp_path_factory.mktemp("small")
    documents = write_folder(folder)
    return SimpleNamespace(folder=folder, documents=documents, tokens=sum(map(len, documents)))
