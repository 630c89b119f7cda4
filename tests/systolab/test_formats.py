"""Files that the first release wrote still open, and newer ones are refused clearly.

The samples are never made again: a new format adds its own.
"""

import json
import shutil
from pathlib import Path

import pytest

import systolab

SAMPLES = Path(__file__).with_name("samples")
GEMM = "gemm:m=7,n=17,k=13"


def test_a_stored_target_opens():
    target = systolab.resolve_target(SAMPLES / "target-1.toml").target
    assert target == systolab.Target(rows=4, cols=8, bus_bytes=8, extensions=("int4",))


@pytest.mark.parametrize("name", ["program-1.slab", "program-1.asm"])
def test_a_stored_program_runs(name):
    result = systolab.run(SAMPLES / name, on="model")
    assert (result.status, result.compared.values, result.target.rows) == ("pass", 7 * 17, 4)


def test_a_stored_schedule_is_followed():
    schedule = SAMPLES / "program-1.schedule.json"
    compiled = systolab.compile(GEMM, systolab.Target(rows=4, cols=4), schedule=schedule)
    assert (
        json.loads(json.dumps(compiled.program.schedule))
        == json.loads(schedule.read_text())["layers"]
    )


def test_a_stored_result_opens(tmp_path):
    result = systolab.load_result(SAMPLES / "result-1")
    assert (result.status, result.macs.total, result.outputs[0].shape) == ("pass", 1547, (7, 17))
    assert GEMM in systolab.report(SAMPLES / "result-1", out=tmp_path).read_text()


@pytest.mark.parametrize(
    ("name", "old", "new", "command"),
    [
        ("target-1.toml", "format = 1", "format = 99", "target --target"),
        ("program-1.asm", ".format 1", ".format 99", "estimate"),
        ("program-1.schedule.json", '"format": 1', '"format": 99', f"estimate {GEMM} --schedule"),
        ("result-1/result.json", '"format": 1', '"format": 99', "report"),
    ],
)
def test_a_newer_format_is_refused(cli, name, old, new, command):
    file = shutil.copytree(SAMPLES, Path("samples")) / name
    file.write_text(file.read_text().replace(old, new))
    error = cli(command, file, status=2).err
    assert "format" in error and "99" in error
