"""What the Makefile's variables become on the command line."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from systolab.cli.parser import make_parser

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ([], (["zoo:digits"], "4,8,16,32", "icarus")),
        (
            ["MODEL=my net.onnx", "DIM=4,8x2", "SIM=verilator"],
            (["my net.onnx"], "4,8x2", "verilator"),
        ),
    ],
)
def test_plots_sweeps_every_size(variables, expected):
    command = ["make", "--dry-run", "plots", *variables]
    lines = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    (sweep,) = (line for line in lines.replace("\\\n", "").splitlines() if " sweep " in line)
    options = make_parser().parse_args(shlex.split(sweep)[1:])
    assert (options.models, options.dim, options.on) == expected
