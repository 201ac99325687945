"""Each case runs in processes of its own, as JAX fixes its devices when it starts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxtn
from tests.oracles import planted

pytestmark = pytest.mark.slow
COUNTS = planted(0, 300, 50)
WORKER = """
import sys, jax, numpy as np, jaxtn
from tests.oracles import planted
if len(sys.argv) > 2:
    address = "127.0.0.1:29517"
    jax.distributed.initialize(
        address, 2, int(sys.argv[2]), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
result = jaxtn.sweep(planted(0, 300, 50), [0.8], [0, 0.5], tol=1e-4)
if jax.process_index() == 0:
    result.best_model.save(sys.argv[1])
    print(jax.device_count(), *result.table["objective"])
"""
TWO_PROCESSES = 'ip link set lo up && { "$0" -c "$1" "$2" 1 & "$0" -c "$1" "$2" 0 && wait $!; }'
PRIVATE_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]


@pytest.fixture(scope="module")
def single():
    return jaxtn.sweep(COUNTS, [0.8], [0, 0.5], tol=1e-4, devices=1)


def check_agreement(single, command, path, devices_per_process, device_count):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices_per_process)}
    process = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=400
    )
    assert process.returncode == 0, process.stderr[-3000:]
    devices, *objectives = map(float, process.stdout.splitlines()[-1].split())
    model, expected = jaxtn.load(path), single.best_model
    assert devices == device_count and model.converged_ and model.rank_ == expected.rank_
    np.testing.assert_allclose(objectives, single.table["objective"], atol=1e-5)
    assert np.abs(model.predict_proba(COUNTS) - expected.predict_proba(COUNTS)).sum(axis=1).max() < 5e-3
    np.testing.assert_allclose(model.embedding_, expected.embedding_, atol=0.02)


def test_four_devices_agree_with_one(single, tmp_path):
    check_agreement(single, [sys.executable, "-c", WORKER, tmp_path / "model"], tmp_path / "model", 4, 4)


def test_two_processes_agree_with_one(single, tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.call([*PRIVATE_NETWORK, "true"]):
        pytest.skip("needs unshare and ip, to keep the processes' sockets in a network of their own")
    command = [*PRIVATE_NETWORK, "sh", "-c", TWO_PROCESSES, sys.executable, WORKER, tmp_path / "model"]
    check_agreement(single, command, tmp_path / "model", 1, 2)
