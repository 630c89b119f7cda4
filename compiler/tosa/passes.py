"""The environment's part in the pipeline: choosing one for a graph, and validating against it.

The graph IR goes beyond TOSA (groups, ties to even, windows that do not divide), and its own
verifier keeps its arguments legal. So here only the level, profiles and extensions are asked.
"""

from collections.abc import Iterator

from systolab.compiler.errors import CheckError
from systolab.compiler.graph.ir import Graph, Node
from systolab.compiler.graph.operators import OPERATORS
from systolab.compiler.tosa.call import TosaCall
from systolab.compiler.tosa.environment import Environment
from systolab.compiler.tosa.operators import SIGNATURES
from systolab.compiler.tosa.program import TosaValue, Type
from systolab.compiler.tosa.validation import Violation, environment_violations, listing, widened


def environment_for(graph: Graph, own: Environment | None, hardware: Environment) -> Environment:
    """The model's own environment, else the hardware's plus what it needs."""
    return widened(hardware, _violations(graph, hardware)) if own is None else own


def environment_notes(graph: Graph, own: Environment | None, hardware: Environment) -> list[str]:
    """For the author of a TOSA file: what `environment_for` adds to the hardware's, if anything."""
    chosen = environment_for(graph, own, hardware)
    added = [name for name in chosen.profiles + chosen.extensions if name not in hardware]
    added += [f"level {chosen.level}"] * (chosen.level != hardware.level)
    if own is not None or not added:
        return []
    return [
        f"The model names no TOSA environment, so it gets the hardware's plus {', '.join(added)}; "
        "what needs more than the hardware has runs on the host"
    ]


def validate_graph(graph: Graph, environment: Environment) -> None:
    """Raises a `CheckError` that lists every violation."""
    if violations := list(_violations(graph, environment)):
        raise CheckError(f"the model is not valid under {environment}:{listing(violations)}")


def beyond_hardware(node: Node, graph: Graph, hardware: Environment) -> str | None:
    """Why hardware of this environment cannot take the node, and the setting that would help."""
    violations = list(_node_violations(node, graph, hardware))
    if not violations:
        return None
    wider = widened(hardware, violations)
    settings = [f"--set {name}={'+'.join(names)}" for name, names in wider.changes_from(hardware)]
    remedy = f"; {' '.join(settings)} would give the hardware that" if settings else ""
    return " and ".join(violation.rule for violation in violations) + remedy


def _violations(graph: Graph, environment: Environment) -> Iterator[Violation]:
    for node in graph.nodes:
        yield from _node_violations(node, graph, environment)


def _node_violations(node: Node, graph: Graph, environment: Environment) -> Iterator[Violation]:
    if node.op in SIGNATURES:
        yield from environment_violations(_call(node, graph), environment, node.layer.name)


def _call(node: Node, graph: Graph) -> TosaCall:
    def value(tensor: str) -> TosaValue:
        type = graph.types[tensor]
        signless = Type(type.dtype.replace("u", "i"), type.shape)
        return TosaValue(tensor, signless, is_constant=tensor in graph.constants)

    names = list(OPERATORS[node.op].operands)
    if names[0].startswith("*"):
        names = [f"inputs[{index}]" for index in range(len(node.inputs))]
    operands = dict(zip(names, map(value, node.inputs), strict=True))
    attrs = dict(node.attrs)
    if node.op == "rescale":
        attrs["rounding_mode"] = "DOUBLE_ROUND" if attrs["rounding"] == "double" else "SINGLE_ROUND"
    return TosaCall(node.op, operands, (value(node.output),), attrs)
