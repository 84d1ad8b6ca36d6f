"""The CPU back end's machinery: targets, threads and the kernel cache."""

import ctypes
import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import python

import tatamu
from tatamu.backends import cache, cores
from tatamu.backends.cpu.dsl import Pointer
from tatamu.backends.cpu.jit import Function, Library
from tatamu.backends.cpu.scheduler import QUEUE, QUEUE_SPACING, Board, Task
from tatamu.backends.cpu.targets import usable_targets
from tatamu.backends.cpu.threads import Team

NETWORK = """
import numpy as np, tatamu
from tatamu import nn
net = nn.Sequential(nn.Conv2d(3, 20, 3, seed=0), nn.ReLU(), nn.MaxPool2d(2))
x = np.random.default_rng(0).standard_normal((4, 3, 64, 64))
want = tatamu.compile(net, device="reference")(x)
def check(**options):
    np.testing.assert_allclose(tatamu.compile(net, **options)(x), want, atol=1e-4)
"""


def script(text="check()", **environment):
    result = python("-c", NETWORK + textwrap.dedent(text), **environment)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("target", usable_targets(), ids=lambda target: target.name)
def test_the_kernel_languages_own_example(target):
    def double(k, x):
        for i in k.range(0, 1024, k.lanes):
            (x + i).store((x + i).load() * 2)

    library, x = (
        Library([Function("double", [Pointer], double)], target),
        np.arange(1030, dtype="f"),
    )
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[0])(x.ctypes.data)
    assert x.tolist() == [*range(0, 2048, 2), *range(1024, 1030)]


def test_x86_machines_test_the_narrower_targets_too():
    names = [target.name for target in usable_targets()]
    assert names in (["avx512", "avx2", "sse2"], ["avx2", "sse2"], ["sse2"], ["neon"])


@pytest.mark.parametrize(
    ("files", "visible", "want"),
    [
        ({"cpu.max": "300000 100000"}, 32, 3),
        ({"cpu.max": "50000 100000"}, 32, 1),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 32, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 32, 32),
        ({"cpu.max": "max 100000"}, 4, 4),
        ({}, 32, 32),
    ],
)
def test_the_default_thread_count_respects_a_containers_quota(
    files, visible, want, tmp_path, monkeypatch
):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(visible), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: visible)
    assert cores.default_threads() == want


@pytest.mark.parametrize(("threads", "parts"), [(3, 2), (4, 4), (8, 3), (64, 2), (64, 130)])
def test_opening_a_task_writes_no_queue_that_gets_no_part(threads, parts):
    """Nothing waits for such a write, so it could land on the next task and hang the job."""
    done, empty = [], 999 + 999 * QUEUE
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(lambda *a: done.append(a[-2:]))
    row = [ctypes.cast(kernel, ctypes.c_void_p).value, 0, 0, 1, parts, parts]
    job = np.array([row, [0] * len(Task)], np.int64)
    board = np.zeros(Board.QUEUES + threads * QUEUE_SPACING, np.int64)
    board[Board.THREADS], queues = threads, board[Board.QUEUES :: QUEUE_SPACING]
    queues[:] = empty
    Team(1)._serve(board.ctypes.data, 0, job.ctypes.data)  # alone, so it takes every queue's parts
    assert sorted(done) == [(part, part + 1) for part in range(parts)]
    assert (queues != empty).sum() == min(threads, parts)


def test_idle_threads_sleep():
    script("""
        import time
        check(threads=2)
        time.sleep(0.3)  # NumPy's own threads spin for a while
        before = time.process_time()
        time.sleep(1)
        assert time.process_time() - before < 0.025
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_forked_children_get_threads_of_their_own():
    script("""
        import multiprocessing
        run = tatamu.compile(net, threads=2)
        def in_child(_):
            return run(x)
        first = run(x)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map_async(in_child, range(2)).get(timeout=60)
        assert all((result == first).all() for result in [*results, run(x)])
    """)


@pytest.mark.parametrize("threads", [1, 3])
def test_every_thread_flushes_subnormals_and_the_caller_keeps_its_mode(threads):
    """Subnormal numbers would make many CPUs a hundred times slower."""
    layer, x = tatamu.nn.Conv2d(64, 64, 3, padding=1, bias=False), np.ones((4, 64, 56, 56))
    for weight, pixel in (1e-40, 1e20), (1e20, 1e-40):
        layer.weight.data = np.full(layer.weight.shape, weight)
        assert not tatamu.compile(layer, threads=threads)(x * pixel).any()
    assert np.float32(1e-40) * np.float32(2) > 0


def test_a_damaged_cache_entry_is_replaced_and_never_run(tmp_path):
    script(TATAMU_CACHE=tmp_path)
    entries = {path: path.read_bytes() for path in (tmp_path / "kernels").iterdir()}
    assert len(entries) >= 2
    for damage in (
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:200] + b"\xcc" + b[201:],
    ):
        for path, content in entries.items():
            path.write_bytes(damage(content))
        script(TATAMU_CACHE=tmp_path)
        assert {path: path.read_bytes() for path in entries} == entries


def test_a_cache_that_cannot_be_written_costs_one_notice(tmp_path):
    (tmp_path / "file").touch()
    assert script(TATAMU_CACHE=tmp_path / "file" / "cache").stderr.count("TATAMU_CACHE") == 1


def test_an_entry_that_another_process_holds_open_costs_no_notice(tmp_path, monkeypatch):
    def refuse(*arguments):  # as Windows does
        raise PermissionError

    monkeypatch.setenv("TATAMU_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_say_once", (notices := []).append)
    cache.store("held", b"code")
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    assert cache.store("held", b"code") == b"code"
    assert not notices
    cache.store("new", b"code")
    assert notices == [cache.NOT_SAVED]


def test_a_full_cache_loses_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TATAMU_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_ENTRIES", 6)
    (folder := tmp_path / "kernels").mkdir()
    for age in range(7):
        (folder / str(age)).touch()
        os.utime(folder / str(age), (1e9 - age, 1e9 - age))
    cache.store("new", b"code")
    assert {entry.name for entry in folder.iterdir()} == {"0", "1", "2", "new"}


def test_a_fault_in_writing_a_kernel_reaches_the_caller():
    usual = sys.getswitchinterval()
    with pytest.raises(ZeroDivisionError):
        Library([Function("faulty", (), lambda k: 1 / 0)], usable_targets()[0])
    assert sys.getswitchinterval() == pytest.approx(usual, abs=2e-6)


def test_processes_fill_one_cache_together_and_the_next_compiles_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: script(TATAMU_CACHE=tmp_path), range(4)))
    forbid = "from tatamu.backends.cpu import jit; jit.source_of = None; check(threads=3)"
    script(forbid, TATAMU_CACHE=tmp_path)


def test_other_targets_and_versions_have_entries_of_their_own(tmp_path):
    counts = []
    for text in [
        "check()",
        f"check(device='cpu:{usable_targets()[-1].name}')",
        "import llvmlite; llvmlite.__version__ = '9.9'; check()",
    ]:
        script(text, TATAMU_CACHE=tmp_path)
        counts.append(len(list((tmp_path / "kernels").iterdir())))
    assert counts[0] + (len(usable_targets()) > 1) <= counts[1] < counts[2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_over_many_image_sizes():
    script("""
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
        net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU())
        sizes = {tuple(size) for size in np.random.default_rng(0).integers(32, 129, (330, 2))}
        for number, size in enumerate(sorted(sizes, key=np.prod, reverse=True)[:300]):
            net(np.zeros((1, 3, *size), np.float32))
            if number == 99:
                before = megabytes()
        assert number == 299 and megabytes() - before < 50, megabytes() - before
    """)
