"""Arm's `tosa-tools`, which the slow tests compare against."""

import os
import subprocess
from pathlib import Path

import pytest

DEFAULT_TOOLS = Path(__file__).resolve().parents[3] / "build" / "tosa-tools"


@pytest.fixture(scope="session")
def arm():
    """Runs one of the tools, from the environment that TOSA_TOOLS names, or build/tosa-tools."""
    root = Path(os.environ.get("TOSA_TOOLS", DEFAULT_TOOLS))
    if not (root / "bin" / "tosa-opt").exists():
        pytest.skip("Arm's tosa-tools are absent; docs/tosa.md says how to get them")

    def run(tool, *arguments, **options):
        # The native programs start a hundred times sooner than their Python wrappers.
        program = next(root.glob(f"lib/*/site-packages/tosa_tools/bin/{tool}"), root / "bin" / tool)
        command = [program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)

    return run
