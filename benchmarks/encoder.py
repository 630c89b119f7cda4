"""Writes a small float transformer as ONNX: python encoder.py TOKENS FILE."""

import sys

import numpy as np
import onnx

_BLOCK = """
    n# = LayerNormalization(x#, g#)
    q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)
    t# = Transpose <perm = [0, 2, 1]> (k#)
    s# = MatMul(q#, t#)  p# = Softmax(s#)  c# = MatMul(p#, v#)
    a# = MatMul(c#, wo#)  r# = Add(x#, a#)
    h# = MatMul(r#, up#)  f# = Relu(h#)  m# = MatMul(f#, down#)
    xNEXT = Add(r#, m#)
"""
_SHAPES = {"g": (128,), "up": (128, 256), "down": (256, 128)} | {
    f"w{name}": (128, 128) for name in "qkvo"
}
_BLOCKS = 4


def encoder(tokens: int) -> onnx.ModelProto:
    blocks = (_BLOCK.replace("#", str(n)).replace("NEXT", str(n + 1)) for n in range(_BLOCKS))
    tensor, random = f"float[1,{tokens},128]", np.random.default_rng(0)
    graph = f"encoder ({tensor} x0) => ({tensor} x{_BLOCKS}) {{ {' '.join(blocks)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    for number in range(_BLOCKS):
        for name, shape in _SHAPES.items():
            values = random.normal(0, 0.1, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{name}{number}"))
    return model


if __name__ == "__main__":
    onnx.save(encoder(int(sys.argv[1])), sys.argv[2])
