"""How time and memory grow with ten times the work, and what the largest topologies take."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.measure import SYSTOLAB, WORK, build, markdown, measure, systolab

_BLOCK = """
    n# = LayerNormalization(x#, g#)
    q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)
    t# = Transpose <perm = [0, 2, 1]> (k#)
    s# = MatMul(q#, t#)  p# = Softmax(s#)  c# = MatMul(p#, v#)
    a# = MatMul(c#, wo#)  r# = Add(x#, a#)
    h# = MatMul(r#, up#)  f# = Relu(h#)  m# = MatMul(f#, down#)
    xNEXT = Add(r#, m#)
"""


def scaling(corpus: Path) -> str:
    on_model, on_rtl = ("run", "--on", "model"), ("run", "--on", "verilator")
    build("verilator")
    cases: dict[str, tuple[Sequence[str], Callable[[int], Sequence[object]], int]] = {
        "layers, `estimate`": (("estimate",), _layers, 50),
        "layers, `run --on model`": (on_model, _layers, 20),
        "pixels, `estimate`": (("estimate",), _pixels, 200_000),
        "pixels, `run --on model`": (on_model, _pixels, 20_000),
        "tokens, `estimate`": (("estimate",), _tokens, 128),
        "samples, `run --on model`": (on_model, _samples, 20),
        "samples, `run --on verilator`": (on_rtl, _samples, 4),
    }
    rows = []
    for name, (command, work, size) in cases.items():
        one, ten = (systolab(*command, *work(n), "--no-report")[0] for n in (size, 10 * size))
        rows.append(
            (
                f"{size:,} → {10 * size:,} {name}",
                f"{one.seconds:.1f} → {ten.seconds:.1f}",
                f"{ten.seconds / one.seconds:.1f}×",
                f"{one.peak_mb:.0f} → {ten.peak_mb:.0f}",
                f"{ten.peak_mb / one.peak_mb:.1f}×",
            )
        )
    return markdown("Ten times the work", ("Work", "Seconds", "Time", "Peak MB", "Memory"), rows)


def topologies(corpus: Path) -> str:
    rows = []
    for file in sorted(corpus.glob("scalesim/*.csv")):
        command = [SYSTOLAB, "estimate", file, "--no-report", "--out", WORK / "result"]
        run = measure(command, allowed=(0, 2))
        outcome = "refused" if run.status else "estimated"
        rows.append((file.name, outcome, f"{run.seconds:.1f}", round(run.peak_mb)))
    return markdown("SCALE-Sim's topologies", ("File", "Outcome", "Seconds", "Peak MB"), rows)


def _layers(count: int) -> Sequence[object]:
    """No two have the same shape, so that each needs a search of its own."""
    lines = [
        f"conv{n},{12 + n % 10},{12 + n // 10 % 10},3,3,32,{32 + n // 100},1" for n in range(count)
    ]
    file = WORK / "layers.csv"
    file.write_text("\n".join(["name,H,W,R,S,C,K,stride", *lines]))
    return [file]


def _pixels(count: int) -> Sequence[object]:
    return [f"conv2d:in={count // 200}x200x32,out=32,kernel=3x3"]


def _tokens(count: int) -> Sequence[object]:
    """Four encoder blocks of one head. Their MACs grow 28-fold from 128 tokens to 1,280."""
    import onnx

    random, weights, lines = np.random.default_rng(0), [], []
    for n in range(4):
        for name, shape in {"g": (128,), "up": (128, 256), "down": (256, 128)}.items():
            values = random.normal(0, 0.1, shape).astype(np.float32)
            weights.append(onnx.numpy_helper.from_array(values, f"{name}{n}"))
        for name in "qkvo":
            values = random.normal(0, 0.1, (128, 128)).astype(np.float32)
            weights.append(onnx.numpy_helper.from_array(values, f"w{name}{n}"))
        lines.append(_BLOCK.replace("#", str(n)).replace("NEXT", str(n + 1)))
    tensor = f"float[1,{count},128]"
    graph = f"encoder ({tensor} x0) => ({tensor} x4) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    model.graph.initializer.extend(weights)
    onnx.save(model, file := WORK / "encoder.onnx")
    return [file]


def _samples(count: int) -> Sequence[object]:
    file = WORK / "samples.npy"
    np.save(file, np.random.default_rng(0).integers(-128, 128, (count, 1, 32, 32, 3), np.int8))
    return ["zoo:resnet8", "--input", file]
