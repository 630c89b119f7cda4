import numpy as np
import pytest

from systolab.compiler.errors import InputError
from systolab.compiler.graph.builder import GraphBuilder
from systolab.compiler.importers.load import load_model
from systolab.compiler.importers.samples import as_samples, load_samples, read_samples
from systolab.compiler.tensor import DType

IMAGE = np.arange(-12, 12, dtype=np.int8).reshape(1, 2, 4, 3)


def taking(*dtypes):
    builder = GraphBuilder()
    names = [
        builder.input(name, IMAGE.shape, dtype) for name, dtype in zip("ab", dtypes, strict=False)
    ]
    return builder.finish(names)


@pytest.mark.parametrize(
    "given",
    [IMAGE[0], IMAGE.astype(np.int64), IMAGE.astype(">f8"), IMAGE[..., None], IMAGE.tolist()],
    ids=range(5),
)
def test_a_lossless_conversion_is_made_and_noted(given):
    samples = as_samples(taking(DType.I8), given)
    np.testing.assert_array_equal(samples.values[0]["a"], IMAGE, strict=True)
    assert (len(samples.values), samples.stacked, len(samples.notes)) == (1, False, 1)


@pytest.mark.parametrize("shape", [(3, 1, 2, 4, 3), (3, 2, 4, 3), (1, 1, 2, 4, 3)])
def test_a_leading_axis_holds_samples(shape):
    given = np.arange(np.prod(shape), dtype=np.int8).reshape(shape)
    samples = as_samples(taking(DType.I8), given)
    assert samples.stacked
    np.testing.assert_array_equal([x["a"] for x in samples.values], given.reshape(-1, *IMAGE.shape))


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        (DType.I8, IMAGE.transpose(0, 3, 1, 2), "another order"),
        (DType.I8, IMAGE.ravel(), r"its shape is \[24\]"),
        (DType.I8, IMAGE[:0], "its shape"),
        (DType.I8, np.abs(IMAGE).astype(np.uint8), "128 apart"),
        (DType.I8, IMAGE * 20.0, "from -240.0 to 220.0"),
        (DType.I8, IMAGE / 2, "quantise it"),
        (DType.I4, IMAGE, "from -8 to 7"),
        (DType.I8, IMAGE.astype(str), "no real number"),
        (DType.F32, IMAGE / 10, "astype"),
        (DType.F32, np.abs(IMAGE).astype(np.uint8), "scale the pixels"),
        (DType.F32, IMAGE * np.float32("nan"), "NaN"),
    ],
    ids=range(11),
)
def test_anything_else_is_refused(dtype, given, message):
    with pytest.raises(InputError, match=f"input a: .*{message}"):
        as_samples(taking(dtype), given)


@pytest.mark.parametrize("keys", [("input_0", "input_1"), ("a", "b"), ("arr_0", "arr_1")])
def test_npz(tmp_path, keys):
    arrays = {keys[1]: np.asfortranarray(-IMAGE), keys[0]: IMAGE, "output_0": np.zeros(3)}
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    samples = read_samples(taking(DType.I8, DType.I8), tmp_path / "x.npz")
    np.testing.assert_array_equal(list(samples.values[0].values()), [IMAGE, -IMAGE])
    assert not samples.notes


def test_several_inputs_must_all_be_there_and_agree():
    graph = taking(DType.I8, DType.I8)
    with pytest.raises(InputError, match="it holds input_0, and the model needs input_0, input_1"):
        as_samples(graph, {"input_0": IMAGE})
    with pytest.raises(InputError, match="a has 1, b has 2"):
        as_samples(graph, [IMAGE, np.stack([IMAGE] * 2)])


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(InputError, match=r"x\.npy: it holds pickled"):
        read_samples(taking(DType.I8), tmp_path / "x.npy")


def test_a_header_that_promises_too_much_allocates_nothing(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "|i1", "fortran_order": False, "shape": (1 << 50,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="truncated"):
        read_samples(taking(DType.I8), tmp_path / "x.npy")


def test_without_a_file_the_input_is_the_models_own_or_seeded():
    digits, gemm = load_model("zoo:digits"), load_model("gemm:m=64,n=1,k=64")
    assert load_samples(digits, None).values[0] is digits.samples[0]
    first, again, other = (load_samples(gemm, None, seed=s).values[0]["input"] for s in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert (first.min(), first.max()) == (-128, 127)
