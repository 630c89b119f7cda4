import pytest

import systolab
from systolab.compiler.errors import CheckError, InputError
from systolab.compiler.importers.load import load_model
from systolab.compiler.importers.tosa import validate_file
from systolab.compiler.target import Target
from systolab.compiler.tosa.environment import Environment
from systolab.compiler.tosa.passes import beyond_hardware, environment_for, validate_graph

FAULTY = """func.func @main(%x: tensor<1x9000x4x1xi16>, %f: tensor<2xf32>, %z: tensor<1xi8>) {
  %0 = tosa.max_pool2d %x kernel([9000, 3]) stride([1, 2]) pad([0, 0, 0, 0])
    : (tensor<1x9000x4x1xi16>) -> tensor<1x1x1x1xi16>
  %1 = tosa.exp %f : (tensor<2xf32>) -> tensor<2xf32>
  %2 = tosa.add %z, %z : (tensor<1xi8>, tensor<1xi8>) -> tensor<2xi8>
  %3 = tosa.negate %z, %z, %z : (tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1xi8>
  %4 = tosa.reverse %z : (tensor<1xi8>) -> tensor<1xi8>
  return
}"""
CLAMP = """func.func @{name}(%x: tensor<1xi16>) -> tensor<1xi16> {{
  %0 = tosa.clamp %x min_val(0 : i16) max_val(9 : i16) : (tensor<1xi16>) -> tensor<1xi16>
  return %0 : tensor<1xi16>
}}"""


def module(body, extensions=None):
    if extensions is None:
        return f"module {{\n{body}\n}}"
    fields = f"level = none, profiles = [pro_int], extensions = [{extensions}]"
    return f"module attributes {{tosa.target_env = #tosa.target_env<{fields}>}} {{\n{body}\n}}"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "model.mlir").write_text(text)
        return tmp_path / "model.mlir"

    return write


def test_every_violation_has_its_place_operator_rule_and_option(file):
    verdict = validate_file(file(FAULTY), profiles=["pro_int"])
    assert [str(violation) for violation in verdict.violations] == [
        "line 2, column 8: max_pool2d: the padded input less the window must divide exactly by the "
        "stride; input is tensor<1x9000x4x1xi16>, kernel is [9000, 3], pad is [0, 0, 0, 0], "
        "stride is [1, 2] (no option allows it)",
        "line 2, column 8: max_pool2d: the type i16 needs the extension int16 "
        "(allow it with --extensions int16)",
        "line 2, column 8: max_pool2d: kernel must be at most 8,192 at level 8k; it is 9,000 "
        "(allow it with --level none)",
        "line 4, column 8: exp: the type f32 needs the profile pro_fp "
        "(allow it with --profiles pro_int,pro_fp)",
        "line 5, column 8: add: a must be one of i32, f16, f32, bf16; it is i8 "
        "(no option allows it)",
        "line 5, column 8: add: the result must have the shape [1]; it is tensor<2xi8> "
        "(no option allows it)",
        "line 6, column 8: negate: a non-constant input_zp needs the extension dynamic "
        "(allow it with --extensions dynamic)",
        "line 6, column 8: negate: a non-constant output_zp needs the extension dynamic "
        "(allow it with --extensions dynamic)",
        "line 7, column 8: reverse: it must have the attribute axis, as a whole number "
        "(no option allows it)",
    ]
    assert (verdict.operators, verdict.options) == (5, None)


def test_an_option_replaces_only_its_part_of_the_files_environment(file):
    path = file(module(CLAMP.format(name="main"), "int16, int4"))
    assert validate_file(path).violations == ()
    verdict = validate_file(path, extensions=["int4"])
    assert verdict.environment == Environment("none", ("pro_int",), ("int4",))
    assert verdict.options == "--extensions int16,int4"
    with pytest.raises(InputError, match="the known ones are 8k, none"):
        validate_file(path, level="4k")


@pytest.mark.parametrize(
    ("outer", "inner", "faulty_lines"),
    [("int16", None, []), ("int16", "int4", [8]), ("", "int16", [3]), (None, None, [3, 8])],
)
def test_the_nearest_environment_decides(file, outer, inner, faulty_lines):
    path = file(
        module(f"{CLAMP.format(name='f')}\n{module(CLAMP.format(name='main'), inner)}", outer)
    )
    places = [violation.place for violation in validate_file(path).violations]
    assert places == [f"line {line}, column 8" for line in faulty_lines]


def test_a_file_is_imported_only_if_its_own_environment_allows_it(file):
    main = CLAMP.format(name="main")
    assert load_model(file(module(module(main, "int16"), ""))).environment.extensions == ("int16",)
    with pytest.raises(
        CheckError, match=r"(?s)its own #tosa.target_env.*needs the extension int16"
    ):
        load_model(file(module(module(main, ""), "int16")))


def test_a_model_with_no_environment_gets_the_hardwares_plus_what_it_needs():
    graph, hardware = (
        load_model("gemm:m=1,n=2,k=3,weights=int4,acts=int16").graph,
        Target().environment,
    )
    chosen = environment_for(graph, None, hardware)
    assert chosen == Environment("8k", ("pro_int",), ("int16", "int4", "doubleround"))
    assert environment_for(graph, None, chosen) == chosen
    assert environment_for(graph, hardware, chosen) == hardware
    validate_graph(graph, chosen)
    with pytest.raises(CheckError, match=r"(?s)int4.*int16"):
        validate_graph(graph, hardware)


def test_only_a_tosa_file_gets_a_note_on_its_environment(file):
    def notes(model, target=None):
        return [it for it in systolab.estimate(model, target).notes if "TOSA environment" in it]

    main = CLAMP.format(name="main")
    (note,) = notes(file(main))
    assert "the hardware's plus int16" in note
    assert not notes(file(main), Target(extensions=("int16",)))
    assert not notes(file(module(main, "int16")))
    assert not notes("gemm:m=1,n=2,k=3,weights=int4,acts=int16")
    assert note in systolab.inspect(file(main)).notes
    again = systolab.compile(file(main)).model
    assert notes(again) == [note] and not notes(again, Target(extensions=("int16",)))


@pytest.mark.parametrize(
    ("spec", "setting"),
    [
        ("gemm:m=1,n=2,k=3,weights=int4", "--set extensions=int4+doubleround"),
        ("conv2d:in=9001x1x1,out=1,kernel=1x1,stride=9000", "--set level=none"),
    ],
)
def test_what_the_hardware_lacks_is_named_with_its_setting(spec, setting):
    graph = load_model(spec).graph
    (conv,) = (node for node in graph.nodes if node.op == "conv2d")
    assert setting in beyond_hardware(conv, graph, Target().environment)
    assert (
        beyond_hardware(conv, graph, Target(level="none", extensions=("int4",)).environment) is None
    )
