"""Trains `zoo:digits` on scikit-learn's handwritten digits, quantises it, and saves it.

Run it as `.venv/bin/python scripts/train_digits.py`. The pictures are E. Alpaydin and C. Kaynak's
"Optical Recognition of Handwritten Digits" (UCI Machine Learning Repository, CC BY 4.0).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

from systolab.compiler.importers import digits
from systolab.compiler.tensor import Array
from systolab.sim.golden import evaluate

EPOCHS, BATCH, HELD_OUT = 30, 32, 360
BUNDLED = (7, 2, 1, 0, 4, 9, 5, 6, 3, 8)


class Layer:
    """A square convolution. With a window as large as its input, it is a dense layer."""

    def __init__(self, weights: Array, stride: int, pad: int, relu: bool) -> None:
        self.weights, self.bias = weights, np.zeros(len(weights))
        self.stride, self.pad, self.relu = stride, pad, relu
        self._velocities = np.zeros_like(self.weights), np.zeros_like(self.bias)

    def forward(self, x: Array) -> Array:
        self._padded = np.pad(x, ((0, 0), (self.pad,) * 2, (self.pad,) * 2, (0, 0)))
        windows = sliding_window_view(self._padded, self.weights.shape[1:], (1, 2, 3))
        self._windows = windows[:, :: self.stride, :: self.stride, 0]
        y = np.tensordot(self._windows, self.weights, ((3, 4, 5), (1, 2, 3))) + self.bias
        self.output: Array = np.maximum(y, 0) if self.relu else y
        return self.output

    def backward(self, gradient: Array, rate: float) -> Array:
        """Takes one step of descent with momentum, and gives the gradient at the input."""
        if self.relu:
            gradient = gradient * (self.output > 0)
        result = np.zeros_like(self._padded)
        span = gradient.shape[1] * self.stride
        for r, s in np.ndindex(self.weights.shape[1:3]):
            taps = result[:, r : r + span : self.stride, s : s + span : self.stride]
            taps += gradient @ self.weights[:, r, s]
        slopes = np.tensordot(gradient, self._windows, ((0, 1, 2),) * 2), gradient.sum((0, 1, 2))
        for value, velocity, slope in zip(
            (self.weights, self.bias), self._velocities, slopes, strict=True
        ):
            velocity[...] = 0.9 * velocity + slope + 1e-3 * value
            value -= rate * velocity
        inside = slice(self.pad, result.shape[1] - self.pad)
        return result[:, inside, inside]


def untrained(generator: np.random.Generator) -> dict[str, Layer]:
    def draw(*shape: int) -> Array:
        return generator.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    layers, side, channels = {}, 8, 1
    for name, (filters, stride) in digits.CONVOLUTIONS.items():
        layers[name] = Layer(draw(filters, 3, 3, channels), stride, pad=1, relu=True)
        side, channels = side // stride, filters
    return layers | {"logits": Layer(draw(10, side, side, channels), 1, pad=0, relu=False)}


def predict(layers: dict[str, Layer], x: Array) -> Array:
    for layer in layers.values():
        x = layer.forward(x)
    return x.reshape(len(x), 10)


def train(images: Array, labels: Array, generator: np.random.Generator) -> dict[str, Layer]:
    layers = untrained(generator)
    for epoch in range(EPOCHS):
        for batch in np.array_split(generator.permutation(len(images)), len(images) // BATCH):
            logits = predict(layers, images[batch])
            odds = np.exp(logits - logits.max(1, keepdims=True))
            error = odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[batch]]
            gradient = error.reshape(-1, 1, 1, 10) / len(batch)
            for layer in reversed(layers.values()):
                gradient = layer.backward(gradient, 0.03 * (1 - epoch / EPOCHS))
    return layers


def quantise(layers: dict[str, Layer], calibration: Array) -> dict[str, Array]:
    """Symmetric weights with a scale for each filter; activations over the range that they took."""
    predict(layers, calibration)
    data, input_scale = {}, digits.INPUT_SCALE
    for name, layer in layers.items():
        scales = np.abs(layer.weights).max((1, 2, 3)) / 127
        weights = np.rint(layer.weights / scales[:, None, None, None]).astype(np.int8)
        low, high = min(layer.output.min(), 0), layer.output.max()
        scale = (high - low) / 255
        parts = {
            "weights": weights if layer.relu else weights.reshape(len(weights), -1),
            "weight_scales": scales,
            "bias": np.rint(layer.bias / (input_scale * scales)).astype(np.int32),
            "scale": scale,
            "zero_point": round(-128 - low / scale),
        }
        data |= {f"{name}.{part}": np.asarray(value) for part, value in parts.items()}
        input_scale = scale
    return data


def main() -> None:
    generator = np.random.default_rng(0)
    dataset = load_digits()
    images, labels = dataset.images[..., None] / 16, dataset.target
    test, training = np.split(generator.permutation(len(images)), [HELD_OUT])
    layers = train(images[training], labels[training], generator)

    pixels = (np.rint(images / digits.INPUT_SCALE) + digits.INPUT_ZERO_POINT).astype(np.int8)
    bundled = [test[labels[test] == digit][0] for digit in BUNDLED]
    data = quantise(layers, images[training])
    data |= {"images": pixels[bundled], "labels": labels[bundled]}
    np.savez_compressed(digits.DATA, allow_pickle=False, **data)

    results = {
        "float": predict(layers, images[test]),
        "int8": evaluate(digits.digits_model(HELD_OUT).graph, {"image": pixels[test]})["logits"],
    }
    for kind, logits in results.items():
        print(
            f"{kind}: {(logits.argmax(1) == labels[test]).sum()} of {HELD_OUT} held out are right"
        )


if __name__ == "__main__":
    main()
