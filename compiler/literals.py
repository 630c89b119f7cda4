"""Names and constants, as the texts of both IRs spell them. Values and quoted names are JSON.

A constant of more than `INLINE_ELEMENTS` is external: its values are kept beside the text.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.tensor import Array, Constant, DType, TensorType

INLINE_ELEMENTS = 32
BARE_NAME = r"[\w./-]+"


def format_name(name: str) -> str:
    return "%" + (name if re.fullmatch(BARE_NAME, name) else json.dumps(name))


def format_names(names: Iterable[str]) -> str:
    return ", ".join(map(format_name, names))


def is_external(constant: Constant) -> bool:
    return constant.type.size > INLINE_ELEMENTS


def format_values(constant: Constant) -> str:
    """An external constant is not read."""
    return "external" if is_external(constant) else json.dumps(constant.array.ravel().tolist())


def inline_constant(type_: TensorType, values: Sequence[object]) -> Constant:
    """Raises ValueError unless the values are exactly those of a tensor of that type."""
    if len(values) != type_.size:
        raise ValueError(f"{type_} has {type_.size} values, not {len(values)}")
    if type_.dtype is not DType.F32:
        low, high = type_.dtype.limits
        if not all(isinstance(value, int) and low <= value <= high for value in values):
            raise ValueError(f"a value does not fit {type_.dtype}")
    return Constant.of(np.array(values, type_.dtype.numpy).reshape(type_.shape), type_.dtype)


def external_constant(name: str, type_: TensorType, given: Mapping[str, Constant]) -> Constant:
    """Raises ValueError if it has another type. One that is not given fails only when read."""

    def missing() -> Array:
        raise InputError(f"the values of the external constant {name!r} were not given")

    constant = given.get(name) or Constant(type_, missing)
    if constant.type != type_:
        raise ValueError(f"the values of {name} are {constant.type}, not {type_}")
    return constant
