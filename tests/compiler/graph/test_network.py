"""The public builder, against plain numpy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from systolab.compiler.errors import InputError
from systolab.compiler.graph.macs import layer_macs
from systolab.compiler.graph.network import Network
from systolab.sim.golden import evaluate


def random(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape)


def run(graph, x):
    return evaluate(graph, {graph.inputs[0]: x.astype(np.int8)})[graph.outputs[0]]


def test_a_dense_layer_gives_numpys_product_as_int32():
    x, w, net = random(7, 13), random(13, 17), Network()
    graph = net.finish(net.dense(net.input(x.shape), w))
    np.testing.assert_array_equal(run(graph, x), np.int32(x @ w), strict=True)
    assert layer_macs(graph) == {"dense": 1547}


def test_a_convolution_gives_numpys_sums():
    x, w, bias, net = random(2, 9, 8, 5), random(7, 3, 3, 5), random(7), Network()
    y = net.conv2d(net.input(x.shape), w, bias, stride=(1, 2), pad="same", zero_point=3)
    windows = sliding_window_view(np.pad(x - 3, [(0, 0), (1, 1), (0, 1), (0, 0)]), (3, 3), (1, 2))
    want = np.einsum("nyxcrs,krsc->nyxk", windows[:, :, ::2], w) + bias
    np.testing.assert_array_equal(run(net.finish(y), x), want)


def test_a_rescale_joins_its_layer_in_the_form_that_importers_make():
    x, w, net = random(4, 6), random(6, 3), Network()
    graph = net.finish(net.rescale(net.dense(net.input(x.shape), w), 1 / 256, relu=True))
    assert [node.op for node in graph.nodes] == ["reshape", "conv2d", "rescale", "clamp", "reshape"]
    assert len({node.layer for node in graph.nodes}) == 1
    np.testing.assert_array_equal(run(graph, x), np.clip((x @ w + 128) >> 8, 0, 127))


def test_a_residual_block_with_pools():
    x, net = random(1, 4, 4, 2), Network()
    image = net.input(x.shape)
    copy = net.rescale(net.depthwise_conv2d(image, np.full((1, 1, 2), 2)), 0.5)
    total = net.add(image, copy, scales=(0.25, 0.75), relu=True)
    y = net.op("reshape", net.average_pool(net.max_pool(total, 2), 2), shape=(2,))
    pooled = x.clip(0).reshape(2, 2, 2, 2, 2).max((1, 3))
    np.testing.assert_array_equal(run(net.finish(y), x), (pooled.sum((0, 1)) + 2) // 4)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda net, x: net.conv2d(x, np.ones((2, 3, 3, 3))), "needs integers, not float64"),
        (lambda net, x: net.conv2d(x, np.full((2, 3, 3, 3), 200)), "200 do not fit i8"),
        (lambda net, x: net.conv2d(x, random(3, 3, 3)), r"must be \[K, R, S, C\]"),
        (lambda net, x: net.conv2d(x, random(2, 3, 3, 4)), "differ in channels"),
        (lambda net, x: net.conv2d(x, random(2, 3, 3, 3), pad="full"), "pad is"),
        (lambda net, x: net.conv2d(x, random(2, 3, 3, 3), stride=0), "positive"),
        (lambda net, x: net.conv2d(random(1, 8, 8, 3), random(2, 3, 3, 3)), "no tensor"),
        (lambda net, x: net.dense(x, random(4, 2)), "cannot be multiplied"),
        (lambda net, x: net.rescale(x, -1), "out of range"),
        (lambda net, x: net.input(random(2, 2)), "x.shape"),
        (lambda net, x: net.input((2,), "int7"), "no element type"),
        (lambda net, x: net.op("gelu", x), "no such operator"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    net = Network()
    with pytest.raises(InputError, match=words):
        mistake(net, net.input((1, 8, 8, 3)))
