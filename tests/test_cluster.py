"""Several ranks, under a real mpiexec, against one process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TARGETS, assert_close, command, python, python_blocks, write_photos

from tatamu.backends import cores
from tatamu.cluster import Cluster

MPIEXEC = Path(sys.executable).with_name("mpiexec")
RANKS = Path(__file__).with_name("ranks.py")
several = pytest.mark.parametrize("size", [2, 3])


def mpiexec(size, *arguments, cwd=None, options=()):
    line = [MPIEXEC, *options, "-n", size, sys.executable, *arguments]
    return subprocess.run([*map(str, line)], cwd=cwd, capture_output=True, text=True, timeout=300)


def succeeded(result):
    assert result.returncode == 0, result.stderr + result.stdout
    return result


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """What `ranks.everything` leaves, by the number of ranks. Three are on unlike CPUs."""
    top = tmp_path_factory.mktemp("ranks")
    write_photos(top / "photos", {"red": 9, "blue": 12, "lime": 8}, np.random.default_rng(0))
    (top / "photos/red/empty.jpg").touch()
    for size, devices in (1, []), (2, []), (3, [TARGETS[0], TARGETS[-1], TARGETS[0]]):
        (top / str(size)).mkdir()
        succeeded(mpiexec(size, RANKS, "everything", top / str(size), *devices))
    return {size: top / str(size) for size in (1, 2, 3)}


def kept(folder, name, rank=0):
    return dict(np.load(folder / f"{name}-{rank}.npz"))


def facts(folder, rank=0):
    return json.loads((folder / f"facts-{rank}.json").read_text())


def assert_same_weights(got, want):
    assert got.keys() <= want.keys()
    for name, array in got.items():
        assert_close(array, want[name], 2e-4)


@several
@pytest.mark.parametrize("name", ["uneven", "idle", "photos"])
def test_ranks_give_the_weights_of_one_process(runs, size, name):
    for rank in range(size):
        assert_same_weights(kept(runs[size], name, rank), kept(runs[1], name))


@several
def test_each_photo_is_read_by_one_rank(runs, size):
    opened = [facts(runs[size], rank)["opened"] for rank in range(size)]
    assert sorted(path for own in opened for path in own) == sorted(facts(runs[1])["opened"])
    assert {len(own) for own in opened} == {30 // size}


@several
def test_only_the_first_rank_writes(runs, size):
    assert [path.name for path in runs[size].glob("run-*")] == ["run-0"]
    assert "empty.jpg" in (runs[size] / "run-0/report.html").read_text()


@several
def test_every_rank_gets_all_predictions_in_order(runs, size):
    alone = facts(runs[1])
    for own in (facts(runs[size], rank) for rank in range(size)):
        assert (own["confusion"], own["errors"]) == (alone["confusion"], alone["errors"])
        assert own["predictions"] == [[p, pytest.approx(x, 1e-3)] for p, x in alone["predictions"]]
        assert own["of arrays"] == pytest.approx(alone["of arrays"], 1e-3)
    assert (len(alone["predictions"]), len(alone["errors"])) == (29, 1)


@several
def test_batch_norm_uses_each_ranks_own_images_and_averages_its_statistics(runs, size):
    from ranks import arrays, network

    from tatamu import nn

    start = network(0, nn.BatchNorm2d(35)).state_dict()
    (x, labels), want = map(torch.tensor, arrays(9)), {}
    for rows in np.array_split(range(9), size):
        k = torch.nn
        net = k.Sequential(
            *(k.Conv2d(3, 19, 3), k.Tanh(), k.Conv2d(19, 35, 3), k.BatchNorm2d(35), k.Tanh()),
            *(k.AdaptiveAvgPool2d(1), k.Flatten(), k.Linear(35, 3)),
        )
        net.load_state_dict({name: torch.tensor(array) for name, array in start.items()})
        (loss := k.functional.cross_entropy(net(x[rows] / 255), labels[rows])).backward()
        torch.optim.SGD(net.parameters(), lr=0.1).step()
        for name, value in (net.state_dict() | {"loss": loss.detach()}).items():
            want[name] = want.get(name, 0) + value.numpy() * len(rows) / 9
    for rank in range(size):
        got = kept(runs[size], "batch_norm", rank)
        assert_same_weights(got, want)
        assert got["3.num_batches_tracked"] == 1


@several
def test_ranks_with_different_data_are_refused(runs, size):
    assert "Ranks 0 and 1 were given different images" in facts(runs[size], size - 1)["refusal"]


@several
def test_ranks_on_one_machine_share_its_cores(runs, size):
    assert facts(runs[size])["threads"] == max(1, facts(runs[1])["threads"] // size)


@pytest.mark.parametrize(
    ("others", "threads"), [([range(8)], 4), ([range(8, 16)], 8), ([range(8), range(8, 16)], 4)]
)
def test_cores_are_shared_only_with_ranks_that_may_use_them(others, threads, monkeypatch, tmp_path):
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "own_cores", lambda: set(range(8)))
    monkeypatch.setattr(cores, "has_joined", lambda: True)
    monkeypatch.setattr(Cluster, "neighbours", lambda self: [*map(set, others)])
    assert cores.default_threads() == threads


def test_the_parts_cover_everything_once():
    cluster = Cluster()
    for count, cluster.size, least in np.ndindex(14, 7, 3):
        if cluster.size and least:
            parts = [
                range(count)[cluster.part(count, least)] for cluster.rank in range(cluster.size)
            ]
            assert [row for part in parts for row in part] == [*range(count)]
            sizes = [len(part) for part in parts if part] or [0]
            assert min(count, least) <= min(sizes) >= max(sizes) - 1


@pytest.mark.parametrize(
    ("fate", "cause", "resuming"),
    [
        ("error", "Error on rank 1: no room for this", 3),
        ("kill", "signal 9", 1),
        ("exit", "Rank 1 has ended too early", 2),
    ],
)
def test_one_failure_stops_all_and_any_number_resume(runs, fate, cause, resuming, tmp_path):
    result = mpiexec(2, RANKS, "run", tmp_path, fate)
    assert result.returncode != 0
    assert cause in result.stderr + result.stdout
    assert not list(tmp_path.glob("resumed*"))
    # A rank that is killed takes rank 0 with it, perhaps before that has saved the first epoch.
    assert fate == "kill" or (tmp_path / "run/checkpoint.safetensors").exists()
    succeeded(mpiexec(resuming, RANKS, "run", tmp_path, "none"))
    assert_same_weights(kept(tmp_path, "resumed", resuming - 1), kept(runs[1], "uneven"))


def test_the_commands_say_everything_once(runs, tmp_path):
    def tatamu(*arguments):
        return mpiexec(2, "-m", "tatamu", *arguments, cwd=tmp_path)

    photos, model = runs[1].parent / "photos", runs[1] / "run-0"
    trained = succeeded(tatamu("train", photos, "--model", model, "--epochs", 1))
    assert trained.stdout.count("Saved") == trained.stderr.count("empty.jpg") == 1
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["photos"]

    scored = succeeded(tatamu("evaluate", model, photos, "--json"))
    assert json.loads(scored.stdout)["confusion"] == facts(runs[1])["confusion"]
    predicted = tatamu("predict", model, photos, "--json", "--csv", "all.csv")
    paths = [json.loads(line)["path"] for line in predicted.stdout.splitlines()]
    assert paths == [path for path, _ in facts(runs[1])["predictions"]]
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 1 + len(paths)
    assert (predicted.returncode, predicted.stderr.count("empty.jpg")) == (1, 1)

    refused = tatamu("train", photos, "--out", model)
    assert refused.returncode == 1
    assert len(refused.stderr.splitlines()) == 1
    assert "holds another run" in refused.stderr


def test_the_manuals_script_runs(tmp_path):
    (tmp_path / "script.py").write_text("\n".join(python_blocks("docs/clusters.md")))
    assert float(succeeded(mpiexec(2, "script.py", cwd=tmp_path)).stdout) > 0.8


def test_without_mpi_nothing_is_trained(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('No module named mpi4py')")
    result = mpiexec(2, "-m", "tatamu", "train", cwd=tmp_path)
    assert result.returncode != 0
    assert "pip install '.[mpi]'" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "runs").exists()


def test_another_mpis_launcher_is_noticed(tmp_path):
    launched = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 4}
    assert "4 processes were started" in command("train", cwd=tmp_path, **launched).stderr
    alone = python("-c", "import tatamu; print(tatamu.rank())", TATAMU_MPI=0, **launched)
    assert alone.stdout == "0\n"
