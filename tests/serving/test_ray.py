import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from hearing import has_each_word_once, matches
from huggingface_hub.constants import HF_HUB_CACHE

from ced import SettingsError
from ced.serving.ray_app import build

# A network with only loopback, and a process tree that ends as one.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def quiet_variables(home):
    """Turning usage statistics off is not enough to keep Ray from calling out."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks three clouds' metadata services
    return {name: value for name, value in os.environ.items() if not name.startswith(("CED_", "RAY_"))} | {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or it may report that reporting is off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it looks up its route to a public address
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "HF_HUB_OFFLINE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        # Ray's own patience is too short for a small, busy machine.
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
        "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "120",
        "RAY_enable_worker_prestart": "0",
    }


def test_a_misspelt_argument_is_named():
    with pytest.raises(SettingsError, match="max_stream'"):
        build({"max_stream": 4})


@pytest.fixture(scope="module")
def cluster(tiny, clips):
    """What happened to a real cluster that started with one replica."""
    if not find_spec("ray"):
        pytest.skip("needs the ray extra")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to give Ray a network of its own")
    clip, script = clips["weather"], Path(__file__).parents[1] / "ray_cluster.py"
    with tempfile.TemporaryDirectory() as name:  # short, since Ray puts Unix sockets in it
        command = [*ISOLATED, sys.executable, script, name, clip.path]
        run = subprocess.run(
            command, env=quiet_variables(Path(name)), capture_output=True, text=True, timeout=600
        )
        assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-6000:]
        return json.loads((Path(name) / "result.json").read_text())


def test_open_streams_add_a_replica(cluster):
    assert cluster["replicas_under_load"] == 2


def test_when_a_replica_is_killed_its_stream_moves_and_the_other_goes_on(cluster, clips):
    assert sorted(stream["reconnections"] for stream in cluster["killed"]) == [0, 1]
    assert all(has_each_word_once(stream["text"], clips["weather"].text) for stream in cluster["killed"])


def test_a_replica_that_is_removed_lets_its_stream_end(cluster, clips):
    assert cluster["states_while_draining"] == {"RUNNING": 1, "STOPPING": 1}
    assert [stream["reconnections"] for stream in cluster["drained"]] == [0, 0]
    assert all(matches(stream["text"], clips["weather"].text) for stream in cluster["drained"])


def test_a_cluster_at_rest_shrinks_by_itself_and_still_serves(cluster, clips):
    assert (cluster["replicas_before_rest"], cluster["replicas_at_rest"]) == (2, 1)
    assert matches(cluster["after_rest"]["text"], clips["weather"].text)
