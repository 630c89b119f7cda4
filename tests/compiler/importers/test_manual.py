"""The manual's tables of fields, operators and limits follow the code."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from systolab.compiler.importers import model
from systolab.compiler.target import Target

DOCS = Path(__file__).resolve().parents[3] / "docs"


@pytest.mark.parametrize("item", fields(Target), ids=lambda item: item.name)
def test_target_field(item):
    default = getattr(Target(), item.name)
    default = "+".join(default) if isinstance(default, tuple) else default
    (row,) = re.findall(rf"\| `{item.name}` \| {default} \|.*", (DOCS / "targets.md").read_text())
    allowed = item.metadata.get("range") or item.metadata["choices"]
    assert all(str(text) in row for text in (item.metadata["meaning"], *allowed))


def test_onnx_operators():
    pytest.importorskip("onnx")
    from systolab.compiler.importers.onnx import constants, network

    words = set(re.findall(r"\w+", (DOCS / "models.md").read_text()))
    assert {*network.TRANSLATORS, *constants.KINDS} <= words


def test_limits():
    table = (DOCS / "models.md").read_text().partition("## Limits")[2]
    for limit in (model.MAX_OPERATORS, model.MAX_FILTERS, model.MAX_NESTING):
        assert f"| {limit:,} |" in table
    assert f"| {model.MAX_FILE_BYTES >> 30} GiB;" in table
    assert f"| {model.MAX_TENSOR_BYTES >> 30} GiB and {model.MAX_RANK} axes |" in table
