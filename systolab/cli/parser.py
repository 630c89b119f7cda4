"""Every command and option. An option has one definition, whichever commands take it."""

import argparse
from pathlib import Path
from typing import Any

import systolab

_MODEL = (
    "a .tflite, .onnx, .mlir, .tosa, SCALE-Sim .csv, .slab or .asm file; zoo:digits, zoo:resnet8, "
    "zoo:resnet18, zoo:resnet50, zoo:mobilenet_v2, zoo:deit_tiny, zoo:vit_base or zoo:bert_base; "
    "conv2d:in=56x56x64,out=64,kernel=3x3; or gemm:m=64,n=64,k=64"
)
_EPILOG = (
    "Try `systolab run zoo:digits`. The exit status is 0 for a pass, 1 for a failed check, 2 for "
    "bad input, and 3 for a tool that is missing or crashed."
)
_SIMULATORS = ("icarus", "verilator")

Argument = tuple[list[str], dict[str, Any]]


def _value(names: str, metavar: str, help: str, **more: Any) -> Argument:
    return names.split(), {"metavar": metavar, "help": help, **more}


def _path(names: str, metavar: str, help: str, **more: Any) -> Argument:
    return _value(names, metavar, help, type=Path, **more)


def _repeated(names: str, metavar: str, help: str, **more: Any) -> Argument:
    return _value(names, metavar, f"{help}; repeatable", action="append", default=[], **more)


def _choice(names: str, choices: tuple[str, ...], help: str, **more: Any) -> Argument:
    return names.split(), {"choices": choices, "help": help, **more}


def _flag(names: str, help: str, action: str | type[argparse.Action] = "store_true") -> Argument:
    return names.split(), {"action": action, "help": help}


def _axis(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N")
    return name, _count(size)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


MODEL = _value("model", "MODEL", _MODEL)
DIM = _value("--dim", "N|RxC", "the array's rows × columns, as 16 or 8x32")
SET = _repeated(
    "--set", "KEY=VALUE", "a field of `systolab target`, or rtl.PARAMETER; + joins a list"
)
TARGET_FILE = _path("--target", "FILE", "a target in TOML, a SCALE-Sim .cfg, or preset:NAME")
BACKEND = _repeated("--backend", "NAME", "another backend: ./FOLDER, or an installed one")
BATCH = _value("--batch", "N", "the batch size", type=_count)
SHAPE = _repeated("--shape", "NAME=N", "fix an open axis of an ONNX model", type=_axis)
SEED = _value("--seed", "N", "draws missing input and weights", type=_count, default=0)
CALIBRATE = _path("--calibrate", "FILE", "samples on which to quantise a float ONNX model")
QUANTISE = (
    CALIBRATE,
    _choice("--activations", ("auto", "int8", "int16"), "of a float model", default="auto"),
    _repeated("--int16", "LAYER", "a float model's layer that reads and writes 16 bits"),
    _value("--smoothing", "SHARE", "0 to 1: how far to even out dense layers' inputs", type=float),
)
DISABLE = _repeated("--disable", "NAME", "turn off an optimisation or micro-kernel")
SCHEDULE = _path("--schedule", "FILE", "use the tiles in a file that `compile` wrote")
DUMP_IR = _path("--dump-ir", "DIR", "write the IR after every pass")
INPUT = _path("--input", "FILE", ".npy, or .npz with input_0, ...; a leading axis holds samples")
RTL = _path("--rtl", "PATH", "your own copy of rtl/, or a file list; `export` writes one")
CHECK = _choice(
    "--check",
    ("all", "values", "cycles"),
    "what must be exact on the RTL; the other is measured",
    default="all",
)
LABELS = _path("--labels", "FILE", ".npy with each sample's class, for top-1 and top-5")
REFERENCE = _flag(
    "--reference",
    "demand, or skip, the check of each layer against the framework's own runtime",
    argparse.BooleanOptionalAction,
)
JOBS = _value("--jobs", "N", "processes; one for each core by default", type=_count)
ENERGY = _path("--energy", "FILE", "your own table of energies")
AREA_MODEL = _path("--area-model", "FILE", "your own area model")
ADVICE = _value(
    "--advice", "N", "try at most N changes of the target; 4 to 14 for a report", type=_count
)
NO_REPORT = _flag("--no-report", "draw nothing")
OUT = _path("--out", "DIR", "where the files go; under build/ by default")

TARGET = (DIM, SET, TARGET_FILE)
COMPILE = (MODEL, *TARGET, BACKEND, BATCH, SHAPE, SEED, *QUANTISE, DISABLE, SCHEDULE, DUMP_IR)

COMMANDS: dict[str, tuple[str, tuple[Argument, ...]]] = {
    "run": (
        "compile, run, and compare values and cycles",
        (
            *COMPILE,
            _choice("--on", (*_SIMULATORS, "model"), "icarus by default", default="icarus"),
            _choice("--host", ("riscv",), "run the model's C library on a core beside the RTL"),
            INPUT,
            LABELS,
            _value("--layers", "LIST", "run only these, from golden inputs: names, 2,5 or 3-7"),
            _value("--reset-every", "N", "reset a model's state after each N samples", type=_count),
            RTL,
            CHECK,
            REFERENCE,
            _value(
                "--waves",
                "WHAT",
                "save a waveform: of all, a layer, or cycles A:B",
                nargs="?",
                const="all",
            ),
            *(ENERGY, AREA_MODEL, ADVICE, NO_REPORT, OUT),
        ),
    ),
    "estimate": (
        "compile, and count cycles with the model",
        (*COMPILE, RTL, ENERGY, AREA_MODEL, ADVICE, NO_REPORT, OUT),
    ),
    "inspect": ("list the layers, and where each will run", (*COMPILE, NO_REPORT, OUT)),
    "compile": (
        "save the program",
        (
            *(*COMPILE, RTL),
            _path("-o --output", "FILE.slab", "the program; in --out by default"),
            _flag("--asm", "also write the instructions as text, in FILE.asm"),
            OUT,
        ),
    ),
    "opt": (
        "run one pass on dumped IR",
        (
            _path("file", "FILE", "a file that --dump-ir wrote"),
            _value("--pass", "NAME", "the pass, named as in the dumps", dest="name", required=True),
            *(BACKEND, DISABLE),
        ),
    ),
    "target": (
        "print the resolved target as TOML",
        (*TARGET, BACKEND, _flag("--list", "describe the presets instead")),
    ),
    "sweep": (
        "estimate every combination of target fields",
        (
            _value("models", "MODEL", _MODEL, nargs="+"),
            _value("--dim", "A,B", "array sizes, as 4,8,16 or 8x32,32x8"),
            _repeated("--set", "KEY=A,B", "a target field's values"),
            _repeated("--disable", "A,B", "what to turn off at each point, as none,inlining"),
            *(TARGET_FILE, BACKEND, BATCH, SHAPE, SEED, *QUANTISE),
            _value("--confirm", "N", "run the best N on the RTL", type=_count, default=0),
            _choice("--on", _SIMULATORS, "for --confirm; verilator if it is there"),
            *(INPUT, LABELS, RTL, CHECK, REFERENCE),
            _flag("--synth", "synthesise each design with Yosys, in place of the area model"),
            _value("--max-area", "MM2", "an area budget, in mm²", type=float),
            AREA_MODEL,
            _value("--scheduler", "ADDRESS", "work on this Dask cluster"),
            *(JOBS, ENERGY, NO_REPORT, OUT),
        ),
    ),
    "report": (
        "draw a saved result again, or two side by side",
        (
            _path("folders", "DIR", "the --out of an earlier command", nargs="+"),
            ENERGY,
            AREA_MODEL,
            OUT,
        ),
    ),
    "regress": (
        "run the cocotb regression suites",
        (
            _value("model", "MODEL", "also run this model", nargs="?"),
            *(*TARGET, RTL, CHECK),
            _repeated("--tests", "DIR", "also run your own cocotb modules", type=Path),
            _value("--filter", "REGEX", "only tests whose SUITE.TEST has a match"),
            _value("--seed", "N", "replays a run; drawn by default", type=_count),
            _value("--effort", "N", "N times as many random cases", type=_count, default=1),
            _choice("--on", _SIMULATORS, "verilator also gives line coverage", default="icarus"),
            _flag("--waves", "save each simulation's waveform beside its log"),
            *(JOBS, OUT),
        ),
    ),
    "mutate": (
        "plant faults in the RTL, and count those that the suites catch",
        (
            _value("--count", "N", "mutants that compile", type=_count, default=150),
            _value("--seed", "N", "draws the mutants", type=_count, default=0),
            _value("--only", "REGEX", "only mutants whose FILE:LINE has a match"),
            *(RTL, JOBS, OUT),
        ),
    ),
    "synth": (
        "measure area with Yosys, and the critical path with OpenSTA",
        (
            *(*TARGET, RTL),
            _path("--liberty", "FILE", "your own cell library"),
            _value("--sram-um2-per-bit", "X", "your own SRAM density", type=float),
            _value("--single-port-um2-per-bit", "X", "another for RAMs of one port", type=float),
            _flag("--timing", "also find the critical path; --liberty must have delays"),
            _flag("--fpga", "also count an ECP5's resources"),
            _flag("--route", "also place and route it, for a clock rate"),
            OUT,
        ),
    ),
    "export": (
        "write Verilog, a memory image and a self-checking bench, or a C library",
        (
            *(*COMPILE, INPUT, RTL, CHECK),
            _flag("--c", "write the model as a C library instead"),
            _value("--name", "NAME", "begins the library's names; the model's by default"),
            OUT,
        ),
    ),
    "validate": (
        "check a TOSA file against a target environment",
        (
            _path("file", "FILE", "a .mlir or .tosa file"),
            _value("--level", "L", "8k or none; the file's own by default"),
            _value("--profiles", "P,Q", "as pro_int,pro_fp; the file's own by default"),
            _value("--extensions", "E,F", "as int16,int4, or none; the file's own by default"),
            BATCH,
        ),
    ),
    "new-backend": (
        "write a backend that works into ./NAME/",
        (_value("name", "NAME", "lower-case letters, digits and underscores"),),
    ),
    "doctor": ("say which tools were found, and how to get the others", ()),
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "systolab",
        description="Compile int8 networks onto a systolic Verilog accelerator, and check that it "
        "is exact in values and cycles.",
        epilog=_EPILOG,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"systolab {systolab.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, arguments) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for names, settings in arguments:
            command.add_argument(*names, **settings)
    return parser
