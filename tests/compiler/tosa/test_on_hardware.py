"""TOSA files, and the extensions int4 and int16, through the compiler and onto the RTL."""

import numpy as np
import pytest

import systolab
from systolab import CheckError, Target
from systolab.compiler.tosa.environment import Environment

slow = pytest.mark.slow

HEADER = "#tosa.target_env<level = none, profiles = [pro_int], extensions = [int16, int4]>"
BARE = "#tosa.target_env<level = 8k, profiles = [pro_int], extensions = []>"
WINDOW = "pad([0, 0, 0, 0]) stride([1, 1]) dilation([1, 1])"
NARROW, WIDE = np.array([[7, -7, 3], [-1, 0, 2]]), np.array([[127, 127, 127], [-128, 5, 0]])
FUNCTION = f"""
func.func @main(%a: tensor<4x1x1x3xi8>, %b: tensor<4x1x1x3xi16>)
    -> (tensor<4x1x1x2xi32>, tensor<4x1x1x2xi16>) {{
  %z4 = tosa.const values(dense<0> : tensor<1xi4>) : () -> tensor<1xi4>
  %z8 = tosa.const values(dense<0> : tensor<1xi8>) : () -> tensor<1xi8>
  %z16 = tosa.const values(dense<0> : tensor<1xi16>) : () -> tensor<1xi16>
  %z32 = tosa.const values(dense<0> : tensor<1xi32>) : () -> tensor<1xi32>
  %z48 = tosa.const values(dense<0> : tensor<1xi48>) : () -> tensor<1xi48>
  %bias = tosa.const values(dense<{2**33}> : tensor<1xi48>) : () -> tensor<1xi48>
  %m = tosa.const values(dense<16384> : tensor<1xi16>) : () -> tensor<1xi16>
  %s = tosa.const values(dense<33> : tensor<1xi8>) : () -> tensor<1xi8>
  %w4 = tosa.const values(dense<{NARROW[:, None, None].tolist()}> : tensor<2x1x1x3xi4>)
    : () -> tensor<2x1x1x3xi4>
  %w8 = tosa.const values(dense<{WIDE[:, None, None].tolist()}> : tensor<2x1x1x3xi8>)
    : () -> tensor<2x1x1x3xi8>
  %narrow = tosa.conv2d %a, %w4, %z32, %z8, %z4 {WINDOW} acc_type(i32)
    : (tensor<4x1x1x3xi8>, tensor<2x1x1x3xi4>, tensor<1xi32>, tensor<1xi8>, tensor<1xi4>)
    -> tensor<4x1x1x2xi32>
  %wide = tosa.conv2d %b, %w8, %bias, %z16, %z8 {WINDOW} acc_type(i48)
    : (tensor<4x1x1x3xi16>, tensor<2x1x1x3xi8>, tensor<1xi48>, tensor<1xi16>, tensor<1xi8>)
    -> tensor<4x1x1x2xi48>
  %y = tosa.rescale %wide, %m, %s, %z48, %z16 scale32(false) rounding_mode<SINGLE_ROUND>
    per_channel(false) input_unsigned(false) output_unsigned(false)
    : (tensor<4x1x1x2xi48>, tensor<1xi16>, tensor<1xi8>, tensor<1xi48>, tensor<1xi16>)
    -> tensor<4x1x1x2xi16>
  return %narrow, %y : tensor<4x1x1x2xi32>, tensor<4x1x1x2xi16>
}}"""
EXTENDED = Target(rows=4, cols=4, extensions=("int16", "int4"))


def headed(folder, *environments):
    """A file with the function inside one module for each environment, outermost first."""
    text = FUNCTION
    for environment in reversed(environments):
        text = f"module attributes {{tosa.target_env = {environment}}} {{\n{text}\n}}"
    (folder / "headed.mlir").write_text(text)
    return folder / "headed.mlir"


def run_headed(path, target, on):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-n, n, (4, 1, 1, 3)).astype(t) for n, t in ((128, "i1"), (32768, "i2")))
    result = systolab.run(path, target, inputs=[a, b], on=on)
    assert not result.failures
    np.testing.assert_array_equal(result.outputs[0], a @ NARROW.T)
    np.testing.assert_array_equal(result.outputs[1], (b @ WIDE.T + 2**33 + 2**18) >> 19)
    return result


def assert_exact_on_the_array(result, expected=None):
    assert result.status == "pass", result.failures
    assert result.macs.accelerator == result.macs.total > 0
    assert result.cycles.rtl == result.cycles.model
    if expected:
        np.testing.assert_array_equal(result.outputs[0], np.load(expected)["output_0"], strict=True)


@pytest.mark.parametrize(
    "file",
    [
        "mlperf_resnet8_int8.dynamic.mlir",
        *(
            pytest.param(f"mlperf_{name}_int8{form}", marks=slow)
            for name in ("kws", "resnet8")
            for form in (".mlir", ".generic.mlir", ".tosa")
        ),
    ],
)
def test_a_converted_network_is_exact_and_as_quick_as_its_original(corpus, file):
    name = file.partition(".")[0]
    expected = corpus / "expected" / f"{name}.npz"
    result = systolab.run(corpus / "tosa" / file, inputs=expected, on="verilator")
    assert_exact_on_the_array(result, expected)
    paths = corpus / "tosa" / file, corpus / "tflite" / f"{name}.tflite"
    ours, original = (systolab.estimate(it, disable=["vector"]).cycles.model for it in paths)
    assert ours == original  # with no softmax
    softmax = systolab.estimate(paths[1]).cycles.model - original
    assert 0 < result.cycles.rtl - ours <= 1.1 * softmax
    assert any("the hardware's plus int16" in note for note in result.notes)


@slow
def test_a_16x8_network_is_exact_with_int16(corpus):
    target, expected = (
        Target(extensions=("doubleround", "int16")),
        corpus / "expected" / "arm_ds_cnn_s_16x8.npz",
    )
    model = corpus / "tflite" / "arm_ds_cnn_s_16x8.tflite"
    assert_exact_on_the_array(
        systolab.run(model, target, inputs=expected, on="verilator"), expected
    )


@pytest.mark.parametrize("on", ["model", pytest.param("verilator", marks=slow)])
def test_packed_weights_take_at_most_three_fifths_of_the_cycles(on):
    target, gemm = Target(extensions=("doubleround", "int4")), "gemm:m=1,n=256,k=1024"
    int4, int8 = (systolab.run(spec, target, on=on) for spec in (f"{gemm},weights=int4", gemm))
    assert int4.status == int8.status == "pass"
    assert int4.final_cycles <= 0.6 * int8.final_cycles


@pytest.mark.parametrize("on", ["icarus", pytest.param("verilator", marks=slow)])
def test_a_module_is_compiled_by_its_own_environment(tmp_path, on):
    result = run_headed(headed(tmp_path, BARE, HEADER), EXTENDED, on)
    assert_exact_on_the_array(result)
    assert not result.notes


def test_the_modules_environment_is_what_the_passes_see(tmp_path):
    systolab.compile(headed(tmp_path, HEADER), dump_ir=tmp_path / "ir")
    dumps = [path.read_text().replace("\\", "") for path in (tmp_path / "ir").glob("*.ir")]
    assert dumps and all(str(Environment.parse(HEADER)) in dump for dump in dumps)


def test_hardware_without_an_extension_leaves_its_layers_on_the_host(tmp_path):
    narrow, wide = run_headed(headed(tmp_path, HEADER), Target(), "model").layers
    assert narrow.placement == wide.placement == "host"
    assert "--set extensions=int4+doubleround" in narrow.reason
    assert "--set extensions=int16+doubleround" in wide.reason


def test_hardware_cannot_make_an_invalid_module_valid(tmp_path):
    with pytest.raises(CheckError, match="needs the extension int4"):
        systolab.compile(headed(tmp_path, HEADER, BARE), EXTENDED)
