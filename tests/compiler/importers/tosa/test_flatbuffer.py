import contextlib
import random

import numpy as np
import pytest

from systolab.compiler.errors import CheckError, InputError
from systolab.compiler.importers.tosa import import_tosa
from systolab.compiler.importers.tosa.flatbuffer import read_flatbuffer
from systolab.sim.golden import evaluate

CONV2D, CLAMP, ABS, CAST, CONST, COND_IF, ARGMIN = 3, 11, 32, 65, 67, 70, 101
I4, I8, I32 = 2, 3, 5
TENSORS = [
    ("x", (1, 1, 1, 3), I8),
    ("clamped", (1, 1, 1, 3), I8),
    ("w", (1, 1, 1, 3), I4, b"\xe1\x03"),
    ("b", (1,), I32, b"\x64\0\0\0"),
    ("x_zp", (1,), I8, b"\x01"),
    ("w_zp", (1,), I4, b"\0"),
    ("y", (1, 1, 1, 1), I32),
]
OPERATORS = [  # the convolution comes before what it reads
    (
        CONV2D,
        {0: (0, 0, 0, 0), 1: (1, 1), 2: (1, 1), 4: I32},
        ("clamped", "w", "b", "x_zp", "w_zp"),
        "y",
    ),
    (CLAMP, {0: b"\xfb", 1: b"\x05"}, "x", ["clamped"]),
    *((CONST, {}, (), [name]) for name in ("w", "b", "x_zp", "w_zp")),
]


@pytest.mark.parametrize("version", [(1, 0, 0), (1, 0, 2), (1, 1, 0)])
def test_operators_in_any_order_with_packed_weights(flatbuffer, version):
    graph = import_tosa(flatbuffer(OPERATORS, TENSORS, version=version), "net").graph
    y = evaluate(graph, {"x": np.array([[[[2, -9, 9]]]], np.int8)})["y"]
    assert y.item() == 100 + (2 - 1) * 1 + (-5 - 1) * -2 + (5 - 1) * 3


@pytest.mark.parametrize("version", [(0, 80, 0), (2, 0, 0), (1, 2, 0)])
def test_other_versions_are_refused(flatbuffer, version):
    found = ".".join(map(str, version))
    with pytest.raises(InputError, match=f"version {found} .* are 1.0 and 1.1 draft"):
        read_flatbuffer(flatbuffer(OPERATORS, TENSORS, version=version))


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ([(ARGMIN, {}, "x", "y")], r"operator 0 \(y\): tosa.argmin is new in TOSA 1.1"),
        ([(CAST, {0: 1}, "x", "y")], "an unsigned cast is new in TOSA 1.1"),
        ([(500, {}, "x", "y")], "number 500 is not an operator"),
        ([(ABS, {}, "q", "y")], "no tensor 'q'"),
        ([(ABS, {}, "b", "y")], "'b' is neither an input nor a result"),
        ([(ABS, {}, "x", "y"), (ABS, {}, "x", "y")], "'y' is defined twice"),
        ([(ABS, {}, "b", "y"), (ABS, {}, "y", "b")], "a cycle"),
        ([(CONST, {}, "", "y")], "'y' is tensor<1x1x1x1xi32>, but has 0 bytes"),
        ([(COND_IF, {0: "main", 1: "main"}, "x", "y")], "nested more than 64 deep|damaged"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(flatbuffer, operators, message):
    with pytest.raises(InputError, match=message):
        read_flatbuffer(flatbuffer(operators, TENSORS))


def test_a_file_cut_short_is_refused(flatbuffer):
    data = flatbuffer(OPERATORS, TENSORS)
    for length in range(8, len(data) - 8, 7):
        with pytest.raises(InputError, match="cut short"):
            read_flatbuffer(data[:length])


def fuzz(files, rounds, seed):
    rng, imported = random.Random(seed), 0
    for _ in range(rounds):
        data = bytearray(rng.choice(files))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 4, 127, 255, rng.randrange(256)])
        with contextlib.suppress(InputError, CheckError):
            imported += bool(import_tosa(bytes(data), "fuzz"))
    return imported


def test_a_damaged_file_gives_a_model_or_a_clear_error(flatbuffer):
    assert 50 < fuzz([flatbuffer(OPERATORS, TENSORS)], 1500, seed=0) < 750
