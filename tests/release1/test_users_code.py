"""Scripts, backends, cocotb tests and a copy of rtl/, all from release 1.

They run unedited, but for a price and a placement that docs/upgrading.md says have changed.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import systolab
from systolab.reports.area import model
from systolab.testbench.tools import find_tool

pytestmark = pytest.mark.usefixtures("made")
CONV = "conv2d:in=6x6x3,out=5,kernel=3x3,pad=same"


def test_the_readmes_script():
    assert "systolab" in runpy.run_path("scripts/readme.py")  # it holds an assertion of its own


@pytest.mark.slow
def test_the_manuals_script(monkeypatch):
    """It has a budget of area, from before RAMs were priced by their ports; it gets that price."""
    prices = json.loads(model.DEFAULT_MODEL.read_text()) | {"sram_um2_per_bit": 0.528}
    Path("prices.json").write_text(json.dumps(prices))
    monkeypatch.setattr(model, "DEFAULT_MODEL", Path("prices.json").resolve())
    assert "systolab" in runpy.run_path("scripts/api.py")  # it holds assertions of its own


def test_the_manuals_backend():
    """Its script expects the softmax on the host, and that alone is changed."""
    script = Path("scripts/backends.py")
    before, after = script.read_text().split('"dots", "host"]')
    script.write_text(f'{before}"dots", "accelerator"]{after}')
    assert runpy.run_path(str(script))["result"].status == "pass"


def test_the_scaffolded_backend_passes_its_own_tests():
    command = [sys.executable, "-m", "pytest", "-q", "tests"]
    ended = subprocess.run(command, cwd="my_hw", capture_output=True, text=True)
    assert ended.returncode == 0 and "5 passed" in ended.stdout, ended.stdout


def test_a_program_of_the_scaffolded_backend():
    result = systolab.run("my_hw.slab", on="model", backends=[Path("my_hw")])
    assert (result.status, result.layers[0].placement) == ("pass", "my_hw")


def test_the_backend_with_its_own_verilog():
    result = systolab.run("gemm:m=3,n=7,k=9", backends=[Path("examples/backends/dot_engine")])
    assert (result.status, result.layers[0].placement) == ("pass", "dot_engine")
    assert result.cycles.rtl == result.cycles.model


def test_the_extension_of_the_systolic_backend():
    backends, target = [Path("examples/backends/row_tiles")], systolab.Target(4, 4)
    plain, extended = (systolab.run(CONV, target, on="model", backends=it) for it in ([], backends))
    assert (extended.status, extended.layers[0].placement) == ("pass", "accelerator")
    assert extended.cycles.model != plain.cycles.model


@pytest.mark.parametrize("rtl", ["", pytest.param("--rtl rtl", marks=pytest.mark.slow)])
def test_its_cocotb_tests(cli, rtl):
    cli(
        f"regress --dim 4 --tests examples/directed --filter outer|maximum --jobs 1 {rtl} --out out"
    )
    report = Path("out/results.xml").read_text()
    assert "outer_product" in report and "a_pool_takes_the_maximum" in report


@pytest.mark.parametrize("rtl", ["rtl", pytest.param("export/rtl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("engine", ["icarus", pytest.param("verilator", marks=pytest.mark.slow)])
def test_its_rtl_runs_what_is_compiled_today(rtl, engine):
    network = runpy.run_path("network.py")
    result = systolab.run(network["graph"], network["target"], rtl=rtl, on=engine)
    assert (result.status, result.macs.accelerator) == ("pass", result.macs.total)
    assert result.final_cycles == result.cycles.rtl != result.cycles.model
    assert sum(result.causes.values()) == result.cycles.rtl
    assert any("the RTL's own cycles are the result" in note for note in result.notes)
    assert result.target.isa_revision == result.provenance["hardware_revision"] == 1


def test_its_rtl_takes_the_cycles_that_it_took_for_its_program(cli):
    ended = cli("run program.slab --input input.npy --rtl rtl")
    assert ended.result["cycles"]["rtl"] == systolab.load_result("result").cycles.rtl
    said = " ".join((ended.out + ended.err).split())
    assert "cycles were not compared" in said and "rtl has revision 1" in said


def test_a_wrong_value_of_its_rtl_still_fails():
    cell = Path("rtl/systolab_cell.v")
    cell.write_text(cell.read_text().replace("sum_i + act_i * weight_q;", "sum_i;"))
    assert systolab.run(CONV, systolab.Target(4, 4), rtl="rtl").status == "fail"


SOME = "units.(registers|decode)$|streams.mixed|faults.illegal"


@pytest.mark.parametrize("tests", [SOME, pytest.param(".", marks=pytest.mark.slow)])
def test_its_rtl_passes_the_regression(cli, tests):
    cli(f"regress --target target.toml --rtl rtl --filter {tests} --seed 1 --jobs 1 --out out")


def test_an_export_with_its_rtl_checks_itself(cli):
    cli("export program.slab --rtl rtl --out again")
    tools = str(find_tool("iverilog").parent)
    environment = os.environ | {"PATH": os.pathsep.join([tools, os.environ["PATH"]])}
    assert "PASS" in subprocess.check_output(["make"], cwd="again", text=True, env=environment)
