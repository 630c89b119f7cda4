"""The command line. A command's module is imported only when it is chosen, so help is quick."""

import atexit
import gc
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from systolab.cli.parser import make_parser
from systolab.cli.streams import OutputLost, guard_streams
from systolab.compiler.errors import InputError, SystolabError, ToolError

INTERRUPTED, PIPE_CLOSED = 128 + signal.SIGINT, 128 + signal.SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        _prepare_process()
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("systolab: interrupted", file=sys.stderr)
        return INTERRUPTED
    except OutputLost as lost:
        if isinstance(lost.cause, BrokenPipeError):
            return PIPE_CLOSED
        return _report(InputError(f"cannot write to standard output: {lost.cause.strerror}"))
    except Exception as error:
        if os.environ.get("SYSTOLAB_TRACEBACK"):
            raise
        return _report(_for_the_user(error))


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments:
        make_parser().print_help(sys.stderr)
        return InputError.exit_status
    try:
        options = make_parser().parse_args(arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    options.command_line = shlex.join(["systolab", *arguments])
    command = import_module(f"{__name__}.commands.{options.command.replace('-', '_')}")
    status: int = command.main(options)
    return status


def _report(failure: SystolabError) -> int:
    from systolab.cli.console import printable

    print(f"systolab: error: {printable(str(failure), lines=True)}", file=sys.stderr)
    return failure.exit_status


def _prepare_process() -> None:
    # The products are small, so BLAS's threads only spin, on cores that simulators need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)  # a program is a great many small objects, most of them kept
    atexit.register(gc.freeze)  # so the interpreter does not search them on its way out either
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*pyverilog")
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind as on Ctrl-C: no simulator is left
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    guard_streams()


def _for_the_user(error: Exception) -> SystolabError:
    match error:
        case SystolabError():
            return error
        case MemoryError():
            return InputError("it needs more memory than this process may have")
        case OSError(filename=str(name), strerror=str(cause)):
            return InputError(f"{name}: {cause}")
    return ToolError(
        f"Systolab itself failed, with {type(error).__name__}: {error}\n"
        "Set SYSTOLAB_TRACEBACK=1 to see where."
    )
