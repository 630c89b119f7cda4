"""The backend kit: every name that a backend may import, the systolic one included."""

from systolab.compiler.backend import Backend, MicroKernel, Phase, Stored
from systolab.compiler.c.kernels import FILL, MATMUL, SCALE_TRUNCATE
from systolab.compiler.c.program import CProgram, generate_c, run_c
from systolab.compiler.context import Context, Selection
from systolab.compiler.errors import CheckError, InputError, Refusal, SystolabError, ToolError
from systolab.compiler.graph.ir import Graph, Layer, Node
from systolab.compiler.graph.macs import layer_macs
from systolab.compiler.host import run_interpreted
from systolab.compiler.loops.bounds import bounds, span
from systolab.compiler.loops.builder import BlockBuilder, named_axes
from systolab.compiler.loops.expressions import (
    apply,
    axes_in,
    compose,
    extents_of,
    own,
    reads_of,
    rewrite,
    rewrite_block,
    substitute,
)
from systolab.compiler.loops.forms import Products, Rescale, match_products, match_rescale
from systolab.compiler.loops.inline import (
    Inlining,
    compute_inline,
    reverse_compute_inline,
    try_inline,
    try_inline_contiguous_spatial,
)
from systolab.compiler.loops.interpreter import evaluate, interpret
from systolab.compiler.loops.ir import (
    Acc,
    Affine,
    Apply,
    Axis,
    Block,
    Buffer,
    Call,
    Const,
    Copy,
    Expr,
    Function,
    Loop,
    Nest,
    Read,
    Reduction,
    Statement,
    View,
    walk,
)
from systolab.compiler.loops.printer import format_expr, format_function
from systolab.compiler.loops.storage import base_of, row_major, view_of
from systolab.compiler.loops.tiles import lower_tiles
from systolab.compiler.loops.transform import map_nests, reorder, split, tensorize
from systolab.compiler.module import Composite, Module, Region
from systolab.compiler.patterns import ANY, Form, Match, Rule, op, requires
from systolab.compiler.program import Executor, Outcome, Step, Tensors
from systolab.compiler.target import KIB, LINE_PIXELS, TABLE_BYTES, Target
from systolab.compiler.tensor import Array, Constant, DType, TensorType
from systolab.compiler.tosa.passes import beyond_hardware

__all__ = [
    "ANY",
    "FILL",
    "KIB",
    "LINE_PIXELS",
    "MATMUL",
    "SCALE_TRUNCATE",
    "TABLE_BYTES",
    "Acc",
    "Affine",
    "Apply",
    "Array",
    "Axis",
    "Backend",
    "Block",
    "BlockBuilder",
    "Buffer",
    "CProgram",
    "Call",
    "CheckError",
    "Composite",
    "Const",
    "Constant",
    "Context",
    "Copy",
    "DType",
    "Executor",
    "Expr",
    "Form",
    "Function",
    "Graph",
    "Inlining",
    "InputError",
    "Layer",
    "Loop",
    "Match",
    "MicroKernel",
    "Module",
    "Nest",
    "Node",
    "Outcome",
    "Phase",
    "Products",
    "Read",
    "Reduction",
    "Refusal",
    "Region",
    "Rescale",
    "Rule",
    "Selection",
    "Statement",
    "Step",
    "Stored",
    "SystolabError",
    "Target",
    "TensorType",
    "Tensors",
    "ToolError",
    "View",
    "apply",
    "axes_in",
    "base_of",
    "beyond_hardware",
    "bounds",
    "compose",
    "compute_inline",
    "evaluate",
    "extents_of",
    "format_expr",
    "format_function",
    "generate_c",
    "interpret",
    "layer_macs",
    "lower_tiles",
    "map_nests",
    "match_products",
    "match_rescale",
    "named_axes",
    "op",
    "own",
    "reads_of",
    "reorder",
    "requires",
    "reverse_compute_inline",
    "rewrite",
    "rewrite_block",
    "row_major",
    "run_c",
    "run_interpreted",
    "span",
    "split",
    "substitute",
    "tensorize",
    "try_inline",
    "try_inline_contiguous_spatial",
    "view_of",
    "walk",
]
