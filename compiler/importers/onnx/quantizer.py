"""Quantises a float ONNX model with onnxruntime's quantiser, and measures what that costs."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from systolab.compiler.errors import InputError, ToolError
from systolab.compiler.importers.model import Sample
from systolab.compiler.tensor import Array

_PER_CHANNEL_OPSET = 13
_SILENT = 4  # onnxruntime's severity: fatal errors only


class FloatReference:
    """Runs the float model, in batches of the size that the file has."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _session(self) -> Any:
        return _open_session(str(self._path))

    def __call__(self, sample: Sample) -> list[Array]:
        with _running_onnxruntime():
            first = self._session.get_inputs()[0]
            given, own = sample[first.name].shape[:1], first.shape[:1]
            if not own or not isinstance(own[0], int) or own[0] in (-1, 0, *given):
                return list(self._session.run(None, dict(sample)))
            parts = [
                self._session.run(None, {k: v[at : at + own[0]] for k, v in sample.items()})
                for at in range(0, given[0], own[0])
            ]
            return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]


def quantize(path: Path, samples: Sequence[Sample]) -> bytes:
    """The model in QDQ form: int8 activations, and int8 weights with a scale for each filter."""
    with _running_onnxruntime(), tempfile.TemporaryDirectory() as folder:
        model = onnx.load(path)
        if any(
            o.domain in ("", "ai.onnx") and o.version < _PER_CHANNEL_OPSET
            for o in model.opset_import
        ):
            model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        _make_initializers_constant(model)
        folded, result = Path(folder, "folded.onnx"), Path(folder, "quantized.onnx")
        _open_session(model.SerializeToString(), save_as=folded)  # folds batch norms and pads
        model = onnx.load(folded)
        _flatten_biases(model)
        onnx.save(model, folded)
        kinds = {node.op_type for node in model.graph.node}
        quantization.quantize_static(
            folded,
            result,
            _Calibration(samples),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted(kinds - {"Shape", "Cast", "Constant"}),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return result.read_bytes()


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self._samples, None)


def _flatten_biases(model: onnx.ModelProto) -> None:
    """The quantiser fails on a Gemm's bias of shape [1, N], which its own folding leaves."""
    biases = {
        name for node in model.graph.node if node.op_type == "Gemm" for name in node.input[2:]
    }
    for tensor in model.graph.initializer:
        if tensor.name in biases and len(tensor.dims) == 2 and tensor.dims[0] == 1:
            del tensor.dims[0]
    del model.graph.value_info[:]


def _make_initializers_constant(model: onnx.ModelProto) -> None:
    """Old files list them as inputs too, which onnxruntime then declines to fold."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [item for item in model.graph.input if item.name not in constants]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)


def _open_session(model: str | bytes, save_as: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _SILENT
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(save_as or "")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@contextlib.contextmanager
def _running_onnxruntime() -> Iterator[None]:
    """Keeps it from printing. Its errors share no base class but Exception."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except MemoryError:
        raise ToolError("onnxruntime ran out of memory") from None
    except Exception as error:
        raise InputError(f"onnxruntime cannot take it: {error}") from None
    finally:
        logging.disable(level)
