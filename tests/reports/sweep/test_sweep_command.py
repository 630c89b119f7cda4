"""`systolab sweep` as real processes: killed half-way, and on a Dask cluster on loopback."""

import csv
import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import systolab
from systolab.compiler.errors import ToolError
from systolab.reports.sweep import workers
from systolab.reports.sweep.journal import JOURNAL
from systolab.reports.sweep.parcel import Parcel

AXES = ["--dim", "4,8,16", "--set", "bus_bytes=8,12,16", "--set", "mem_latency=1,8,32,64"]
LEGAL_POINTS = 24
PATIENCE = 300  # seconds
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
NO_SYSTOLAB, NO_LIBRARY = "sys.modules['systolab'] = None", "sys.modules['msgspec'] = None"
OTHER_VERSION = "import systolab.reports.sweep.jobs as jobs; jobs.source_hash = str"


@contextmanager
def running(module, *arguments, cwd, prelude="pass"):
    cwd.mkdir(exist_ok=True)
    code = f"import runpy, sys; {prelude}; runpy.run_module({module!r}, run_name='__main__')"
    launch = ["-m", module] if prelude == "pass" else ["-c", code]
    process = subprocess.Popen([sys.executable, *launch, *map(str, arguments)], cwd=cwd)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def sweeping(home, out, *options):
    """The model's path is relative, so that only a process in `home` can read it."""
    command = ["systolab", "sweep", "net.csv", *AXES, "--no-report", "--out", out, *options]
    return running(*command, cwd=home)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finished_points(out):
    journal = out / JOURNAL
    return journal.read_bytes().splitlines()[1:] if journal.exists() else []


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a model, and in `whole` its sweep by one undisturbed process."""
    home = tmp_path_factory.mktemp("home")
    layers = "".join(f"conv{index},18,18,3,3,{8 + index},24,1,\n" for index in range(4))
    (home / "net.csv").write_text(f"Layer name,H,W,R,S,C,K,Strides,\n{layers}")
    with sweeping(home, "whole", "--jobs", 1) as sweep:
        assert sweep.wait(PATIENCE) == 0
    assert len(finished_points(home / "whole")) == LEGAL_POINTS
    return home


def same_table(home, out):
    return (out / "sweep.csv").read_bytes() == (home / "whole" / "sweep.csv").read_bytes()


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_goes_on_to_the_same_table(home, tmp_path):
    with sweeping(home, tmp_path, "--jobs", 2) as sweep:
        wait_until(lambda: len(finished_points(tmp_path)) >= 4)
        children = psutil.Process(sweep.pid).children()
    assert children and not (tmp_path / "sweep.csv").exists()
    wait_until(lambda: all(map(has_ended, children)))
    with sweeping(home, tmp_path, "--jobs", 2) as sweep:
        assert sweep.wait(PATIENCE) == 0
    assert len(finished_points(tmp_path)) == LEGAL_POINTS, "a finished point was done again"
    assert same_table(home, tmp_path)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def scheduler(folder, **options):
    pytest.importorskip("distributed")
    found = folder / "scheduler.json"
    arguments = [*LOOPBACK, "--port", 0, "--scheduler-file", found]
    with running("distributed.cli.dask_scheduler", *arguments, cwd=folder, **options):
        wait_until(lambda: found.exists() and found.read_text().rstrip().endswith("}"))
        yield json.loads(found.read_text())["address"]


def worker(address, folder, **options):
    arguments = [address, *LOOPBACK, "--no-nanny", "--nthreads", 1]
    return running("distributed.cli.dask_worker", *arguments, cwd=folder, **options)


def wait_for_workers(address, count):
    with pytest.importorskip("distributed").Client(address) as client:
        client.wait_for_workers(count, PATIENCE)


@contextmanager
def cluster(folder):
    """A scheduler and two workers, each a process in a folder that lacks the model."""
    with (
        scheduler(folder) as address,
        worker(address, folder / "a") as first,
        worker(address, folder / "b"),
    ):
        wait_for_workers(address, 2)
        yield address, first


def test_a_scheduler_without_systolab_is_named(tmp_path):
    with (
        scheduler(tmp_path, prelude=NO_SYSTOLAB) as address,
        pytest.raises(ToolError, match=f"scheduler at {address} cannot import Systolab"),
    ):
        systolab.sweep("gemm:m=4,n=4,k=4", scheduler=address, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        (NO_SYSTOLAB, "cannot import Systolab"),
        pytest.param(NO_LIBRARY, "cannot import Systolab .*msgspec", marks=pytest.mark.slow),
        pytest.param(OTHER_VERSION, "has another version", marks=pytest.mark.slow),
    ],
)
def test_an_unfit_worker_is_named_and_lives_whenever_it_joins(tmp_path, prelude, cause):
    def sweep(**options):
        systolab.sweep("gemm:m=4,n=4,k=4", scheduler=address, out=tmp_path / "out", **options)

    with scheduler(tmp_path) as address, ExitStack() as stack:
        started = []

        def join(progress):
            started.append(stack.enter_context(worker(address, tmp_path, prelude=prelude)))

        with pytest.raises(ToolError, match=f"worker that joined later {cause}"):
            sweep(progress=join)
        with pytest.raises(ToolError, match=f"worker at tcp://127.0.0.1:[0-9]+ {cause}"):
            sweep()
        assert [process.poll() for process in started] == [None]


@pytest.mark.slow
def test_dask_gives_the_same_table_though_a_worker_is_killed(home, tmp_path):
    out = tmp_path / "out"
    with (
        cluster(tmp_path) as (address, first),
        sweeping(home, out, "--scheduler", address) as sweep,
    ):
        wait_until(lambda: finished_points(out) or sweep.poll() is not None)
        first.kill()
        assert len(finished_points(out)) < LEGAL_POINTS
        assert sweep.wait(PATIENCE) == 0
    assert same_table(home, out)


@pytest.mark.slow
def test_dask_confirms_on_the_rtl(tmp_path):
    with cluster(tmp_path) as (address, _):
        options = ["--dim", "2,3,4", "--confirm", 2, "--on", "icarus", "--out", "out"]
        options += ["--scheduler", address]
        with running("systolab", "sweep", "gemm:m=7,n=17,k=13", *options, cwd=tmp_path) as sweep:
            assert sweep.wait(PATIENCE) == 0
    with (tmp_path / "out" / "sweep.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["confirmed"] for row in rows] == ["false", "true", "true"]
    assert all(row["rtl_cycles"] == row["cycles"] for row in rows[1:])


def test_a_scheduler_that_does_not_answer_is_a_missing_tool(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*silent.getsockname())
        with (
            pytest.raises(ToolError, match="no Dask scheduler answers"),
            workers.dask_workers(print, address, {}),
        ):
            pass


def test_a_models_weights_in_other_files_travel_and_count_as_the_model(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 13]>'
        "net (float[2, 4] x) => (float[2, 4] y) { y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="f"), "w"))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, "models/net.onnx", **external)
    for points, weights in enumerate([np.eye(4, dtype="f"), np.ones((4, 4), "f")], 1):
        weights.tofile("models/weights.bin")
        systolab.sweep("models/net.onnx", dim=4, jobs=1, out="out")
        assert len(finished_points(Path("out"))) == points
    moved = Parcel.of(Path("models/net.onnx"), systolab.load("models/net.onnx").data_files).unpack()
    assert moved.with_name("weights.bin").read_bytes() == weights.tobytes()


def test_a_confirmation_that_cannot_run_is_a_failure(tmp_path):
    (empty := tmp_path / "empty.npy").touch()
    options = {"dim": [4], "confirm": 1, "on": "icarus", "jobs": 1, "out": tmp_path / "out"}
    (point,) = systolab.sweep("gemm:m=2,n=3,k=4", inputs=empty, **options).failed
    assert "it cannot run on the RTL" in point.outcome.reason
