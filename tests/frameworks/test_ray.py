"""Runs ray_cases.py where there is no network but loopback, since Ray asks cloud metadata addresses as it starts."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, output_of, run, run_python

UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def test_on_a_real_ray():
    if run(*UNSHARE, "true").returncode != 0:
        give_up = pytest.fail if os.environ.get("TARFEED_NEEDS_ALL") else pytest.skip
        give_up("testing Ray needs a network namespace")
    # A short path, since Ray keeps sockets there.
    with tempfile.TemporaryDirectory(prefix="r") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = {
            "HOME": home,
            "OUTER_NETWORK": os.readlink("/proc/self/ns/net"),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": 1,
        }
        cases = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "--show-capture=no",
            ROOT / "tests/support/ray_cases.py",
        ]
        assert " passed" in output_of(run(*UNSHARE, *cases, env=environment))


def test_the_extra_is_named_where_ray_is_missing():
    done = run_python("assert 'ray' not in sys.modules; sys.modules['ray'] = None; import tarfeed.ray")
    assert 'pip install "tarfeed[ray]"' in done.stderr
