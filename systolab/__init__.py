"""Compile int8 networks onto a systolic Verilog accelerator, exact in values and cycles.

`__init__.pyi` lists the public API, and each name is imported on its first use.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
