"""The groups of graph operators that the accelerator takes, and their limits."""

from systolab.compiler.kit import Backend, DType, Form, Match, Target, op, requires

_ACTIVATIONS = (DType.I8, DType.I16)


def _types(match: Match) -> set[DType]:
    return {match.type(name).dtype for name in (*match.inputs, match.output)}


@requires("its weights and bias are constants")
def constant_weights(match: Match, target: Target) -> bool:
    return all(map(match.is_constant, match.nodes[0].inputs[1:]))


@requires("its input is int8 or int16, and its output signed")
def signed_activations(match: Match, target: Target) -> bool:
    source = match.type(match.nodes[0].inputs[0]).dtype
    return source in _ACTIVATIONS and _types(match) <= {*_ACTIVATIONS, DType.I32, DType.I48}


@requires("its tensors are int8 or int16")
def narrow(match: Match, target: Target) -> bool:
    return _types(match) <= set(_ACTIVATIONS)


@requires("its tensors are int8")
def int8_only(match: Match, target: Target) -> bool:
    return _types(match) == {DType.I8}


@requires("both factors are int8, and its output is int8 or int32")
def int8_factors(match: Match, target: Target) -> bool:
    factors = {match.type(name).dtype for name in match.nodes[0].inputs}
    return factors == {DType.I8} and _types(match) <= {DType.I8, DType.I32}


@requires("int16 values come with the int16 extension (add it to --set extensions)")
def int16_built(match: Match, target: Target) -> bool:
    return DType.I16 not in _types(match) or "int16" in target.extensions


@requires("4-bit weights come with the int4 extension (add it to --set extensions)")
def int4_built(match: Match, target: Target) -> bool:
    weights = match.type(match.nodes[0].inputs[1]).dtype
    return weights is not DType.I4 or "int4" in target.extensions


@requires("double rounding comes with the doubleround extension (add it to --set extensions)")
def doubleround_built(match: Match, target: Target) -> bool:
    roundings = {node.attrs["rounding"] for node in match.every("rescale")}
    return "double" not in roundings or "doubleround" in target.extensions


@requires("one operand is a single constant number")
def by_one_number(match: Match, target: Target) -> bool:
    operands = [node.inputs[0] for node in match.every("rescale")]
    return any(match.is_constant(name) and match.type(name).size == 1 for name in operands)


@requires("it keeps the last axis")
def keeps_channels(match: Match, target: Target) -> bool:
    last = len(match.type(match.nodes[0].output).shape) - 1
    return all(node.attrs["axis"] != last for node in match.every("reduce_sum"))


def _requantized(form: Form) -> Form:
    return form.then("rescale").optional("clamp")


def add_patterns(backend: Backend) -> None:
    for name in ("conv2d", "depthwise_conv2d"):
        rules = constant_weights, signed_activations, int16_built, int4_built, doubleround_built
        backend.add_pattern(name, _requantized(op(name)) | op(name), *rules)
    backend.add_pattern(
        "matmul", _requantized(op("matmul")) | op("matmul"), int8_factors, doubleround_built
    )
    widened = op("rescale", dtype=DType.I32)
    operand = widened.then("rescale", DType.I32) | widened
    backend.add_pattern(
        "add", _requantized(op("add", operand, operand)), int8_only, doubleround_built
    )
    for name in ("sub", "mul"):  # with one number they are functions of a byte: tables
        form = _requantized(op(name, operand, operand))
        backend.add_pattern(name, form, by_one_number, int8_only, light=True)
    total = widened.then("reduce_sum").optional("reduce_sum")
    backend.add_pattern(
        "mean", _requantized(total), narrow, keeps_channels, int16_built, doubleround_built
    )
    backend.add_pattern("avg_pool2d", op("avg_pool2d").optional("clamp"), narrow, int16_built)
    backend.add_pattern("max_pool2d", op("max_pool2d").optional("clamp"), narrow, int16_built)
    backend.add_pattern("table", op("table"), int8_only, light=True)
    backend.add_pattern(
        "rescale", op("rescale"), narrow, int16_built, doubleround_built, light=True
    )
    for name in ("clamp", "pad", "slice", "concat"):
        backend.add_pattern(name, op(name), narrow, int16_built, light=True)
    backend.add_pattern("reshape", op("reshape"), light=True)
