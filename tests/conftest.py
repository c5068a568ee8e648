import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of NAME.train.svm.xz and NAME.test.svm.xz files."""
    folder = os.environ.get("OOC_ELM_DATA")
    if not folder:
        pytest.skip("set OOC_ELM_DATA to a folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture
def cli(tmp_path):
    """Run the real command in a temporary folder; `ok=False` expects a clean refusal."""

    def run(*args, ok=True, **options):
        command = [sys.executable, "-m", "ooc_elm", *map(str, args)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == ok, done.stderr
        return done

    return run
