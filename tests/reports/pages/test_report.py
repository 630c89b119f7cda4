import csv
import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from systolab.compiler.backends.profile import Timeline
from systolab.compiler.errors import InputError
from systolab.reports.figures.chart import style
from systolab.reports.figures.layers import MOST_ROWS, cycles_chart
from systolab.reports.figures.timeline import timeline_chart
from systolab.reports.figures.trace import perfetto_trace
from systolab.reports.pages.report import redraw, write_comparison, write_report
from systolab.sim.results.files import save_result
from systolab.sim.results.result import Compared, Cycles, Events, LayerResult

AWKWARD = [
    "<script>alert(1)</script>",
    "=cmd()",
    r"$a_b$ \frac{",
    "_under",
    "tab\there\x00",
    "卷积",
]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("microseconds", "shown"), [(4.17, "4.17 µs"), (1500, "1.5 ms")])
def test_a_page_gives_a_time_in_the_terminals_unit(microseconds, shown, made_up, tmp_path):
    result = made_up(["a", "b"])
    clock = result.final_cycles / microseconds
    result = replace(result, target=replace(result.target, clock_mhz=clock))
    save_result(result, tmp_path)
    assert f"<dd>{shown}</dd><dt>latency" in redraw([tmp_path]).read_text()


def test_a_saved_result_is_drawn_again_and_names_stay_text(made_up, tmp_path):
    result = made_up(AWKWARD)
    save_result(result, tmp_path)
    page = redraw([tmp_path]).read_text()
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!#|data:)', page), "the page must need no other file"
    drawn = re.findall(r">([^<>]*) #\d</text>", page)
    assert drawn[:3] == ["&lt;script&gt;alert(1)&lt;/script&gt;", "=cmd()", r"$a_b$ \frac{"]

    figures = ("cycles", "roofline", "timeline", "memory", "model_against_rtl")
    assert {path.name for path in tmp_path.glob("figures/[!.]*")} == {
        f"{name}.{kind}" for name in figures for kind in ("png", "pdf", "csv")
    }
    rows = rows_of(tmp_path / "figures" / "cycles.csv")
    assert rows[1]["name"] == "'=cmd()"
    assert sum(int(row["cycles"]) for row in rows) == result.cycles.rtl

    write_report(result, tmp_path)
    assert not (tmp_path / "figures").exists()


def test_a_new_report_removes_the_old_figures_and_none_of_the_users(made_up, tmp_path):
    a, b = made_up(["one"]), made_up(["two"], rows=8, bus_bytes=8)
    page = write_comparison(a, b, tmp_path).read_text()
    assert "B, below: two on 8×16, bus_bytes=8</text>" in page
    figures = tmp_path / "figures"
    mine = {"paper.pdf": (figures / "comparison.pdf").read_bytes(), "cycles.csv": b"layer,mine\n"}
    for name, content in mine.items():
        (figures / name).write_bytes(content)
    write_report(replace(a, layers=(), cycles=Cycles(0), timeline=None), tmp_path)
    assert {path.name: path.read_bytes() for path in figures.glob("[!.]*")} == mine
    assert not (tmp_path / "cycles.png").exists()


def test_drawing_twice_replaces_only_our_own_files(made_up, tmp_path):
    with style():
        chart = cycles_chart(made_up(["one"]))
        chart.save(tmp_path)
        chart.save(tmp_path)
        (tmp_path / "cycles.pdf").write_text("my paper")
        with pytest.raises(InputError, match="has been edited"):
            chart.save(tmp_path)
    assert (tmp_path / "cycles.pdf").read_text() == "my paper"


def test_a_failure_comes_first_and_the_rtl_is_set_beside_the_model(made_up, tmp_path):
    result = made_up(["one", "two"])
    slow = replace(result.layers[1], rtl_cycles=result.layers[1].cycles + 7)
    result = replace(
        result,
        status="fail",
        layers=(result.layers[0], slow),
        cycles=Cycles(result.cycles.model, result.cycles.model + 7),
        compared=Compared(1000, 3),
        failures=("layer two: element 5 is 1, not 2",),
    )
    page = write_report(result, tmp_path).read_text()
    verdict = page[page.index("<h1>") : page.index("<dl")]
    for words in ("Fail.", "3 of 1,000 values differ", "element 5 is 1, not 2"):
        assert words in verdict
    assert "1 of 2 differ." in page


@pytest.mark.parametrize("cycles", [None, 0])
def test_a_result_with_nothing_timed_still_has_its_placement(made_up, tmp_path, cycles):
    result = replace(
        made_up(["one"]),
        status="unchecked",
        layers=(LayerResult("one", "conv2d", "host", "it is in float", 90, cycles),),
        cycles=Cycles(cycles),
        events=Events(),
        compared=Compared(),
        timeline=None,
    )
    page = write_report(result, tmp_path).read_text()
    assert "it is in float" in page
    assert "<svg" not in page


def test_another_backends_cycles_are_drawn_but_not_blamed_on_the_array(made_up, tmp_path):
    result = made_up(["one"])
    theirs = LayerResult("two", "conv2d", "my_hw", None, 9000, 50_000, causes={"useful": 0})
    total = result.cycles.model + 50_000
    result = replace(result, layers=(*result.layers, theirs), cycles=Cycles(total))
    page = write_report(result, tmp_path).read_text()
    assert "It runs on the backend my_hw" in page
    assert "another backend</text>" in page
    assert theirs.utilisation(result.target) is None


def test_a_comparison_pairs_layers_by_name(made_up, tmp_path):
    a, b = made_up(["one", "two"]), made_up(["two", "three"], seed=1, weight_kib=64)
    save_result(a, tmp_path / "a")
    save_result(b, tmp_path / "b")
    page = redraw([tmp_path / "a", tmp_path / "b"], tmp_path / "both").read_text()
    assert "The smaller weight buffer already holds each layer" in page
    rows = rows_of(tmp_path / "both" / "figures" / "comparison.csv")
    assert [(row["name"], int(row["cycles_a"]), int(row["cycles_b"])) for row in rows] == [
        ("one", a.layers[0].cycles, 0),
        ("two", a.layers[1].cycles, b.layers[0].cycles),
        ("last", 0, 0),
        ("three", 0, b.layers[1].cycles),
    ]
    with pytest.raises(InputError, match="holds one of the two"):
        redraw([tmp_path / "a", tmp_path / "b"], tmp_path / "a")


def test_a_folder_with_no_result_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*result\.json"):
        redraw([tmp_path])


def test_very_many_layers_are_cut_to_the_costliest(made_up):
    result = made_up([f"layer{index}" for index in range(400)])
    with style():
        chart = cycles_chart(result)
    costs = sorted(layer.cycles for layer in result.layers)
    assert sorted(row[2] for row in chart.rows) == costs[-MOST_ROWS:]
    assert f"costliest {MOST_ROWS} of 400" in chart.caption


def overlapping(result):
    """Three convolutions under way at once, and a fourth after a gap."""
    timeline = Timeline(*np.array([[0] * 4, [3] * 4, [0, 10, 20, 200], [50, 60, 70, 230]]))
    return replace(result, cycles=Cycles(300), timeline=timeline)


def test_the_timeline_counts_overlapping_instructions_once(made_up):
    result = overlapping(made_up(["one"]))
    with style():
        rows = timeline_chart(result, result.timeline).rows
    assert sum((end - start) * compute for start, end, _, compute, *_ in rows) == 100


def test_the_trace_has_every_instruction_and_no_track_overlaps(made_up):
    result = overlapping(made_up(["one"]))
    tracks = defaultdict(list)
    for event in json.loads(perfetto_trace(result, result.timeline))["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert list(tracks.values()) == [[(0, 50), (200, 230)], [(10, 60)], [(20, 70)]]


def test_the_timeline_of_many_layers_marks_a_few_and_numbers_them(made_up):
    result = overlapping(made_up(["one"]))
    layer = replace(result.layers[0], cycles=1, rtl_cycles=None)
    with style():
        drawn = timeline_chart(replace(result, layers=(layer,) * 300), result.timeline)
    (axes,) = drawn.figure.axes
    assert [int(it.get_text()) for it in axes.texts] == [*range(1, 300, 19)]
    assert len(axes.collections[-1].get_segments()) == len(axes.texts)
