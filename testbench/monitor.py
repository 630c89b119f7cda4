"""An AXI4 and AXI4-Lite protocol monitor: handshakes, bursts, the 4 KiB rule, and ordering."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge

from systolab.compiler.errors import CheckError

PAGE = 4096
FIXED, INCR, WRAP = range(3)
CHANNELS = {
    "aw": ("id", "addr", "len", "size", "burst"),
    "w": ("data", "strb", "last"),
    "ar": ("id", "addr", "len", "size", "burst"),
    "b": ("id", "resp"),
    "r": ("id", "data", "resp", "last"),
}

Payload = Mapping[str, int]
"""A channel's signals, without the channel's name. AXI4-Lite leaves most of them out."""


class AxiRules:
    """Follows one interface cycle by cycle, and raises CheckError at the first broken rule."""

    def __init__(self, bus_bytes: int) -> None:
        self.bus_bytes = bus_bytes
        self.transfers = dict.fromkeys(CHANNELS, 0)
        self.stalls = dict.fromkeys(CHANNELS, 0)
        self.reset()

    def reset(self) -> None:
        self._waiting: dict[str, Payload] = {}
        self._reads: defaultdict[int, deque[int]] = defaultdict(deque)  # beats left, by ID
        self._unanswered: defaultdict[int, int] = defaultdict(int)  # finished writes, by ID
        self._addressed: deque[tuple[int, int, bool]] = deque()  # a beat's ID, lanes and last
        self._written: deque[Payload] = deque()

    @property
    def idle(self) -> bool:
        """Whether every transaction that began has ended."""
        pending = *self._reads.values(), *self._unanswered.values()
        return not (any(pending) or self._waiting or self._addressed or self._written)

    def cycle(self, offers: Mapping[str, Payload], ready: Mapping[str, bool]) -> None:
        """`offers` has the channels whose VALID is high at this clock edge."""
        for name, payload in self._waiting.items():
            _require(name in offers, f"{name}valid fell before {name}ready")
            _require(offers[name] == payload, f"{name}'s signals changed before {name}ready")
        if "r" in offers:
            asked = self._reads[offers["r"].get("id", 0)]
            _require(bool(asked), "rvalid rose before a read's address was taken")
        if "b" in offers:
            finished = self._unanswered[offers["b"].get("id", 0)]
            _require(finished > 0, "bvalid rose before a write's address and last beat were taken")
        self._waiting = {name: payload for name, payload in offers.items() if not ready[name]}
        for name, payload in offers.items():
            (self.transfers if ready[name] else self.stalls)[name] += 1
            if ready[name]:
                self._transfer(name, payload)

    def _transfer(self, name: str, payload: Payload) -> None:
        id = payload.get("id", 0)
        if name == "ar":
            self._reads[id].append(len(self._lanes(name, payload)))
        elif name == "aw":
            beats = self._lanes(name, payload)
            self._addressed += ((id, mask, n == len(beats)) for n, mask in enumerate(beats, 1))
        elif name == "w":
            self._written.append(payload)
        elif name == "b":
            self._unanswered[id] -= 1
        else:
            left = self._reads[id].popleft() - 1
            _require(payload.get("last", 1) == (left == 0), "rlast must mark just the last beat")
            self._reads[id].extendleft([left] if left else [])
        while self._addressed and self._written:
            (id, lanes, last), beat = self._addressed.popleft(), self._written.popleft()
            _require(beat.get("last", 1) == last, "wlast must mark just the last beat")
            _require(not beat.get("strb", 0) & ~lanes, "wstrb has a lane outside the transfer")
            self._unanswered[id] += last

    def _lanes(self, name: str, request: Payload) -> list[int]:
        """For each beat of a legal burst, the byte lanes that it may use."""
        address, beats, kind = (
            request["addr"],
            request.get("len", 0) + 1,
            request.get("burst", INCR),
        )
        size = 1 << request["size"] if "size" in request else self.bus_bytes
        aligned, span = address // size * size, beats * size
        _require(size <= self.bus_bytes, f"{name}size is wider than the bus")
        _require(kind in (FIXED, INCR, WRAP), f"{name}burst has the reserved value")
        _require(kind == INCR or beats <= 16, "only an INCR burst may have over 16 beats")
        if kind == WRAP:
            fits = beats in (2, 4, 8, 16) and address == aligned
            _require(fits, "a WRAP burst is aligned, with 2, 4, 8 or 16 beats")
        crosses = kind == INCR and aligned % PAGE + span > PAGE
        _require(not crosses, f"a burst of {beats} beats at {address:#x} crosses 4 KiB")
        firsts = {
            FIXED: [address] * beats,
            INCR: [address, *range(aligned + size, aligned + span, size)],
            WRAP: [address // span * span + (address + n * size) % span for n in range(beats)],
        }[kind]
        return [(1 << size - first % size) - 1 << first % self.bus_bytes for first in firsts]


class AxiMonitor(AxiRules):
    """Watches the signals `PREFIX_awvalid` and so on until the cocotb test ends, or fails it."""

    def __init__(self, dut: Any, prefix: str, clock: Any, reset: Any) -> None:
        super().__init__(len(dut[f"{prefix}_wstrb"]))
        self._prefix = prefix
        self._signals = {
            name: {
                part: dut[f"{prefix}_{name}{part}"]
                for part in ("valid", "ready", *parts)
                if hasattr(dut, f"{prefix}_{name}{part}")
            }
            for name, parts in CHANNELS.items()
        }
        cocotb.start_soon(self._watch(clock, reset))

    async def _watch(self, clock: Any, reset: Any) -> None:
        cycle, was_reset = 0, False
        while True:
            await RisingEdge(clock)
            cycle += 1
            try:
                if reset.value != 0:
                    self.reset()
                    was_reset = True
                    continue
                offers = {
                    name: self._payload(name) for name in CHANNELS if self._read(name, "valid")
                }
                _require(not (was_reset and offers), "a valid signal was high as the reset ended")
                self.cycle(offers, {name: bool(self._read(name, "ready")) for name in offers})
                was_reset = False
            except CheckError as error:
                raise CheckError(f"{self._prefix}, cycle {cycle}: {error}") from None

    def _payload(self, name: str) -> Payload:
        return {
            part: self._read(name, part) for part in CHANNELS[name] if part in self._signals[name]
        }

    def _read(self, name: str, part: str) -> int:
        value = self._signals[name][part].value
        _require(value.is_resolvable, f"{name}{part} is {value}")
        return int(value)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise CheckError(rule)
