"""Operators that the node tests cover thinly or not at all, against ONNX Runtime or NumPy."""

import itertools
import random

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import assert_agrees, integers, model_over, normal
from tests.support import assert_refused


def run(nodes, opset=22, **inputs):
    return opwright.onnx_backend.run_model(model_over(nodes, inputs, opset), inputs)


def einsum(equation, *arrays):
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    return run(f'y = Einsum <equation = "{equation}"> ({", ".join(inputs)})', **inputs)[0]


def test_random_einsums_agree_with_numpy():
    rng = random.Random(0)
    for _ in range(120):
        sizes, batch = dict(zip("abcD", rng.choices([1, 2, 3, 3, 4, 0], k=4))), rng.choice([(), (), (2,), (2, 3)])
        terms, arrays = [], []
        for seed in range(rng.randint(1, 3)):
            labels = rng.choices("abcD", k=rng.randint(0, 3))
            at, outer = rng.randint(0, len(labels)), [rng.choice([1, it]) for it in batch[rng.randint(0, 1) :]]
            own = {label: 1 if rng.random() < 0.1 else size for label, size in sizes.items()}
            terms.append("".join([*labels[:at], "..." * bool(batch), *labels[at:]]))
            arrays.append(normal(*map(own.get, labels[:at]), *outer, *map(own.get, labels[at:]), seed=seed))
        known = sorted(set("".join(terms)) - {"."})
        output = "".join(rng.sample(known, rng.randint(0, len(known)))) + "..." * bool(batch)
        equation = ", ".join(terms) + rng.choice(["", f" -> {output}", f"->{output}"])
        expected = np.einsum(equation, *arrays)
        np.testing.assert_allclose(einsum(equation, *arrays), expected, 1e-4, 1e-5, strict=True, err_msg=equation)


@pytest.mark.parametrize(
    ("equation", "says"),
    [
        ("ij,jk", "sizes 3 and 2"),
        ("ij", "1 terms"),
        ("i,jk", "does not fit"),
        ("ij,ik->z", "unknown"),
        ("i1,jk", "malformed"),
    ],
)
def test_a_wrong_einsum_is_refused(equation, says):
    with pytest.raises(opwright.OpwrightError) as caught:
        einsum(equation, normal(2, 3), normal(2, 3))
    assert_refused(caught.value.status, "onnx_node", says=says)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode):
    for padding, corners in itertools.product(["zeros", "border", "reflection"], (0, 1)):
        node = f'y = GridSample <mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}> (x, grid)'
        assert_agrees(node, x=normal(2, 3, 5, 7), grid=1.5 * normal(2, 4, 6, 2))
        if mode != "cubic":
            assert_agrees(node, x=normal(1, 2, 3, 4, 5), grid=normal(1, 2, 3, 4, 3))


def test_deformable_convolution():
    attributes = "group = 2, offset_group = 3, strides = [2,1], dilations = [1,2], pads = [1,0,2,1]"
    node = f"y = DeformConv <{attributes}> (x, w, o, b, m)"
    assert_agrees(
        node, x=normal(2, 6, 7, 6), w=normal(4, 3, 3, 2), o=normal(2, 36, 4, 5), b=normal(4), m=normal(2, 18, 4, 5)
    )


FEW = integers(0, 2, 6, 2, 2).astype(np.float32)
REGIONS = np.float32([[0, 1, 2, 14, 13], [1, 3.3, 0, 4.9, 30], [1, -9, -9, -3, 5], [0, 9, 9, 2, 2]])
CASES = [
    ("y = MaxRoiPool <pooled_shape = [3,2], spatial_scale = 0.5> (x, r)", {"x": normal(2, 3, 8, 9), "r": REGIONS}),
    ("y = NonZero(x)", {"x": FEW}),
    ("a = NonZero(x)  b = Transpose(a)  y = GatherND(x, b)", {"x": 0 * FEW}),
    ("a = Compress <axis = -2> (x, c)  y = Neg(a)", {"x": normal(2, 5, 3), "c": np.array([0, 1, 1], bool)}),
    ("y, y1, y2, y3 = Unique <axis = 0, sorted = 0> (x)", {"x": FEW[:, 0]}),
    ("a, y1 = Unique(x)  y = Neg(a)", {"x": FEW}),
    ("y = ReverseSequence <batch_axis = 0, time_axis = 1> (x, n)", {"x": normal(3, 4, 2), "n": np.array([4, 1, 3])}),
    ("y = STFT(x, n, w)", {"x": normal(2, 50, 1), "n": np.array(7), "w": normal(12)}),
    ("y = STFT <onesided = 0> (x, n, , k)", {"x": normal(1, 40, 2), "n": np.array(5), "k": np.array(8)}),
    ("y = Hardmax <axis = 1> (x)", {"x": FEW}),
    ("y = EyeLike <k = -1, dtype = 6> (x)", {"x": normal(4, 3)}),
    ("y = Det(x)", {"x": normal(2, 3, 4, 4)}),
    ("y = RandomUniform <shape = [3,500], low = -2.0, high = 5.0, seed = 3.0> ()", {}),
    ("y = RandomUniformLike <dtype = 11, seed = 0.0> (x)", {"x": FEW}),
    ("y = RandomNormalLike <mean = 1.0, scale = 0.5, seed = 12345.0> (x)", {"x": normal(7, 143)}),
    ("y = RandomNormal <shape = [5], dtype = 11, seed = 1.0> ()", {}),
    ("y = Multinomial <sample_size = 40, seed = 5.0> (x)", {"x": normal(3, 6)}),
    ("y = Shrink <bias = 0.1> (x)  y1 = HannWindow(n)", {"x": normal(9), "n": np.array(9)}),
]


@pytest.mark.parametrize(("nodes", "inputs"), CASES)
def test_agrees_with_onnx_runtime(nodes, inputs):
    assert_agrees(nodes, 20, **inputs)


def test_mel_filters():
    sizes = {"bands": np.array(80), "length": np.array(400), "rate": np.array(16000)}
    edges = {"low": np.array(20, np.float32), "high": np.array(8000, np.float32)}
    assert_agrees("y = MelWeightMatrix(bands, length, rate, low, high)", 17, sizes | edges)


def test_random_nodes_without_a_seed_are_independent():
    first, second, ones = run(
        "y = RandomNormalLike(x)  y1 = RandomNormalLike(x)  y2 = Bernoulli(x)", x=np.full(4000, 0.2, np.float32)
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1 and abs(first.std() - 1) < 0.05
    assert set(ones) == {0, 1} and abs(ones.mean() - 0.2) < 0.03


def test_unique_takes_every_nan_as_one_value():
    results = opwright.compute("unique", {"params": {"axis": 0}}, input=np.float32([[np.nan, 1], [0, 2], [np.nan, 1]]))
    np.testing.assert_array_equal(results["output"], [[0, 2], [np.nan, 1]])
    assert results["counts"].tolist() == [1, 2] and results["inverse_indices"].tolist() == [1, 0, 1]


def test_a_required_input_that_is_left_out_is_named():
    with pytest.raises(opwright.OpwrightError, match="its input 1 is missing"):
        run("y = STFT(x, , x)", x=normal(1, 8, 1))


def test_a_function_body_refuses_what_does_not_fit():
    with pytest.raises(opwright.OpwrightError) as caught:
        run("y = Pack <bits = 3, radix = 5> (x)", 29, x=integers(0, 4, 6, dtype=np.uint8))
    assert_refused(caught.value.status, "onnx_node", says="Pack")
