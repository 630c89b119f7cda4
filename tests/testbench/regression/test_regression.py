"""`systolab regress` and `mutate`: they pass on good RTL, and never pass falsely."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from systolab.cli import main
from systolab.rtl.sources import read_rtl, source_files
from systolab.testbench.regression.equivalence import EquivalenceProver
from systolab.testbench.regression.job_runner import JobRunner
from systolab.testbench.regression.mutants import draw
from systolab.testbench.regression.mutation import BENCHED_IN, equivalents
from systolab.testbench.regression.results import target_options
from systolab.testbench.regression.run import Regression, regress
from systolab.testbench.suites.catalogue import TARGETS, built_in_jobs
from systolab.testbench.suites.units import UNITS
from systolab.testbench.tools import locate

ROOT = Path(__file__).resolve().parents[3]
BROKEN_CELL = ("cell", "weight_q <= shadow_o;", "weight_q <= 9'd0;")
QUICK = [
    *(f"units.{name}" for name in UNITS),
    "streams",
    "networks",
    "faults.(bus_error|start_while_busy|reset_in_mid_run|empty_program)",
    "axi.(stalls|reset_under_stalls)",
]


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs a command into one folder; gives its status and all that it printed."""
    for name in ("COCOTB_TEST_FILTER", "COCOTB_RANDOM_SEED", "WAVES"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        status = main([*map(str, words), "--out", str(tmp_path / "out"), "--jobs", "1"])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def own_tests(tmp_path):
    def write(text):
        (folder := tmp_path / "my tests").mkdir(exist_ok=True)
        (folder / "test_mine.py").write_text(f"import cocotb\n{text}\n")
        return "--tests", folder, "--filter", "mine", "--dim", "2"

    return write


def cases_in(tmp_path):
    cases = ElementTree.parse(tmp_path / "out" / "results.xml").iter("testcase")
    return {case.get("name"): [child.tag for child in case] for case in cases}


@pytest.mark.parametrize("name", QUICK)
def test_a_slice_of_the_suites_passes(name, tmp_path):
    outcome = regress(Regression(tmp_path, TARGETS[0], filter=rf"^{name}\b", seed=1, processes=1))
    assert outcome.passed, [test.message for test in outcome.tests]


@pytest.mark.slow
def test_all_suites_pass_and_cover_the_rtl(tmp_path, verilator):
    outcome = regress(Regression(tmp_path, seed=1, effort=3, simulator="verilator"))
    assert outcome.passed, [test.message for test in outcome.tests]
    assert outcome.lines.share >= 0.95, outcome.lines.holes
    assert outcome.functional.share >= 0.95, outcome.functional.holes


def test_every_module_has_a_bench():
    modules = {path.stem.removeprefix("systolab_") for path in source_files()}
    assert modules == {*UNITS, *BENCHED_IN, "top"}


def test_a_failure_replays_from_its_one_line(command, edited_rtl, tmp_path, monkeypatch):
    monkeypatch.setenv("COCOTB_TEST_FILTER", r"units\.cell")
    monkeypatch.setenv("WAVES", "1")
    options = "--rtl", edited_rtl(BROKEN_CELL), *target_options(TARGETS[1])
    status, text = command("regress", *options)
    assert status == 1 and cases_in(tmp_path) == {"units.cell": ["failure"]}
    assert "weight_q" in (tmp_path / "out/logs/units.cell-2x2.vcd").read_text()
    again = command(*shlex.split(re.search(r"Replay +systolab (.*)", text)[1]))
    failures = [re.findall(r"^FAIL units.*", output, re.MULTILINE) for output in (text, again[1])]
    assert failures[0] == failures[1] != []


def test_a_directed_test_outside_the_tree_passes_then_sees_an_edit(command, edited_rtl, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "directed", tmp_path / "elsewhere")
    options = "--tests", folder, "--filter", "outer", "--dim", "2", "--rtl", edited_rtl()
    assert command("regress", *options)[0] == 0
    assert cases_in(tmp_path) == {"test_outer_product.outer_product": []}
    edited_rtl(BROKEN_CELL)
    status, text = command("regress", *options)
    assert status == 1 and "wrong value" in text


def test_a_model_joins_the_suites(command):
    status, text = command("regress", "gemm:m=7,n=17,k=13", "--filter", "model", "--dim", "2")
    assert status == 0 and "one program exact" in text


def test_a_bench_that_cannot_be_imported_fails(command, own_tests):
    status, text = command("regress", *own_tests("import no_such_module"))
    assert status == 1 and "No module named 'no_such_module'" in text


def test_a_filter_that_matches_nothing_fails(command, own_tests):
    status, text = command("regress", "--filter", "no_such_test")
    assert status == 2 and "matches none" in text
    options = own_tests("@cocotb.test()\nasync def fine(dut): pass")
    assert command("regress", *options, "--filter", "no_such_test")[0] == 2


def test_a_simulator_that_dies_is_not_covered_by_old_results(command, own_tests, tmp_path):
    test = "import os\n@cocotb.test()\nasync def only(dut): {}"
    assert command("regress", *own_tests(test.format("pass")))[0] == 0
    status, text = command("regress", *own_tests(test.format("os._exit(0)")))
    assert status == 3 and "left no whole results" in text
    assert cases_in(tmp_path) == {"test_mine": ["error"]}


@pytest.mark.parametrize(
    ("test", "new", "words"),
    [
        ("stalls", "grant", "arvalid fell before arready"),
        ("reset", "grant || m_axi_arvalid === 1 && !m_axi_arready", "high during the reset"),
    ],
)
def test_a_master_that_breaks_a_rule_fails(command, edited_rtl, test, new, words):
    rtl = edited_rtl(("reader", "!rst_i && (grant || m_axi_arvalid && !m_axi_arready)", new))
    options = "--rtl", rtl, "--filter", f"axi.{test}", "--seed", 1, *target_options(TARGETS[1])
    status, text = command("regress", *options)
    assert status == 1 and words in text


def test_python_without_asserts_is_refused(tmp_path):
    words = [sys.executable, "-O", "-m", "systolab", "regress", "--filter", "fifo", "--dim", "2"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "PYTHONOPTIMIZE" in done.stderr


def test_a_users_test_gets_the_whole_target(command, own_tests):
    test = (
        "from systolab.testbench.kit import attach\n@cocotb.test()\n"
        "async def latency(dut): assert (await attach(dut)).target.mem_latency == 7"
    )
    assert command("regress", *own_tests(test), "--set", "mem_latency=7")[0] == 0


@pytest.mark.slow
def test_the_makefile_runs_one_unit(tmp_path, edited_rtl):
    build = tmp_path / "my build"

    def make(*settings):
        words = ["make", "-sC", ROOT / "testbench", f"SIM_BUILD={build}", *settings]
        clean = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
        return subprocess.run(words, capture_output=True, text=True, env=clean)

    passed = make("COCOTB_TOPLEVEL=systolab_cell", "WAVES=1")
    assert passed.returncode == 0 and "PASS=1 FAIL=0" in passed.stdout, passed.stderr
    assert (build / "systolab_cell.fst").stat().st_size
    rtl = edited_rtl(BROKEN_CELL).rename(tmp_path / "my rtl")
    broken = make("COCOTB_TOPLEVEL=cell", f"RTL={rtl}")
    assert broken.returncode and "FAIL=1" in broken.stdout
    (tmp_path / "my").mkdir()
    assert make("clean").returncode == 0 and not build.exists() and (tmp_path / "my").exists()


def test_mutants_change_one_thing_in_every_module():
    sources = read_rtl().files
    mutants = draw(sources, 0)
    assert {f"rtl/{path.name}" for path in source_files()} <= {mutant.file for mutant in mutants}
    assert all(mutant.before != mutant.after for mutant in mutants)
    assert mutants[:20] != draw(sources, 1)[:20]
    assert equivalents().keys() <= {(Path(mutant.file).name, mutant.after) for mutant in mutants}


def test_mutants_are_caught(command, tmp_path):
    status, text = command("mutate", "--only", "fifo", "--count", 2)
    assert status == 0 and text.count("caught by units.fifo") == 2
    assert (tmp_path / "out" / "mutants.csv").read_text().count("caught") == 2


def test_a_campaign_goes_on_from_its_journal(command, monkeypatch):
    first = command("mutate", "--only", "delay", "--count", 1)
    monkeypatch.delattr(JobRunner, "on_icarus")
    assert command("mutate", "--only", "delay", "--count", 1) == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "old", "new", "same"),
    [
        ("fifo", "push_i != pop_i", "push_i ^ pop_i", True),
        ("dispatch", "waiting < oldest_q", "waiting <= oldest_q", True),
        ("fifo", "count_q == 0", "count_q <= 1", False),
        ("fifo", "read_q  <= 0", "read_q <= 1", False),  # only in the next state
        ("fifo", ".write_lanes_i(1'b1)", ".write_lanes_i(1'b0)", False),  # only into an instance
        ("fifo", ".ROWS(1 << BITS)", ".ROWS(2 << BITS >> 2)", False),
        ("top", "ROWS / TAPS < 5", "ROWS / TAPS < 4", False),  # only on another target
    ],
)
def test_yosys_proves_only_what_is_the_same(edited_rtl, module, old, new, same):
    if not locate("yosys"):
        pytest.skip("Yosys is missing")
    prover = EquivalenceProver(read_rtl(), TARGETS[1:2])
    assert prover.proves(read_rtl(edited_rtl((module, old, new)))) == same


def test_rtl_that_fails_unmutated_catches_nothing(command, edited_rtl):
    options = "--only", "cell", "--count", 1, "--rtl", edited_rtl(BROKEN_CELL)
    status, text = command("mutate", *options)
    assert status == 1 and "fails with no fault planted" in text


def test_one_target_runs_every_test():
    def names(jobs):
        return {(job.suite, test) for job in jobs for test in job.tests}

    assert names(built_in_jobs(TARGETS[-1])) == names(built_in_jobs())


def test_what_only_verilator_reads_has_no_mutants():
    text = b"`ifdef VERILATOR\nassign a = b + c;\n`else\nassign a = b & c;\n`endif\n"
    assert [it.after for it in draw({"rtl/both.v": text}, 0)] == ["assign a = b | c;"]
