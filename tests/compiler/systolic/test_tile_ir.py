"""The tile IR's text and checks, and a nest of two blocks."""

import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from systolab.compiler.kit import Constant, InputError
from systolab.compiler.systolic.emission.codegen import generate
from systolab.compiler.systolic.kit import systolic_backend
from systolab.compiler.systolic.tiles.text import format_tiles, parse_tiles
from systolab.sim.functional import execute

from .test_passes import CASES, PASSES, TARGET, context

FUSED = (Path(__file__).parent / "fused_nest.ir").read_text()
BYTES = np.arange(-128, 128)
TABLES = {"first": (~BYTES).astype(np.int8), "second": (BYTES // 2).astype(np.int8)}


def lowered(text, first="keep_on_chip"):
    """The binary that the passes from `first` on make of it."""
    function = parse_tiles(text, {name: Constant.of(it) for name, it in TABLES.items()})
    for name in PASSES[PASSES.index(first) :]:
        function = systolic_backend().passes[name].run(function, context())
    return generate(function, context())


@pytest.mark.parametrize("first", ["keep_on_chip", "lower_micro_kernels"])
def test_two_blocks_share_a_nest_and_the_tensor_between_them_never_leaves_the_chip(first):
    x = np.random.default_rng(0).integers(-60, 60, (7, 3)).astype(np.int8)
    w, v = (parse_tiles(FUSED).buffers[name].constant.array.astype(int) for name in "wv")
    t = ~(x @ w.T + 2 >> 2)
    binary = lowered(FUSED, first)
    (values,) = execute(binary, TARGET, [{"x": x}])
    np.testing.assert_array_equal(values.outputs["y"], np.clip(t @ v.T, 0, 127) // 2)
    np.testing.assert_array_equal(values.tensors["t"].values.reshape(7, 4), t)
    counts = Counter(type(it).__name__ for it in binary.instructions)
    assert (counts["Store"], counts["Table"]) == (3, 6)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("for i step 3", "for j step 3", "it has no axis j"),
        ("for i step 3", "for i step 4", "x.tile does not fit its slots"),
        ("of 12 at 64", "of 12 at 8", "x.tile and t overlap"),
        ("copy %x to %x.tile", "", "reads x.tile before it is written"),
        ("copy %y.tile to %y", "", "nothing writes the output y"),
        ("copy %y.tile to %y", "copy %y.sums to %y", "no copy from accumulators to external"),
        ("copy %w to %w.tile", "copy %v to %w.tile", "w.tile is not like v"),
        ("alloc %y.sums[i, k]", "", "y.sums is used where it is not allocated"),
        ("alloc %y.sums[i, k]", "alloc %t.sums[i, b]", "allocated twice"),
        ("alloc %x.tile[i, a] in 2 slots of 9 at 0", "alloc %x.tile[i, a]", "has slots"),
        ("input: %t[i, b]", "input: %t[i+1, b]", "an index goes outside t"),
        ("input: %t[i, b]", "input: %t[0, b]", "outside the window of t"),
        ("x=i channel=k depth=b", "x=i channel=k depth=k", "roles need an axis each"),
        ("x=i channel=k depth=b", "x=i filter=k", "line 48: there is no role filter"),
        ('"matmul" block %y', '"gemm" block %y', "gemm is no kernel of these: depthwise, matmul"),
        ('"matmul" block %y', '"matmul" as "post" block %y', "post is no kernel of these"),
        ('"matmul" block %y', '"matmul" as "pool" block %y', "pool has the operands input, output"),
        ('"low": 0', '"name": 0', "the call post is no instruction"),
        ("weights: %v.tile[k, b]", "", "matmul has the operands input, output, weights"),
        ("weights: %v.tile[k, b]", "weights: %v[k, b]", "needs its weights in the weights"),
        ("of 6 at 128", "of 6 at 1020", "y passes the end of the scratchpad"),
        ("-> (%y)", "-> (%t)", "t must lie in external memory"),
        ('"low": 0', '"lo": 0', "the call post is no instruction"),
    ],
)
def test_a_fault_in_the_text_is_named(old, new, fault):
    assert old in FUSED
    with pytest.raises(InputError, match=fault):
        lowered(FUSED.replace(old, new))


CHAINED = (CASES / "fuse_layers.expected").read_text()


def test_a_chain_keeps_its_halo_in_a_band():
    x = np.random.default_rng(0).integers(-40, 40, (200, 2)).astype(np.int8)
    t = np.lib.stride_tricks.sliding_window_view(x, 3, axis=0).sum(axis=-1)
    y = np.lib.stride_tricks.sliding_window_view(np.pad(t, ((1, 0), (0, 0))), 3, axis=0)[::2]
    binary = lowered(CHAINED)
    (values,) = execute(binary, TARGET, [{"x": x}])
    np.testing.assert_array_equal(values.outputs["y"], y.max(axis=-1))
    np.testing.assert_array_equal(values.tensors["t"].values.reshape(t.shape), t)
    assert 0 < sum(type(it).__name__ == "Move" for it in binary.instructions) < 10


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("step 4 delay 0", "step 4 delay 1", "reads rows of t before they are made"),
        ("step 4 delay 0", "step 3 delay 0", "the stripes over t do not keep pace"),
        ("step 4 delay 0", "step 0 delay 0", "its stripe is empty"),
        ("stripe i step 4", "stripe j step 4", "its stripe needs axes of its own"),
        ("stripe i step 4", "stripe c step 4", "a stripe must be one of pixels"),
        ("band %t of 64", "band %t of 9", "the band t needs 10 bytes"),
        ("band %t of 64", "band %x of 64", "nothing in it writes the band x"),
        ("band %t of 64", "band %y of 64", "the band y must lie in the scratchpad"),
        ("band %t of 64", "band %t of 65", "t passes the end of the scratchpad"),
        ("band %t of 64", "", "t passes the end of the scratchpad"),
        ("stripe i step 2 delay 0 of", "", "expected 'stripe'"),
    ],
)
def test_a_fault_in_a_chain_is_named(old, new, fault):
    assert old in CHAINED
    with pytest.raises(InputError, match=fault):
        lowered(CHAINED.replace(old, new))


def test_sums_that_an_inner_loop_would_write_over_are_refused():
    loop, alloc = "for b step 2 {", "alloc %y.sums[i, k]"
    early = FUSED.replace(alloc, "").replace(loop, f"{alloc} {loop}")
    lowered(early)
    twelve_tiles = early.replace(loop, "for b step 1 { for i step 1 {").replace("2}\n", "2} }\n")
    with pytest.raises(InputError, match="block y: the accumulators cannot keep its sums"):
        lowered(twelve_tiles)


def damaged(text, seed):
    """A word or a line is dropped, repeated, or replaced by another like it."""
    chance = random.Random(seed)
    pattern = chance.choice([r".*\n", r"%[\w.]+", r"-?\d+", r"\b[a-z]\b", r"\w+", r"[^\w\s]"])
    start = text.index("lowered")
    spans = [it.span() for it in re.compile(pattern).finditer(text, start)]
    (left, right), other = chance.choice(spans), slice(*chance.choice(spans))
    new = chance.choice(["", text[left:right] * 2, text[other], text[other], text[other]])
    return text[:left] + new + text[right:]


@pytest.mark.parametrize(
    "name",
    ["fused", pytest.param("fuse_layers", marks=pytest.mark.slow), "tile", "flatten_storage"],
)
def test_damaged_text_is_refused_or_means_what_it_says(name):
    text = FUSED if name == "fused" else (CASES / f"{name}.expected").read_text()
    outcomes = Counter()
    for seed in range(300):
        try:
            shown = format_tiles(parse_tiles(damaged(text, seed)))
            outcomes["parsed"] += 1
            assert format_tiles(parse_tiles(shown)) == shown
            after = {"fuse_layers": "keep_on_chip", "tile": "flatten_storage"}
            lowered(shown, after.get(name, "lower_micro_kernels"))
        except InputError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > 150 and outcomes["parsed"] > 30
