import importlib.util
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path

import pytest


class Reference:
    """tflite-micro in a process of its own, which is started again if it dies."""

    def __init__(self):
        self.process = None

    def __call__(self, model, inputs, wanted, arena_bytes=1 << 21):
        if self.process is None:
            self.connection, theirs = Pipe()
            script = Path(__file__).with_name("reference.py")
            command = [sys.executable, script, str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
            theirs.close()
        self.connection.send((model, inputs, wanted, arena_bytes))
        try:
            return self.connection.recv()
        except EOFError:
            self.close()
            pytest.fail("tflite-micro refused the model")

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None


@pytest.fixture(scope="session")
def tflite_micro():
    if importlib.util.find_spec("tflite_micro") is None:
        pytest.skip("tflite-micro is not installed; it exists only for Linux on x86-64")
    reference = Reference()
    yield reference
    reference.close()
