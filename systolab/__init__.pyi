# The public API.

from .api.compiled import Compiled as Compiled
from .api.compiling import compile as compile
from .api.compiling import load as load
from .api.estimating import estimate as estimate
from .api.estimating import inspect as inspect
from .api.exporting import export_c as export_c
from .api.progress import Progress as Progress
from .api.reporting import report as report
from .api.running import run as run
from .api.sweeping import sweep as sweep
from .compiler.errors import CheckError as CheckError
from .compiler.errors import InputError as InputError
from .compiler.errors import SystolabError as SystolabError
from .compiler.errors import ToolError as ToolError
from .compiler.graph.ir import Graph as Graph
from .compiler.graph.network import Network as Network
from .compiler.importers.model import Model as Model
from .compiler.target import Target as Target
from .compiler.target.file import resolve_target as resolve_target
from .reports.sweep.points import Sweep as Sweep
from .sim.results.files import load_result as load_result
from .sim.results.files import save_result as save_result
from .sim.results.result import Result as Result

__version__: str
