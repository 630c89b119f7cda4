"""Each fault ends in its documented status, never in a hang, and the next program runs right.

The faulty instruction follows a random stream and waits for none of it, so other work is in flight.
"""

from dataclasses import replace
from typing import Any

from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import (
    INSTRUCTION_BYTES,
    OPERANDS,
    WAIT_FIELDS,
    Conv,
    Depthwise,
    Instruction,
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
    Uop,
    Vector,
)
from systolab.compiler.systolic.isa.averages import rates
from systolab.compiler.systolic.isa.encoding import encode
from systolab.compiler.systolic.isa.limits import available
from systolab.compiler.systolic.isa.registers import Control, Fault, Register, Status
from systolab.compiler.target import BURSTS_IN_FLIGHT, KIB, STEPS
from systolab.sim.functional.footprints import accesses, on_chip_sizes
from systolab.testbench.driver.driver import Limits
from systolab.testbench.driver.memory import memory_image
from systolab.testbench.simulators.port import Command
from systolab.testbench.stimulus.streams import OUTPUT, random_stream
from systolab.testbench.suites.scenario import ScenarioEnv, scenario

UNMAPPED = 1 << 30  # the memory answers with an error here
ALL_BANKS: dict[str, Any] = {"read_banks": 0xFFFF, "write_banks": 0xFFFF, "acc_banks": 0xFF}


async def _launch(
    env: ScenarioEnv, last: bytes = b"", length: int = 4, lost: bool = False
) -> Binary:
    """Launches a random stream with `last` after it; if it is `lost`, from the wrong address."""
    binary, inputs = random_stream(env.target, env.random.getrandbits(32), length)
    binary = replace(binary, code=binary.code + last)
    await env.driver.memory.write(0, memory_image(binary, inputs))
    told = replace(binary, code_address=UNMAPPED) if lost else binary
    await env.driver.device.start(told, env.driver.base)
    return binary


async def _expect(env: ScenarioEnv, fault: Fault, index: int | None, what: object) -> None:
    driver = env.driver
    rounds = 2000 // min(env.target.bursts_in_flight, BURSTS_IN_FLIGHT)  # of a full set of bursts
    patience = 20_000 + rounds * rates(env.target).read
    interrupted, _ = await driver.wait(Limits(cycles=patience, quiet=patience))
    assert interrupted, f"{what}: no interrupt"
    got = await driver.device.fault()
    assert got == (fault, index), f"{what}: the fault is {got}, not {(fault, index)}"
    flag = Status.FAULT if fault else 0
    assert await driver.read_dword(Register.STATUS) == Status.DONE | flag, what
    await driver.write_dword(Register.CONTROL, Control.CLEAR)
    assert await driver.read_dword(Register.STATUS) == flag, f"{what}: `done` does not clear"


async def _ends_with(env: ScenarioEnv, fault: Fault, last: Instruction | bytes) -> None:
    binary = await _launch(env, last if isinstance(last, bytes) else encode([last]))
    index = len(binary.code) // INSTRUCTION_BYTES - 1
    await _expect(env, fault, index if fault else None, last)


def _built(env: ScenarioEnv, instruction: Instruction) -> bool:
    return instruction.revision <= env.target.isa_revision


async def _each_ends_with(env: ScenarioEnv, fault: Fault, *cases: Instruction | bytes) -> None:
    for case in cases * env.setting.effort:
        await _ends_with(env, fault, case)
        await env.check_stream(4)


@scenario
async def illegal_instruction(env: ScenarioEnv) -> None:
    taps = env.target.depthwise_taps + 1
    fields = Load(space=3), Store(lines=0), Depthwise(taps_x=taps), Post(shift=63), Mix(a_left=24)
    opcodes = bytes(INSTRUCTION_BYTES), b"\xff" * INSTRUCTION_BYTES
    await _each_ends_with(env, Fault.ILLEGAL, *opcodes, *fields)
    newer = Uop(index=STEPS), Vector(first=1, steps=STEPS), Move(transpose=1, height=2)
    built = (it for it in (*newer, Relative(biased=1)) if _built(env, it))
    await _each_ends_with(env, Fault.ILLEGAL, *built)


@scenario
async def address_out_of_range(env: ScenarioEnv) -> None:
    """Every port may touch its memory's last address, and not the one after."""
    target = env.target
    scratchpad, rows = target.scratchpad_kib * KIB, target.accumulator_rows
    weights, parameters = target.weight_kib * KIB, target.parameter_kib * KIB
    image = {"limit_y": 1, "limit_x": 2, "channels": 2}
    ports: list[tuple[Instruction, str, int]] = [
        (Load(space=Space.SCRATCHPAD, length=2), "local", scratchpad - 2),
        (Load(space=Space.WEIGHTS, length=2), "local", weights - 2),
        (Load(space=Space.PARAMETERS, length=2), "local", parameters - 2),
        (Store(external=OUTPUT.address, length=2), "local", scratchpad - 2),
        (Pool(**image), "source", scratchpad - 2),
        (Pool(width=2), "acc", rows - 2),
        (Conv(channels=2), "weights", weights - 2),
        (Post(width=2), "acc", rows - 2),
        (Post(channels=2), "output", scratchpad - 2),
        (Post(channels=2, add=1), "residual", scratchpad - 2),
        (Relative(), "acc", rows - 2),
    ]
    operands: dict[str, Any] = {f"{name}_mode": Mode.CHANNELS for name in OPERANDS}
    operands |= {f"{name}_step": step for step, name in enumerate(OPERANDS)}
    others = (
        Vector(steps=len(OPERANDS), channels=2, biased=1, b_element=2, **operands),
        Vector(channels=3, element=1, reduce=Reduce.SUM, a_mode=Mode.ROWS),
        Move(to_weights=1, channels=2),
        Move(transpose=1, width=3, channels=2, source_x=2, destination_x=3),
    )
    for instruction in (*(kind() for kind in available(target.isa_revision)), *others):
        for access in (access for access in accesses(instruction, target) if access.field):
            last = on_chip_sizes(target)[access.memory] - access.runs.high
            ports.append((instruction, access.field, last))
    for instruction, field, last in (port for port in ports if _built(env, port[0])):
        await _ends_with(env, Fault.NONE, replace(instruction, **ALL_BANKS, **{field: last}))
        await _ends_with(env, Fault.ADDRESS, replace(instruction, **ALL_BANKS, **{field: last + 1}))
    await env.check_stream(4)


@scenario
async def far_address(env: ScenarioEnv) -> None:
    """No high bit of an address, a stride or a length is lost, and an idle stride harms nothing."""
    image: dict[str, Any] = {"limit_y": 1 << 23, "limit_x": 1 << 23}
    cases: list[tuple[Instruction, str]] = [
        *((Load(lines=2, planes=2), it) for it in ("local", "local_line", "local_plane")),
        (Load(local=env.target.scratchpad_kib * KIB - 1), "length"),
        (Store(external=OUTPUT.address, lines=2), "local_line"),
        *((Pool(**image), name) for name in ("source", "origin_y", "origin_x")),
        (Conv(), "weights"),
        *(
            (Post(height=2, width=2, add=1), f"{it}{axis}")
            for it in ("output", "residual")
            for axis in ("", "_y", "_x")
        ),
        (Post(biased=1), "parameters"),
        *((Vector(rows=2, d_mode=Mode.ROWS), name) for name in ("d", "d_row", "output_row")),
        (Move(height=2), "destination_y"),
        (Move(channels=env.target.cols + 1), "destination_tile"),
    ]
    sizes = on_chip_sizes(env.target)
    past = max(sizes.values()).bit_length()
    for instruction, field in (case for case in cases if _built(env, case[0]) and past < 23):
        far = getattr(instruction, field) + (1 << env.random.randrange(past, 23))
        await _ends_with(env, Fault.ADDRESS, replace(instruction, **ALL_BANKS, **{field: far}))
    rows: dict[str, Any] = {"height": 2, "width": 2, "channels": env.target.cols + 1}
    for field in ("acc", "acc_tile", "acc_y", "acc_x") * (env.target.accumulator_rows < 1 << 15):
        far = 1 << env.random.randrange(env.target.accumulator_rows.bit_length(), 16)
        await _ends_with(
            env, Fault.ADDRESS, replace(Depthwise(**rows), **ALL_BANKS, **{field: far})
        )
    for idle in (Load(local_line=1 << 23), Post(output_y=1 << 23), Depthwise(acc_y=1 << 15)):
        await _ends_with(env, Fault.NONE, replace(idle, **ALL_BANKS))
    await env.check_stream(4)


@scenario
async def far_length(env: ScenarioEnv) -> None:
    """A run that is longer than any memory is not taken for one that just fills this one."""
    target = env.target
    past = (max(on_chip_sizes(target).values()) - 1).bit_length() + 1
    if target.weight_kib * KIB <= OUTPUT.address:  # else external memory ends first
        for bit in (past, 23) * (past <= 23):
            await _ends_with(env, Fault.ADDRESS, Load(space=Space.WEIGHTS, length=1 << bit))
    await env.check_stream(4)


@scenario
async def bank_not_named(env: ScenarioEnv) -> None:
    ports: list[tuple[Instruction, str]] = [
        (Load(), "write_banks"),
        (Store(external=OUTPUT.address), "read_banks"),
        (Pool(limit_y=1, limit_x=1), "read_banks"),
        (Pool(), "acc_banks"),
        (Post(), "acc_banks"),
        (Post(), "write_banks"),
        (Post(add=1), "read_banks"),
        (Vector(), "write_banks"),
        (Vector(a_mode=Mode.ROWS), "read_banks"),
        (Move(), "read_banks"),
        (Move(), "write_banks"),
        (Relative(), "acc_banks"),
    ]
    cases = [replace(i, **ALL_BANKS | {field: ALL_BANKS[field] - 1}) for i, field in ports]
    await _each_ends_with(env, Fault.ADDRESS, *(it for it in cases if _built(env, it)))


@scenario
async def fault_in_mid_job(env: ScenarioEnv) -> None:
    """A long job of the lanes runs out of the scratchpad, and leaves nothing for the next."""
    end = env.target.scratchpad_kib * KIB - env.random.randint(9, 24)
    reads = {"rows": 40, "channels": 5, "a": end, "a_row": 1, "a_mode": Mode.CHANNELS}
    jobs: list[tuple[Instruction, str]] = [
        (Post(width=40, add=1, output=end, output_x=1), "pool"),
        (Vector(**reads, steps=2, reduce=Reduce.MAX), "vector"),
        (Vector(**reads, biased=1, lookup=Lookup.WIDE), "vector"),
        (Move(transpose=1, width=40, channels=3, source=end, source_x=1), "move"),
        (Move(width=40, destination=env.random.randint(9, 24), destination_x=-1), "move"),
    ]
    for instruction, kind in jobs * env.setting.effort:
        if _built(env, instruction):
            await _ends_with(env, Fault.ADDRESS, replace(instruction, **ALL_BANKS))
            await env.check_stream(8, [kind])


@scenario
async def bus_error(env: ScenarioEnv) -> None:
    fields = {"external": UNMAPPED, "length": 300, "lines": 12, **ALL_BANKS}
    await _each_ends_with(env, Fault.BUS, Load(**fields), Store(**fields))
    await _launch(env, lost=True)
    await _expect(env, Fault.BUS, None, "a fetch")
    await env.check_stream(4)


@scenario
async def deadlock(env: ScenarioEnv) -> None:
    kinds = Store, Mix, Pool, Load
    cases = [kind(**{field: 1000}) for kind, field in zip(kinds, WAIT_FIELDS, strict=True)]
    await _each_ends_with(env, Fault.DEADLOCK, *cases)


@scenario
async def start_while_busy(env: ScenarioEnv) -> None:
    for _ in range(3 * env.setting.effort):
        await _interrupt_a_run(env)
        await env.driver.write_dword(Register.CONTROL, Control.START)
        await _expect(env, Fault.START_WHILE_BUSY, None, "a second start")
        await env.check_stream(4)


@scenario
async def reset_in_mid_run(env: ScenarioEnv) -> None:
    for _ in range(3 * env.setting.effort):
        await _interrupt_a_run(env)
        await env.driver.reset()
        assert await env.driver.read_dword(Register.STATUS) == 0
        assert not any((await env.driver.device.counters()).values())
        await env.check_stream(4)


@scenario
async def empty_program(env: ScenarioEnv) -> None:
    await env.driver.write_dword(Register.CONTROL, Control.START)
    await _expect(env, Fault.NONE, None, "no instructions")
    await env.check_stream(4)


async def _interrupt_a_run(env: ScenarioEnv) -> None:
    """Returns at a random moment of a run, whose last instruction outlasts the wait."""
    await _launch(env, encode([Load(space=Space.WEIGHTS, lines=2000)]), length=30)
    await env.driver.port.call(Command.WAIT, env.random.randrange(600))
    assert await env.driver.read_dword(Register.STATUS) == Status.BUSY
