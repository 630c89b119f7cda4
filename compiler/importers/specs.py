"""One-layer models from a line of text: `conv2d:in=56x56x64,out=64,...` and `gemm:m=,n=,k=`."""

import re
from collections.abc import Mapping

from systolab.compiler.errors import InputError
from systolab.compiler.importers.model import Model
from systolab.compiler.importers.seeded import Padding, Pair, SeededNetwork
from systolab.compiler.tensor import DType

_TYPES = {
    "acts": {"int8": DType.I8, "int16": DType.I16},
    "weights": {"int8": DType.I8, "int4": DType.I4},
}
# Each key with its default; an empty one must be given.
_CONV2D = {
    "in": "",
    "out": "",
    "kernel": "3x3",
    "stride": "1",
    "pad": "same",
    "dilation": "1",
    "groups": "1",
}
_GEMM = {"m": "", "n": "", "k": ""}


def conv2d_model(text: str, batch: int, seed: int) -> Model:
    spec = _Spec(text, _CONV2D, "conv2d:in=56x56x64,out=64,kernel=3x3,stride=1,pad=same")
    network = spec.network("conv2d", seed)
    y = network.conv(
        "conv2d",
        network.input("input", (batch, *spec.numbers("in", {3}, "HxWxC"))),
        spec.number("out"),
        spec.pair("kernel"),
        spec.pair("stride"),
        spec.padding(),
        dilation=spec.pair("dilation"),
        groups=spec.number("groups"),
    )
    return Model(network.finish(y), f"conv2d:{text}")


def gemm_model(text: str, batch: int, seed: int) -> Model:
    """An [m, k] input times constant [k, n] weights. A batch makes m that many times greater."""
    spec = _Spec(text, _GEMM, "gemm:m=64,n=64,k=64")
    network = spec.network("gemm", seed)
    x = network.input("input", (batch * spec.number("m"), spec.number("k")))
    return Model(network.finish(network.dense("gemm", x, spec.number("n"))), f"gemm:{text}")


class _Spec:
    def __init__(self, text: str, keys: Mapping[str, str], example: str) -> None:
        defaults = {**keys, **dict.fromkeys(_TYPES, "int8")}
        given: dict[str, str] = {}
        for item in filter(str.strip, text.lower().split(",")):
            key, equals, value = map(str.strip, item.partition("="))
            if not equals:
                raise InputError(f"{item!r} is not KEY=VALUE; a layer is written like {example}")
            if key not in defaults:
                raise InputError(f"there is no key {key!r}; the keys are {', '.join(defaults)}")
            if key in given:
                raise InputError(f"{key} is given twice")
            given[key] = value
        self._values = defaults | given
        if missing := [key for key, value in self._values.items() if not value]:
            raise InputError(f"it needs {' and '.join(missing)}, as in {example}")

    def network(self, name: str, seed: int) -> SeededNetwork:
        for key, types in _TYPES.items():
            if self._values[key] not in types:
                raise InputError(f"{key} is {' or '.join(types)}, not {self._values[key]!r}")
        chosen = {key: types[self._values[key]] for key, types in _TYPES.items()}
        return SeededNetwork(name, seed, **chosen)

    def numbers(self, key: str, counts: set[int], form: str, least: int = 1) -> tuple[int, ...]:
        parts = re.split(r"\s*[x×]\s*", self._values[key])
        if len(parts) in counts and all(re.fullmatch(r"\d{1,9}", part) for part in parts):
            numbers = tuple(map(int, parts))
            if min(numbers) >= least:
                return numbers
        raise InputError(f"{key} is {form}, from {least} up, not {self._values[key]!r}")

    def number(self, key: str) -> int:
        return self.numbers(key, {1}, "a whole number")[0]

    def pair(self, key: str) -> Pair:
        numbers = self.numbers(key, {1, 2}, "N or HxW")
        return numbers[0], numbers[-1]

    def padding(self) -> Padding:
        if self._values["pad"] == "same":
            return "same"
        if self._values["pad"] == "valid":
            return 0, 0, 0, 0
        pads = self.numbers("pad", {1, 2, 4}, "same, valid, N, HxW or TOPxBOTTOMxLEFTxRIGHT", 0)
        return tuple(pad for pad in pads for _ in range(4 // len(pads)))
