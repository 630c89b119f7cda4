"""Adds to a result what quantising cost it, and how often it names the right class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolab.api.progress import Progress, Report
from systolab.compiler.importers.model import LayerValues, Model, Sample
from systolab.compiler.tensor import Array
from systolab.sim.accuracy import Outputs, accuracy
from systolab.sim.golden import evaluate_in_turn
from systolab.sim.reference.noise import decibels, energies, noisiest
from systolab.sim.results.result import Result

NOISE_SAMPLES = 8


def with_accuracy(
    result: Result,
    model: Model,
    samples: Sequence[Sample],
    outputs: Outputs,
    labels: Array | None,
    report: Report,
) -> Result:
    exact = _float_outputs(model, samples, report)
    scored = None if labels is None else accuracy(model.graph, labels, outputs, exact)
    if scored and labels is not None and result.measures_values:
        first = model.graph.outputs[0]
        golden = [[tensors[first]] for tensors in evaluate_in_turn(model.graph, samples)]
        scored = replace(scored, golden_top1=accuracy(model.graph, labels, golden, None).top1)
    return replace(
        _with_noise(result, model, samples[:NOISE_SAMPLES], report),
        notes=(*result.notes, *model.error_against_float(samples, outputs, exact=exact)),
        accuracy=scored,
    )


def _with_noise(result: Result, model: Model, samples: Sequence[Sample], report: Report) -> Result:
    """The golden model stands for the engine, so this is the noise of quantisation alone."""
    if (float_layers := model.float_layers) is None:
        return result

    def values() -> Iterator[LayerValues]:
        for done, tensors in enumerate(evaluate_in_turn(model.graph, samples)):
            report(Progress("noise of each layer", done, len(samples)))
            yield from float_layers(samples[done], tensors)

    found = energies(values())
    layers = (
        replace(it, snr_db=decibels(found[it.name].ratio)) if it.name in found else it
        for it in result.layers
    )
    return replace(result, layers=tuple(layers), noisiest=noisiest(model.graph, found))


def _float_outputs(model: Model, samples: Sequence[Sample], report: Report) -> Outputs | None:
    if model.float_outputs is None:
        return None
    outputs = []
    for sample in samples:
        outputs.append(model.float_outputs(sample))
        report(Progress("float model", len(outputs), len(samples)))
    return outputs
