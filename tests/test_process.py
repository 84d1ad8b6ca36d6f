"""What a process finds around it: its cores, its home folder and other versions' kernels."""

import pwd
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import tatamu
from tatamu.backends import Engine, cores
from tatamu.backends.cpu import jit
from tatamu.backends.cpu.scheduler import SERVE
from tatamu.backends.cpu.targets import TARGETS


def test_a_given_thread_count_wins_and_unreadable_quotas_are_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    unlimited = Engine().cores
    (tmp_path / "cpu.max").write_text("50000 100000")
    assert (Engine().cores, Engine(threads=5).cores) == (1, 5)
    (tmp_path / "cpu.max").unlink()
    (tmp_path / "cpu.max").mkdir()
    assert Engine().cores == unlimited


def test_idle_threads_do_not_hold_up_the_exit():
    code = "import tatamu; tatamu.compile(tatamu.nn.ReLU(), threads=2)([[1] * 10**5]); print()"
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert process.wait(timeout=5) == 0
        finally:
            process.kill()


def test_a_user_without_a_home_gets_right_results_and_no_stray_folder(tmp_path, monkeypatch):
    def unknown(user):
        raise KeyError(user)

    for name in "HOME", "XDG_CACHE_HOME", "TATAMU_CACHE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    monkeypatch.chdir(tmp_path)
    assert tatamu.nn.ReLU()(np.float32([[-1, 2]])).tolist() == [[0, 2]]
    assert list(tmp_path.iterdir()) == []


def test_a_kernels_name_covers_the_cpus_features_and_tatamus_own_source(tmp_path, monkeypatch):
    fewer = replace(TARGETS[0], features=TARGETS[0].features[:-1])
    names = {jit._name(SERVE, target) for target in (*TARGETS, fewer)}
    assert len(names) == len(TARGETS) + 1

    for part in "backends", "graph", "ops":
        shutil.copytree(Path(tatamu.__file__).with_name(part), tmp_path / part)
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "backends/cpu/jit.py"))
    monkeypatch.setattr(jit, "_generator_digest", jit._generator_digest.__wrapped__)
    assert jit._name(SERVE, fewer) in names
    with (tmp_path / "backends/cpu/kernels/tile.py").open("a") as file:
        file.write("# another version\n")
    assert jit._name(SERVE, fewer) not in names
