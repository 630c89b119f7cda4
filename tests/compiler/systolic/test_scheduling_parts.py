"""The small algorithms under the backend, each against brute force."""

import itertools
from dataclasses import fields, replace

import numpy as np
import pytest

import systolab
from systolab.compiler.errors import InputError
from systolab.compiler.graph.builder import GraphBuilder
from systolab.compiler.kit import Phase
from systolab.compiler.systolic import isa
from systolab.compiler.systolic.emission.conflicts import HISTORY, touches_of
from systolab.compiler.systolic.emission.dependencies import find_dependencies
from systolab.compiler.systolic.emission.footprint import Resource, Touch, footprint
from systolab.compiler.systolic.emission.memory import Ring
from systolab.compiler.systolic.isa.averages import duration
from systolab.compiler.systolic.isa.encoding import decode, encode, layout
from systolab.compiler.systolic.isa.table import InstructionTable
from systolab.compiler.systolic.kernels.polyphase import passes
from systolab.compiler.systolic.kit import MatmulKernel, systolic_backend
from systolab.compiler.target import Target
from systolab.testbench.stimulus.streams import random_stream


def test_depthwise_passes_give_each_output_each_tap_once():
    sizes = range(1, 6)
    for outputs, taps, stride, dilation, most in itertools.product(
        sizes, range(1, 8), *[sizes] * 3
    ):
        cut = passes(outputs, taps, stride, dilation, most)
        got = [
            (output, tap, it.origin + (i + j) * it.step)
            for it in cut
            for i, output in enumerate(it.outputs)
            for j, tap in enumerate(it.taps)
        ]
        pairs = itertools.product(range(outputs), range(taps))
        assert sorted(got) == [(o, t, o * stride + t * dilation) for o, t in pairs]
        assert max(len(it.taps) for it in cut) <= most


def test_strided_accesses_that_share_a_byte_overlap():
    random, apart = np.random.default_rng(0), 0

    def access():
        first, run, pitch, count = map(int, random.integers((0, 1, 4, 1), (20, 5, 13, 5)))
        touched = {first + pitch * line + byte for line in range(count) for byte in range(run)}
        return Touch(Resource.SCRATCHPAD, True, first, max(touched) + 1, first, run, pitch), touched

    for _ in range(5000):
        (a, a_bytes), (b, b_bytes) = access(), access()
        assert a.overlaps(b) or not a_bytes & b_bytes
        apart += not a.overlaps(b) and a.start < b.stop and b.start < a.stop
    assert apart > 100


def test_a_ring_claims_only_what_it_still_holds():
    random, ring, memory, hits = np.random.default_rng(0), Ring(64), np.zeros(64), 0
    for key in random.integers(1, 12, 2000):
        address, missing = ring.hold(key, 2 * key)
        if missing:
            memory[address : address + 2 * key] = key
        hits += not missing
        assert address + 2 * key <= 64
        assert (memory[address : address + 2 * key] == key).all()
    assert hits > 200


@pytest.mark.parametrize("kind", isa.INSTRUCTIONS.values())
def test_every_field_survives_encoding_at_both_limits(kind):
    assert layout(kind)[-1].position + layout(kind)[-1].bits <= 8 * isa.INSTRUCTION_BYTES
    for limit in (0, 1):
        instruction = kind(**{it.name: it.least + limit * it.mask for it in layout(kind)})
        assert decode(encode([instruction])) == [instruction]
    last = fields(kind)[-1].name
    with pytest.raises(InputError, match=last):
        encode([kind(**{last: 1 << 40})])


@pytest.fixture(scope="module", params=range(3))
def stream(request):
    target = Target(4, 4, extensions=("int4", "int16", "doubleround"))
    binary, _ = random_stream(target, request.param, 700)
    return binary.instructions, InstructionTable(binary.code), target


def test_a_form_has_the_time_and_the_footprint_of_its_instructions(stream):
    instructions, table, target = stream
    assert [duration(it, target) for it in instructions] == table.spread(
        [duration(it, target) for it in table.forms]
    )
    assert table.waits.tolist() == [[getattr(i, n) for n in isa.WAIT_FIELDS] for i in instructions]
    assert np.transpose(touches_of(table, target)).tolist() == [
        [place, *touch[:-1]]
        for place, it in enumerate(instructions)
        for touch in footprint(it, target)
        if touch.start < touch.stop
    ]


@pytest.mark.parametrize("prefetch", [True, False])
def test_every_conflict_follows_from_the_dependencies(stream, prefetch):
    instructions, table, target = stream
    threads = table.unit + 4 * np.random.default_rng(0).integers(2, size=len(table))
    needs = find_dependencies(
        touches_of(table, target), threads, table.layer, overlap=True, prefetch=prefetch
    )
    touched = [[it for it in footprint(i, target) if it.start < it.stop] for i in instructions]
    ended, last, unordered = [], {}, 0
    for place, thread in enumerate(threads.tolist()):
        before = set(ended[last[thread]]) if thread in last else set()
        for other, awaited in needs[place]:
            assert threads[awaited] == other and awaited < place
            before |= ended[awaited] | {*np.flatnonzero(threads[: awaited + 1] == other).tolist()}
        ended.append(before)
        last[thread] = place
        for earlier in {*np.flatnonzero(threads[:place] != thread).tolist()} - before:
            unordered += 1
            assert prefetch or len({*table.layer[earlier : place + 1].tolist()}) == 1
            for a, b in itertools.product(touched[place], touched[earlier]):
                assert not (a.memory is b.memory and (a.writes or b.writes) and a.overlaps(b))
    assert unordered > len(table) * prefetch


def test_a_load_waits_for_all_that_is_too_old_to_compare():
    stores = [isa.Store(local=1024, external=4096)] * (HISTORY + 10)
    table = InstructionTable(encode([*stores, isa.Load()]))
    touches = touches_of(table, Target())
    *_, last = find_dependencies(touches, table.unit, table.layer, overlap=True, prefetch=True)
    assert last == [(isa.Unit.STORE, 10)]


def test_a_ring_never_claims_what_is_larger_than_itself():
    ring = Ring(8)
    ring.hold("sums", 9)
    assert "sums" not in ring


def test_a_network_past_the_address_space_is_named_as_that():
    b = GraphBuilder()
    images = [b.input(name, (1, 4096, 4096, 64)) for name in "xyz"]
    window = {"kernel": (3, 3), "stride": (1, 1), "pad": (1, 1, 1, 1)}
    graph = b.finish([b.add("max_pool2d", it, **window) for it in images])
    with pytest.raises(InputError, match=r"needs 6\.0 GiB of external memory"):
        systolab.estimate(graph, Target(64, 64, scratchpad_kib=8192, accumulator_kib=8192))


def test_a_kernel_is_asked_again_unless_it_is_local_and_its_buffers_are_the_same():
    asked = []

    class Curious(MatmulKernel):
        def recognise(self, block, function, target):
            asked.append(self.name)
            return super().recognise(block, function, target)

    class Local(Curious):
        is_local = True

    def probe(function, context):
        block, buffers = function.body[0].block, function.buffers
        other = replace(function, buffers={**buffers, block.output: replace(buffers[block.output])})
        for name in ("curious", "local"):
            context.select_kernel(block, other, name)
            asked.clear()
            for it in (function, function, other):
                context.select_kernel(block, it, name)
            counts.append(len(asked))
        return function

    backend, counts = systolic_backend(), []
    backend.add_micro_kernel(Curious("curious"))
    backend.add_micro_kernel(Local("local"))
    backend.add_loop_pass(Phase.TIR_PHASE_0, probe)
    systolab.compile("gemm:m=4,n=4,k=4", backends=[backend])
    assert counts == [3, 2]
