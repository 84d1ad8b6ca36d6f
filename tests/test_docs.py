"""The manual's code runs, and its figures are the code's."""

import re
from pathlib import Path

from helpers import python_blocks

import tatamu
from tatamu.models import ARCHITECTURES

ROOT = Path(__file__).parents[1]


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = python_blocks("docs/python.md")
    exec("\n".join(blocks), names := {})
    assert names["by_name"].keys() == names["exact"].keys() >= {"gain"}


def test_the_networks_page_has_every_parameter_count():
    page = (ROOT / "docs/networks.md").read_text()
    for name in ARCHITECTURES:
        assert name.endswith("_bn") or f"{tatamu.create_model(name).parameter_count():,}" in page, (
            name
        )


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.M)
    assert command.replace(" && ", "\n") in (ROOT / ".ci/run").read_text()
