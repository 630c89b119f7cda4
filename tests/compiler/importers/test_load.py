import os
import pickle

import pytest

from systolab.compiler.errors import InputError, ToolError
from systolab.compiler.importers import load
from systolab.compiler.importers.load import load_model
from systolab.compiler.importers.model import MAX_FILE_BYTES
from systolab.compiler.importers.problems import Problems


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tflite", b"", "empty"),
        (
            "a.onnx",
            b"\x1c\0\0\0TFL3",
            "a TFLite model, not a .onnx file; rename it to end in .tflite",
        ),
        ("a.tflite", b"\x08\x07\x12\x07pytorch", "an ONNX model"),
        ("a", b"\x1c\0\0\0TFL3", "a TFLite model, but its name does not say so"),
        ("a.csv", b"module { func.func @main", "MLIR text"),
        ("a.tflite", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.onnx", b"\n<!DOCTYPE html>", "a web page"),
        ("a.pt", pickle.dumps({"weights": 1}), "a Python pickle"),
        ("a.csv", b"PK\x03\x04....[Content_Types].xml", "save it as CSV"),
        ("a.toml", b"rows = 4", "give it to --target"),
        ("a.bin", b"data", "a model is a .tflite"),
    ],
    ids=range(11),
)
def test_a_mislabelled_file_is_named_as_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load_model(tmp_path / name)


def test_what_is_no_file_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    for name, message in {"": "a folder", "pipe.onnx": "regular", "gone.onnx": "no such"}.items():
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / name)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "big.tflite").touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 1,073,741,824"):
        load_model(path)


def test_onnx_without_its_extra_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "find_spec", lambda name: None)
    (tmp_path / "a.onnx").write_bytes(b"\x08\x07\x12")
    with pytest.raises(ToolError, match=r"systolab\[onnx\]"):
        load_model(tmp_path / "a.onnx")


def test_problems_come_in_one_message_with_equal_ones_on_one_line():
    problems = Problems()
    problems.check()
    for place in "abcde":
        with problems.at(place):
            raise InputError("too wide")
    problems.add("no outputs")
    with pytest.raises(InputError) as raised:
        problems.check()
    assert str(raised.value) == "2 problems:\n  - a, b, c and 2 more: too wide\n  - no outputs"
