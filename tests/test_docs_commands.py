"""The manual's examples that need Hugging Face, a GPU or a cluster, run on stand-ins."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import small_network, write_photos
from test_cluster import MPIEXEC, mpiexec, succeeded
from test_cuda import simulated  # noqa: F401

import tatamu
from tatamu.cli import app

DOCS = Path(__file__).parents[1] / "docs"
UNCOMPILED = ["--device", "reference"]  # which is quicker for a few small images


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.S)


def commands(page):
    """The words of each line in the page's first block, apart from installing."""
    lines = shell_blocks(page)[0].splitlines()
    return [shlex.split(line) for line in lines if not line.startswith("pip ")]


def run(words):
    assert words[0] == "tatamu"
    with pytest.raises(SystemExit) as end:
        app(words[1:])
    assert end.value.code == 0


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hub(random_weights, tmp_path, monkeypatch):
    """Hugging Face's cache, as it is once the pages' repositories have been downloaded."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for tag in "a1_in1k", "tv_in1k":
        repository = tmp_path / "hub" / f"models--timm--resnet18.{tag}"
        (snapshot := repository / "snapshots/0").mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0")
        (snapshot / "model.safetensors").hardlink_to(random_weights)
        (snapshot / "config.json").write_text(
            """{"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 32, 32],
            "mean": [0.5], "std": [0.25], "crop_pct": 0.9, "interpolation": "bicubic"}}"""
        )


@pytest.fixture
def small_run(tmp_path, rng):
    """Writes photos/, and gives the options that make a run short."""
    write_photos(tmp_path / "photos", {"red": 6, "blue": 6}, rng)
    steps = tatamu.Preprocessing((3, 12, 12))
    tatamu.Classifier(small_network(), ["blue", "red"], steps).save("small.safetensors")
    return ["--model", "small.safetensors", "--epochs", "1", *UNCOMPILED]


def test_the_onnx_pages_exports(hub, digit_run):
    shutil.copytree(digit_run[0], "runs/digits")
    for words in commands("onnx.md"):
        run(words)
    assert [len(tatamu.load(f"{name}.onnx").classes) for name in ("digits", "resnet18")] == [
        10,
        1000,
    ]


def test_the_networks_pages_pretrained_weights(hub, rng, capsys):
    text = (DOCS / "networks.md").read_text().partition("## Pretrained weights")[2]
    line, *calls = re.findall(r"`(tatamu[ .][^`]*)`", text)
    classifier, network = (eval(call) for call in calls)
    assert (classifier.preprocessing.crop, network.fc.out_features) == (0.9, 5)

    shutil.copy(write_photos(Path(), {"red": 1}, rng) / "red/0.jpg", "photo.jpg")
    other = re.search(r"such as `(timm/.*?)`", text)[1]
    run([*line.split(), "--weights", other, *UNCOMPILED])
    assert "photo.jpg" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux only")
@pytest.mark.usefixtures("simulated")
def test_the_gpu_pages_command(rng, monkeypatch, request):
    (folder := Path("downloaded")).mkdir()
    monkeypatch.setattr("tatamu.data.sources.fetch", lambda name, reporter: folder)
    records = np.column_stack([np.arange(8) % 2, rng.integers(0, 256, (8, 3072))])
    records.astype("u1").tofile(folder / "data_batch_1.bin")
    (folder / "batches.meta.txt").write_text("a\nb\n")
    nn = tatamu.nn
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2, seed=0))
    tatamu.Classifier(network, "ab", tatamu.Preprocessing((3, 32, 32))).save("small.safetensors")
    (words,) = commands("gpu.md")
    run([*words, "--model", "small.safetensors", "--epochs", "1"])
    assert request.getfixturevalue("simulated").graph_launches
    assert tatamu.load("runs/cifar10").classes == ("a", "b")


def test_the_cluster_pages_commands(small_run, rng):
    write_photos(Path("new"), {"red": 3}, rng)
    for words, options in zip(commands("clusters.md"), [small_run, UNCOMPILED], strict=True):
        assert words[:2] == ["mpiexec", "-n"]
        succeeded(mpiexec(words[2], "-m", *words[3:], *options))
    assert len(Path("answers.csv").read_text().splitlines()) == 1 + 3


def test_the_cluster_pages_slurm_script(small_run):
    launch = shlex.join([str(MPIEXEC), "-n", "2", sys.executable, "-m"])
    skip_options = "while [[ $1 == --* ]]; do shift; done"
    srun = f'srun() {{ {skip_options}; {launch} "$@" {shlex.join(small_run)}; }}'
    script = f"{srun}\n{shell_blocks('clusters.md')[-1]}"
    succeeded(subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=300))
    assert tatamu.load("runs/big").classes == ("blue", "red")
