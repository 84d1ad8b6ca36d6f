"""The manual's code runs, and its figures are the code's."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import safetensors
from helpers import assert_close, python, python_blocks
from test_ops import make_case

import tatamu
from tatamu.backends.cpu.kernels.rules import RULES
from tatamu.models import ARCHITECTURES
from tatamu.ops import OPS

ROOT = Path(__file__).parents[1]


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = python_blocks("docs/python.md")
    exec("\n".join(blocks), names := {})
    assert names["by_name"].keys() == names["exact"].keys() >= {"gain"}


def test_the_pytorch_page_runs():
    exec("\n".join(python_blocks("docs/pytorch.md")), names := {})
    assert (names["theirs"][0].weight.detach().numpy() == names["net"][0].weight.data).all()


def test_the_operators_that_the_guide_adds_work(monkeypatch, rng):
    monkeypatch.setattr("tatamu.ops.record.OPS", added := {})
    exec("\n".join(python_blocks("CONTRIBUTING.md")), names := {})
    monkeypatch.undo()
    monkeypatch.setitem(RULES, "upsample", names["upsample_rule"])
    for name, op in added.items():
        monkeypatch.setitem(OPS, name, op)
        case = make_case(op, op.samples[0], rng)
        for got, want in zip(case.run("cpu"), case.run("reference"), strict=True):
            assert_close(got, want)
    assert names["upsample_nearest"]([[[[1, 2]]]], 2).tolist() == [[[[1, 1, 2, 2]] * 2]]


def test_the_networks_page_has_every_parameter_count():
    page = (ROOT / "docs/networks.md").read_text()
    for name in ARCHITECTURES:
        assert name.endswith("_bn") or f"{tatamu.create_model(name).parameter_count():,}" in page, (
            name
        )


def test_the_onnx_pages_import_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tatamu.save_onnx(
        tatamu.create_model("mlp", 3, input_shape=(3, 16, 16)), "model.onnx", (3, 16, 16)
    )
    exec(python_blocks("docs/onnx.md")[-1], names := {})
    assert tatamu.load("model.safetensors").preprocessing == names["steps"]


def test_the_file_format_page_shows_what_a_file_holds(tmp_path):
    net, steps = tatamu.create_model("lenet5_1998"), tatamu.Preprocessing((1, 28, 28))
    tatamu.Classifier(net, "0123456789", steps).save(tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "numpy") as file:
        description = json.loads(file.metadata()["tatamu"])
    page = (ROOT / "docs/file-format.md").read_text().partition("## Checkpoints")[0]
    assert re.findall(r"^\| `(\w+)`", page, re.M) == [*description]
    nodes = {node["op"]: node for node in description["graph"]["nodes"]}
    for shown in map(json.loads, re.search(r"```json\n(.*?)```", page, re.S)[1].splitlines()):
        node = nodes[shown["op"]]
        assert shown.keys() == node.keys()
        assert all(shown.get(key) == node.get(key) for key in ("shape", "attrs", "path"))


def test_the_extras_that_pages_install_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert {"cuda", "mpi"} <= {*re.findall(r"pip install .\.\[(\w+)\]", text)} <= extras.keys()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.M)
    assert command.replace(" && ", "\n") in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", ["tutorial", "explorer", "precision"])
def test_the_other_pages_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_blocks(f"docs/{page}.md")), names := {})
    assert isinstance(names["classifier"], tatamu.Classifier)


@pytest.mark.parametrize(
    "script",
    sorted({*ROOT.glob("examples/*.py")} - {ROOT / "examples/lab.py"}),
    ids=lambda path: path.stem,
)
def test_each_experiment_draws_the_tutorials_figure(script, tmp_path):
    small = "--data", "digits", "--images", 200, "--seeds", 1, "--effort", 0
    result = python(script, *small, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / f"{script.stem}.png").is_file()
    assert f"(figures/{script.stem}.png)" in (ROOT / "docs/tutorial.md").read_text()


def test_every_link_leads_somewhere():
    for page in *ROOT.glob("*.md"), *ROOT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in (re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)
