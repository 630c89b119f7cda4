import random
from dataclasses import replace
from itertools import pairwise, product

import pytest

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.isa import (
    Conv,
    Load,
    Lookup,
    Mix,
    Mode,
    Move,
    Pool,
    Post,
    Reduce,
    Relative,
    Space,
    Store,
    Table,
    Uop,
    Vector,
    WideTable,
)
from systolab.compiler.target import Target
from systolab.sim.cycles import count_cycles
from systolab.sim.cycles.bus import NEVER, Channel, bursts_of

TILE = Conv(height=8, width=8, channels=16, run=16)


def random_transfer(draw):
    return Load(
        external=draw.randrange(1 << 20, 1 << 21),
        length=draw.choice([1, 7, 16, 40, 100, 700, 9000]),
        lines=draw.randint(1, 30),
        planes=draw.randint(1, 3),
        external_line=draw.randint(-900, 900),
        external_plane=draw.randint(-9000, 9000),
    )


def test_the_manuals_example():
    timing = count_cycles(
        [
            Load(space=Space.WEIGHTS, length=256),
            Load(external=512, length=1024),
            replace(TILE, wait_load=2),
            Post(height=8, width=8, channels=16, wait_compute=1),
            Store(external=2048, length=1024, wait_post=1),
        ],
        Target(),
    )
    assert timing.starts.tolist() == [42, 46, 158, 276, 352]
    assert timing.ends.tolist() == [92, 156, 274, 350, 454]
    assert timing.cycles == timing.layers[0].cycles == 456
    assert timing.layers[0].causes["useful"] == 64


@pytest.mark.parametrize(
    ("instruction", "cycles"),
    [
        (Uop(), 1),
        (Mix(), 3),
        (Table(), 258),
        (WideTable(), 258),
        (Post(width=8, channels=32, add=1), 3 * 7 * 4 + 10),
        (Post(width=8, channels=32, add=1, biased=1), 2 * (4 + 2 * 7 * 4) + 10),
        (Relative(width=8, channels=32, lookup=1), 2 * (1 + 8) + 10),
        (Vector(rows=10, channels=32), 20 + 10),
        (Vector(rows=10, channels=32, a_mode=Mode.CHANNELS, a_element=2), 80 + 10),
        (Vector(rows=10, channels=32, element=2, reduce=Reduce.SUM), 20 + 10 + 5),
        (Vector(rows=10, channels=32, steps=2, lookup=Lookup.WIDE), 3 * 7 * 5 + 10),
        (Move(height=2, width=5, channels=17), 20 + 3),
        (Move(width=9, channels=17, transpose=1), 2 * 3 * 8 + 8 + 3),
    ],
)
def test_the_manuals_table_of_the_post_unit(instruction, cycles):
    timing = count_cycles([instruction], Target())
    assert timing.ends[0] - timing.starts[0] == cycles
    vector = isinstance(instruction, Uop | Vector | Move | WideTable)
    assert timing.layers[0].causes["vector" if vector else "post"] == cycles


def test_a_move_and_a_load_share_the_weight_buffers_port():
    def move_start(space):
        timing = count_cycles([Load(space=space, length=999), Move(to_weights=1)], Target())
        return timing.starts[1] - timing.ends[0]

    assert move_start(Space.PARAMETERS) < 0
    assert move_start(Space.WEIGHTS) == 1


def test_convolutions_follow_each_other_with_no_bubble():
    ends = count_cycles([TILE] * 12, Target()).ends
    assert {later - end for end, later in pairwise(ends)} == {64}


def test_loads_follow_each_other_at_the_speed_of_the_bus():
    ends = count_cycles([Load(length=1024)] * 12, Target()).ends
    assert {later - end for end, later in pairwise(ends)} == {64}


def test_a_shared_port_costs_cycles():
    def post_start(banks):
        program = [replace(TILE, acc_banks=1), Post(acc_banks=banks)]
        timing = count_cycles(program, Target())
        return timing.starts[1] - timing.ends[0]

    assert post_start(2) < 0
    assert post_start(1) == 1


def test_bursts_are_cut_at_aligned_multiples():
    draw = random.Random(0)
    for bus in [4, 16, 128] * 15:
        t, beats = random_transfer(draw), []
        for plane, line in product(range(t.planes), range(t.lines)):
            first = t.external + plane * t.external_plane + line * t.external_line
            beats.append(0)
            for beat in range(first // bus, (first + t.length - 1) // bus + 1):
                beats += [0] * (beats[-1] > 0 and beat % 32 == 0)
                beats[-1] += 1
        assert [b - a for a, b in pairwise(bursts_of(t, t.external, bus, 32, 8).bounds)] == beats


def test_skipping_ahead_equals_granting_each_burst():
    draw = random.Random(1)
    for _ in range(150):
        lead, tail = draw.choice([2, 7, 33, 200]), draw.choice([0, 0, 5, 40])
        target = Target(bus_bytes=draw.choice([4, 16]), bursts_in_flight=draw.choice([1, 3, 8, 32]))
        quick, plain, asked = Channel(target, lead, tail), Channel(target, lead, tail), 0
        for _ in range(3):
            transfer, done = random_transfer(draw), False
            quick.begin(transfer, transfer.external, 0)
            plain.begin(transfer, transfer.external, 0)
            plain._bursts = plain._bursts._replace(cover=0)
            while not done:
                until = draw.choice([NEVER, quick.granted + draw.randint(1, 3000)])
                want, done = plain.serve(asked, until), quick.serve(asked, until)
                assert (done, vars(quick)) == (want, vars(plain) | {"_bursts": quick._bursts})
            asked = quick.granted + draw.randint(1, 50)


def test_a_huge_instruction_is_counted_in_closed_form():
    conv = Conv(height=60000, width=60000, channels=160, run=1600, taps_y=3, taps_x=3)
    timing = count_cycles([conv], Target())
    assert timing.layers[0].causes["useful"] == 60000**2 * 10 * 100 * 9


def test_an_empty_program_takes_one_cycle():
    assert count_cycles([], Target()).cycles == 1


def test_a_deadlock_says_who_waits_for_whom():
    program = [Load(), Mix(wait_compute=1), Pool(wait_post=1)]
    with pytest.raises(CheckError, match=r"post unit's instruction 1 waits for 1 of the compute"):
        count_cycles(program, Target())


def test_a_full_queue_can_deadlock():
    program = [*[Mix(wait_load=1)] * 9, Load()]
    assert count_cycles(program[1:], Target()).cycles
    with pytest.raises(CheckError, match="deadlocks"):
        count_cycles(program, Target())


@pytest.mark.parametrize(
    "instruction",
    [
        Load(length=0),
        Load(space=3),
        Store(lines=65535, planes=65535),
        Conv(run=0),
        Post(width=0),
        Vector(steps=0),
        Vector(element=3),
        Move(height=0),
    ],
)
def test_an_instruction_with_no_timing_is_refused(instruction):
    with pytest.raises(CheckError, match="instruction 1: "):
        count_cycles([Mix(), instruction], Target())
