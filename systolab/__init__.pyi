# The public API.

from .compiled import Compiled as Compiled
from .compiler.errors import CheckError as CheckError
from .compiler.errors import InputError as InputError
from .compiler.errors import SystolabError as SystolabError
from .compiler.errors import ToolError as ToolError
from .compiler.graph.ir import Graph as Graph
from .compiler.graph.network import Network as Network
from .compiler.importers.model import Model as Model
from .compiler.target import Target as Target
from .compiler.target_file import resolve_target as resolve_target
from .compiling import compile as compile
from .compiling import load as load
from .engines import Progress as Progress
from .reporting import report as report
from .reports.sweep.points import Sweep as Sweep
from .running import estimate as estimate
from .running import inspect as inspect
from .running import run as run
from .sim.result import Result as Result
from .sim.result_files import load_result as load_result
from .sim.result_files import save_result as save_result
from .sweeping import sweep as sweep

__version__: str
