"""Each rule of the AXI monitor, kept and broken."""

import pytest

from systolab.compiler.errors import CheckError
from systolab.testbench.monitor import CHANNELS, FIXED, WRAP, AxiRules

STALL = "stall"


def request(**changes):
    return {"id": 0, "addr": 0x1000, "len": 1, "size": 2, "burst": 1, **changes}


def follow(*cycles):
    rules = AxiRules(bus_bytes=4)
    for offers in cycles:
        ready = dict.fromkeys(CHANNELS, STALL not in offers)
        rules.cycle({name: offers[name] for name in CHANNELS if name in offers}, ready)
    return rules


MORE, LAST = {"strb": 15, "last": 0}, {"strb": 15, "last": 1}


@pytest.mark.parametrize(
    "cycles",
    [
        [{"ar": request(), STALL: 1}, {"ar": request()}, {"r": MORE}, {}, {"r": LAST}],
        [{"w": MORE}, {"w": LAST}, {"aw": request(addr=0xFF8)}, {"b": {}}],
        [{"aw": request(addr=2, len=0), "w": {"strb": 12, "last": 1}}, {"b": {}}],
        [{"aw": request(addr=0xFFC, burst=WRAP)}, {"w": MORE}, {"w": LAST}, {"b": {}}],
        [{"ar": request(len=0)}, {"ar": request(len=0, id=1)}, {"r": {"id": 1}}, {"r": {}}],
        [{"aw": {"addr": 4}, "w": {"strb": 1}}, {"b": {}}],
    ],
)
def test_legal_traffic_passes_and_ends_idle(cycles):
    assert not follow(*cycles[:-1]).idle
    assert follow(*cycles).idle


@pytest.mark.parametrize(
    ("cycles", "words"),
    [
        ([{"ar": request(), STALL: 1}, {}], "arvalid fell"),
        ([{"w": MORE, STALL: 1}, {"w": LAST}], "w's signals changed"),
        ([{"ar": request(addr=0xFFC)}], "crosses 4 KiB"),
        ([{"aw": request(size=3)}], "wider than the bus"),
        ([{"aw": request(burst=3)}], "reserved"),
        ([{"ar": request(burst=FIXED, len=16)}], "over 16 beats"),
        ([{"ar": request(burst=WRAP, len=2)}], "WRAP"),
        ([{"ar": request(), "r": MORE}], "rvalid rose before"),
        ([{"ar": request()}, {"r": LAST}], "rlast"),
        ([{"ar": request()}, {"r": MORE}, {"r": MORE}], "rlast"),
        ([{"aw": request(), "w": LAST}], "wlast"),
        ([{"aw": request(), "w": MORE}, {"w": LAST, "b": {}}], "bvalid rose before"),
        ([{"aw": request(addr=2), "w": MORE}], "wstrb"),
    ],
)
def test_a_broken_rule_is_named(cycles, words):
    with pytest.raises(CheckError, match=words):
        follow(*cycles)
