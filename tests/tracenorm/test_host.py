"""The host's side: memory, compiled programs, threads and processes."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jaxtn import TraceNormModel
from jaxtn.linalg import devices, tiles
from jaxtn.linalg.memory import convert_allocation_errors, find_cgroup_headroom
from jaxtn.linalg.threads import limit_blas_threads
from jaxtn.tracenorm import embedding, programs, sizing
from jaxtn.tracenorm.solver import phases
from tests.oracles import planted

COUNTS = planted(0)


@pytest.mark.parametrize(
    ("line", "directory", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/my job/step 1", "my job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/outside",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_cgroup_limit_is_found_on_any_parent(tmp_path, line, directory, names):
    (tmp_path / "proc/self").mkdir(parents=True)
    (group := tmp_path / "sys/fs/cgroup" / directory).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/\n{line}\n")
    (group / names[0]).write_text("1000\n")
    (group / names[1]).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 5\n{names[2]} 50\n")
    assert list(find_cgroup_headroom(tmp_path)) == [350]
    (group / names[0]).write_text("max\n")
    assert not list(find_cgroup_headroom(tmp_path))


def test_a_table_too_large_to_certify_is_uncertified_or_rejected(monkeypatch):
    monkeypatch.setattr(sizing, "_TABLE_COPIES", 2**50)
    model = TraceNormModel(0.9, 50).fit(COUNTS)
    assert (model.status_, model.gap_, model.converged_) == ("uncertified", None, True)
    with pytest.raises(MemoryError, match="max_rank"):
        TraceNormModel(0.9, None).fit(COUNTS)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_under_a_memory_limit_a_large_table_is_rejected_before_the_search():
    program = """
        import resource, jax.numpy, psutil, jaxtn, scipy.sparse
        from jaxtn.estimators import tracenorm
        jax.numpy.zeros(1)
        tracenorm.search_strength, limit = None, psutil.Process().memory_info().vms + 2**31
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        counts = scipy.sparse.random_array((20_000, 15_000), density=1e-3, rng=0).ceil()
        jaxtn.TraceNormModel(max_rank=None).fit(counts)
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("MemoryError: this fit needs about")


def test_a_failed_allocation_is_a_memory_error_of_one_line():
    with pytest.raises(MemoryError, match=r"^out of memory .*: hint$"), convert_allocation_errors("hint"):
        jnp.zeros((2**24, 2**24)).block_until_ready()


def test_only_the_latest_programs_are_kept(monkeypatch):
    model = TraceNormModel(0.9).fit(COUNTS)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.setattr(programs, "MAX_CACHED_PROGRAMS", 1)
    for tol in (1e-3, 1e-2):
        monkeypatch.setattr(embedding, "_MIN_BFLOAT16_FACTORS", 1)
        model.fold_in_["tol"] = tol
        np.testing.assert_allclose(model.transform(COUNTS), model.embedding_, atol=0.05)
        assert len(programs._programs) == 1


@pytest.mark.slow
def test_bfloat16_and_sampled_zeros_change_little(monkeypatch):
    all_counts = planted(0, 1500, 1200, rank=4, length=30, scale=0.5)
    counts, test_counts = all_counts[:1280], all_counts[1280:]
    monkeypatch.setattr(devices, "_has_bfloat16_instructions", lambda device: False)
    plain = TraceNormModel(1.0, 4, tol=5e-3).fit(counts)
    monkeypatch.setattr(devices, "_has_bfloat16_instructions", lambda device: True)
    monkeypatch.setattr(phases, "_MIN_BFLOAT16_WORK", 1)
    rounded = TraceNormModel(1.0, 4, tol=5e-3).fit(counts)
    assert 0 < abs(rounded.objective_ - plain.objective_) < 1e-3  # Equal values would mean no rounding.
    monkeypatch.setattr(sizing, "should_sample_zeros", lambda *_: True)
    sampled = TraceNormModel(1.0, 4, tol=5e-3).fit(counts)
    assert sampled.converged_ and sampled.score(test_counts) == pytest.approx(
        plain.score(test_counts), abs=0.02
    )
    embedded = sampled.fit_transform(counts)
    assert np.linalg.norm(embedded - sampled.transform(counts)) < 0.02 * np.linalg.norm(embedded)


def test_overlapping_fits_leave_blas_as_it_was():
    entered, exited = threading.Event(), threading.Event()

    def limit_in_thread():
        with limit_blas_threads(single=True):
            entered.set(), exited.wait()

    with threadpool_limits(2, "blas"):
        before, thread = threadpool_info(), threading.Thread(target=limit_in_thread)
        with limit_blas_threads(single=True):
            thread.start(), entered.wait()
        exited.set(), thread.join()
        assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_to_spawn():
    model = TraceNormModel(0.9).fit(COUNTS)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(model.transform, [COUNTS]).get(60)


@pytest.mark.slow
def test_bfloat16_is_used_only_where_it_is_fast_and_changes_no_result(monkeypatch):
    counts, models, flags = planted(0, 1400, 1200, rank=6, length=100, scale=0.4), [], set()
    multiply = tiles.multiply_dense
    monkeypatch.setattr(
        tiles, "multiply_dense", lambda *arguments: flags.add(arguments[2]) or multiply(*arguments)
    )
    monkeypatch.setattr(embedding, "_MIN_BFLOAT16_FACTORS", 0)
    for is_fast in (False, True):
        monkeypatch.setattr(devices, "_has_bfloat16_instructions", lambda device, is_fast=is_fast: is_fast)
        models.append(TraceNormModel(1.1, 128).fit(counts))
        assert (True in flags) == is_fast and models[-1].gap_ <= 1e-2
    assert abs(models[0].objective_ - models[1].objective_) <= max(model.gap_ for model in models)
    assert (
        np.abs(np.subtract(*(model.predict_proba(counts[:50]) for model in models))).sum(axis=1).max() < 0.04
    )
