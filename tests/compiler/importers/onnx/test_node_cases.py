"""ONNX's own single-node cases of every operator that is imported: as they are, and in QDQ form.

Those operands after the first that must be constant become initialisers, as in any static model.
`pytest -m slow -s` on this file prints the counts.
"""

import contextlib
import importlib
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import systolab
from systolab.compiler.errors import InputError
from systolab.compiler.importers.onnx import import_as_written
from systolab.compiler.importers.onnx.network import KINDS
from systolab.sim.golden import evaluate

SAMPLE = (
    "add averagepool batch_normalization clip conv convinteger convtranspose cumsum "
    "dequantizelinear einsum gather gatherelements gathernd gemm groupnormalization "
    "layernormalization lrn matmul matmulinteger mod pad qlinearconv qlinearmatmul "
    "quantizelinear reducemean scatternd slice softmax spacetodepth split topk"
)
WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
BINARY = ("Add", "Sub", "Mul", "MatMul", "Concat", "Sum", "Max", "Min", "Mean", "Einsum")


@cache
def cases(whole):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if whole:
            node_cases.collect_testcases()
        for module in SAMPLE.split():
            importlib.import_module(f"{node_cases.__name__}.{module}")
    return [
        case
        for case in node_cases._NodeTestCases
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in KINDS
        and "_expanded" not in case.name
    ]


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def variable_forms(model, inputs):
    """The model and its feed, with ever more of the last operands made constant."""
    names = [item.name for item in model.graph.input]
    for kept in range(len(names), 0, -1) or [0]:
        proto = onnx.ModelProto.FromString(model.SerializeToString())
        for name, value in zip(names[kept:], inputs[kept:], strict=True):
            proto.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        del proto.graph.input[kept:]
        yield proto, dict(zip(names[:kept], inputs, strict=False))


def in_qdq_form(model, inputs, wanted):
    """With int8 data, weights and first result; None if those are not finite float32."""
    (node,), names = model.graph.node, [item.name for item in model.graph.input]
    ends = [*inputs[:1], wanted[0]]
    if model.opset_import[0].version < 10 or not inputs:
        return None
    if not all(isinstance(x, np.ndarray) and x.dtype == np.float32 and x.size for x in ends):
        return None
    if not all(np.isfinite(x).all() for x in ends):
        return None
    nodes, constants, feed = [], [], {}

    def parameters(name, x):
        low, high = min(x.min(), 0), max(x.max(), 0)
        scale = np.float32((high - low) / 253.7 or 1)
        zero_point = np.int8(round(-127 - low / scale))
        for key, value in (("scale", scale), ("zero", zero_point)):
            constants.append(numpy_helper.from_array(np.array(value), f"{name}.{key}"))
        return scale, zero_point, [f"{name}.scale", f"{name}.zero"]

    for at, (name, x) in enumerate(zip(names, map(np.asarray, inputs), strict=True)):
        is_data = at == 0 or node.op_type in BINARY
        if x.size and (is_data or (at == 1 and node.op_type in WEIGHTED)):
            scale, zero_point, operands = parameters(name, x)
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", *operands], [name]))
            name, x = f"{name}.q", np.asarray(np.rint(x / scale) + zero_point).astype(np.int8)
        if is_data:
            feed[name] = x
        else:
            constants.append(numpy_helper.from_array(x, name))
    result = model.graph.output[0].name
    last = helper.make_node("QuantizeLinear", [result, *parameters(result, wanted[0])[2]], ["q"])
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name="q")]
    graph = helper.make_graph([*nodes, node, last], "qdq", declared, outputs, constants)
    opset = model.opset_import[0].version
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return proto, feed


def reference(proto, feed):
    """onnx.reference has no DequantizeLinear before opset 19, so it runs node by node.

    None if a float result is not finite, which leaves its integers undefined.
    """
    values = {**{it.name: numpy_helper.to_array(it) for it in proto.graph.initializer}, **feed}
    for node in proto.graph.node:
        opset = max(proto.opset_import[0].version, 21 * node.op_type.endswith("uantizeLinear"))
        given = {name: values[name] for name in node.input if name}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "one", declared, outputs)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, given)
        values |= {it.name: np.asarray(x) for it, x in zip(outputs, results, strict=True)}
        if not all(np.isfinite(values[it.name].astype(float)).all() for it in outputs):
            return None
    return [values[item.name] for item in proto.graph.output]


def outputs_of(proto, feed, path, compiled=False):
    model = import_as_written(proto.SerializeToString(), path)
    if model.estimate_only:
        raise InputError(model.estimate_only)
    sample = {k: np.asarray(x).astype(model.graph.types[k].dtype.numpy) for k, x in feed.items()}
    if compiled and sample and not any(np.isnan(x).any() for x in sample.values()):
        assert systolab.run(model, inputs=sample, on="model", reference=False).failures == ()
    tensors = evaluate(model.graph, sample)
    return [tensors[name] for name in model.graph.outputs]


def agree(got, wanted, steps=0):
    """Floats of 16 bits are worked on in 32, so they agree to their own precision."""
    for ours, theirs in zip(got, map(np.asarray, wanted), strict=True):
        is_float = "float" in theirs.dtype.name
        rtol = {"float16": 4e-3, "bfloat16": 3e-2}.get(theirs.dtype.name, 1e-3) * is_float
        atol = 1e-5 if theirs.dtype.itemsize > 2 and is_float else rtol * (rtol > 1e-3) + steps
        held_as_it_is = theirs.dtype.kind in "biuf" and theirs.dtype.name not in WIDENED
        if ours.shape != theirs.shape or (held_as_it_is and ours.dtype != theirs.dtype):
            return False
        if not np.allclose(ours.astype(float), theirs.astype(float), rtol, atol, equal_nan=True):
            return False
    return True


WIDENED = ("float16", "float64", "uint32", "float8_e5m2")  # types that the graph IR lacks


def verdicts(case, path, compiled):
    """For each form: right, wrong, or why it is refused."""
    inputs, wanted = map(arrays, case.data_sets[0])
    if not all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *wanted)):
        yield "as it is", "refused: a sequence or an optional value"
        return
    for proto, feed in variable_forms(case.model, inputs):
        try:
            verdict = "right" if agree(outputs_of(proto, feed, path, compiled), wanted) else "wrong"
            break
        except InputError as error:
            verdict = f"refused: {error}"
    yield "as it is", verdict
    if (wrapped := in_qdq_form(case.model, inputs, wanted)) and (wanted := reference(*wrapped)):
        try:
            got = outputs_of(*wrapped, path, compiled)
        except InputError as error:
            yield "in QDQ form", f"refused: {error}"
        else:
            yield "in QDQ form", "right" if agree(got, wanted, steps=1) else "wrong"


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_none_is_wrong_and_nine_in_ten_are_right(tmp_path, whole):
    found = {
        (case.name, form): verdict
        for case in cases(whole)
        for form, verdict in verdicts(case, tmp_path / "case.onnx", compiled=whole)
    }
    counts = Counter((form, verdict.partition(":")[0]) for (_, form), verdict in found.items())
    print(*sorted(counts.items()), sep="\n")
    assert [key for key, verdict in found.items() if verdict == "wrong"] == []
    right = list(found.values()).count("right")
    assert right >= 0.9 * len(found) > (1200 if whole else 300)


def other_values(formal, node):
    """Values for an attribute, beside its default and the one that the case has."""
    given = next(
        (helper.get_attribute_value(it) for it in node.attribute if it.name == formal.name), None
    )
    match formal.type.name:
        case "INT":
            return [0, 1, 2, -1]
        case "FLOAT":
            return [0.375]
        case "STRING":
            return ["nonsense"]
        case "INTS" if given:
            return [[it + 1 for it in given], given[::-1]]
        case "INTS":
            return [[2, 1], [1, 0, 0, 1], [0]]
    return []


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_attribute_of_each_schema_is_followed_or_refused(tmp_path, whole):
    """Each in turn takes other values. What is not refused must then equal onnx.reference."""
    tried, wrong, right = Counter(), [], 0
    for case in cases(whole):
        (node,), (inputs, wanted) = case.model.graph.node, map(arrays, case.data_sets[0])
        if not all(isinstance(x, np.ndarray) and 0 < x.size < 2000 for x in (*inputs, *wanted)):
            continue
        if any(
            x.dtype.name not in ("float32", "int64", "int8", "uint8") for x in (*inputs, *wanted)
        ):
            continue
        tried[node.op_type] += 1
        if tried[node.op_type] > (6 if whole else 1):
            continue
        *_, (model, feed) = variable_forms(case.model, inputs)
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
        for formal in schema.attributes.values():
            # Neither runtime has both; test_recurrent.py compares them through transposes.
            if formal.name == "clip" and any(it.name == "layout" and it.i for it in node.attribute):
                continue
            for value in other_values(formal, node):
                proto = onnx.ModelProto.FromString(model.SerializeToString())
                attributes = proto.graph.node[0].attribute
                others = [it for it in attributes if it.name != formal.name]
                del attributes[:]
                attributes.extend([*others, helper.make_attribute(formal.name, value)])
                try:
                    got = outputs_of(proto, feed, tmp_path / "case.onnx")
                except InputError:
                    continue
                if value != "nonsense" and agrees_with_a_runtime(got, proto, feed):
                    right += 1
                elif (node.op_type, formal.name) not in WITHOUT_EFFECT:
                    wrong.append((case.name, formal.name, value))
    assert not wrong, "\n".join(map(str, wrong))
    assert right > (700 if whole else 80)


WITHOUT_EFFECT = {("Cast", "round_mode"), ("CastLike", "round_mode")}


def agrees_with_a_runtime(got, proto, feed):
    """Each of the two has gaps and faults, so either will do."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, proto.ir_version = 4, 10
    for item in proto.graph.output:
        item.ClearField("type")
    for run in (
        lambda: reference(proto, feed),
        lambda: onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed),
    ):
        with contextlib.suppress(Exception):
            if agree(got, run()):
                return True
    return False
