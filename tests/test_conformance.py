"""TensorFlow's recorded answers, errors included, through the command and through the plugin."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SEED = os.environ.get("TEST_SEED", "1")
COUNTS = {"ops": 4, "graphs": 40}  # four cases of an op reach its first four dtypes
# A product that compiled nothing would get every answer right, so most cases must launch.
MIN_LAUNCHED = {"ops": 0.8, "graphs": 0.9, "reports": 0.8}


def generate(kind, folder, seed, count):
    subprocess.run(
        [sys.executable, ROOT / "cases/generate.py", kind, folder]
        + ["--seed", seed, "--count", str(count)],
        env=os.environ | {"TENSORLIFT_DISABLE": "1"},
        check=True,
    )


@pytest.fixture(scope="session", params=MIN_LAUNCHED)
def cases(request, tmp_path_factory):
    kind = request.param
    if kind == "reports":
        return ROOT / "cases/reports"
    folder = tmp_path_factory.mktemp("cases") / kind
    generate(kind, folder, SEED, COUNTS[kind])
    return folder


@pytest.mark.parametrize("route", ["jit", "interpreter", "plugin"])
def test_cases_give_tensorflows_answers(execute, binary, cases, route):
    options = ["--plugin"] if route == "plugin" else ["--bin", binary, "--backend", route]
    if route != "interpreter":
        options += ["--min-launched", MIN_LAUNCHED[cases.name]]
    done = execute(sys.executable, ROOT / "cases/check.py", cases, *options)
    assert done.stdout.endswith(" passed, 0 failed\n")


def test_grappler_may_fold_a_launch_of_constants(execute, tmp_path):
    # In this graph a cluster's only input becomes a constant after the cluster is made.
    generate("graphs", tmp_path / "graphs", "71", 171)
    done = execute(
        sys.executable, ROOT / "cases/check.py", tmp_path / "graphs/graph_170", "--plugin"
    )
    assert done.stdout.endswith("1 passed, 0 failed\n")
