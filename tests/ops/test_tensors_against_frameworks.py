"""Random calls of element-wise, reducing, moving and indexing operators, beside the frameworks themselves."""

import flatbuffers
import numpy as np
import pytest
from flatbuffers import flexbuffers

from support.oracles.onnx_node import run_onnx
from support.oracles.tflite_node import Tensor, run_tflite, tflite_model
from support.prerequisites import oracle
from tests.ops.worked import Quantized, computed
from tests.support import random_array

SEEDS = range(20)


def draws():
    return map(np.random.default_rng, SEEDS)


def ints(rng, low, high, count=None):
    return rng.integers(low, high, count, endpoint=True).tolist()


def floats(rng, *shape):
    return random_array(rng, shape, "float32")


def broadcasting_shapes(rng):
    shape = ints(rng, 2, 7, 4)
    return shape, [size if rng.random() < 0.7 else 1 for size in shape[ints(rng, 0, 3) :]]


def agree(ours, theirs):
    if isinstance(ours, dict):
        for pair in zip(ours.values(), theirs, strict=True):
            agree(*pair)
    elif ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=2e-5, atol=2e-5, strict=True)
    else:
        np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)


def under(convention):
    return lambda operator, params, **inputs: computed(operator, {**params, "convention": convention}, **inputs)


onnx, tflite, pytorch = under("onnx"), under("tflite"), under("pytorch")


@pytest.mark.parametrize(
    ("operator", "node"),
    {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "mod": "Mod", "less": "Less", "maximum": "Max"}.items(),
)
def test_integer_arithmetic_is_onnx_runtimes(operator, node):
    for rng in draws():
        dtype = str(rng.choice(["int32", "int64", "uint8"]))
        a, b = (random_array(rng, shape, dtype) for shape in broadcasting_shapes(rng))
        agree(onnx(operator, {}, a=a, b=b | 1), run_onnx(node, [a, b | 1]))


@pytest.mark.parametrize(
    "kind", ["sum", "mean", "prod", "sum_square", "min", "max", "l1", "l2", "log_sum", "log_sum_exp"]
)
def test_reductions_are_onnx_runtimes(kind):
    for rng in draws():
        x, axes, keep = (
            np.abs(floats(rng, *ints(rng, 1, 3, 3))),
            rng.permutation(3)[: ints(rng, 0, 3)] - 3,
            ints(rng, 0, 1),
        )
        theirs = run_onnx(f"Reduce{kind.title().replace('_', '')}", [x, axes], keepdims=keep)
        agree(onnx("reduce", {"kind": kind, "axes": axes, "keep_dims": keep}, input=x), theirs)


def test_slices_and_pads_are_onnx_runtimes():
    for rng in draws():
        x, axes = floats(rng, *ints(rng, 3, 5, 3)), rng.permutation(3)[:2]
        given = {"starts": rng.integers(-7, 7, 2), "ends": rng.integers(-7, 7, 2), "axes": axes}
        given["steps"] = rng.choice([-2, -1, 1, 3], 2)
        agree(onnx("slice", given, input=x), run_onnx("Slice", [x, *given.values()]))
        mode, pairs = str(rng.choice(["constant", "edge", "reflect", "wrap"])), rng.integers(0, 3, (2, 2))
        theirs = run_onnx("Pad", [x, pairs.T.ravel(), np.float32(3), axes], mode=mode)
        agree(onnx("pad", {"padding": pairs, "axes": axes, "mode": mode, "value": 3}, input=x), theirs)


def test_indexing_is_onnx_runtimes():
    for rng in draws():
        x, axis = rng.integers(0, 4, (4, 4, 4)).astype(np.float32), ints(rng, -3, 2)
        indices = rng.integers(-4, 4, (4, ints(rng, 1, 4), 2))
        updates, reduction = floats(rng, *indices.shape), str(rng.choice(["add", "mul", "max", "min"]))
        both = {"input": x, "indices": indices}
        agree(onnx("gather", {"axis": axis}, **both), run_onnx("Gather", [x, indices], axis=axis))
        agree(onnx("gather_elements", {"axis": axis}, **both), run_onnx("GatherElements", [x, indices], axis=axis))
        agree(
            onnx("gather_nd", {"batch_dims": axis % 2}, **both), run_onnx("GatherND", [x, indices], batch_dims=axis % 2)
        )
        params = {"axis": axis, "reduction": reduction}
        theirs = run_onnx("ScatterElements", [x, indices, updates], **params)
        agree(onnx("scatter_elements", params, updates=updates, **both), theirs)
        rows = floats(rng, *indices.shape[:2], 4)
        theirs = run_onnx("ScatterND", [x, indices, rows], reduction=reduction)
        agree(onnx("scatter", {"reduction": reduction}, updates=rows, **both), theirs)
        k, flag = ints(rng, 1, 4), ints(rng, 0, 1)
        theirs = run_onnx("TopK", [x, np.int64([k])], outputs=2, axis=axis, largest=flag)
        agree(onnx("top_k", {"k": k, "axis": axis, "largest": flag}, input=x), theirs)
        theirs = run_onnx("ArgMax", [x], axis=axis, select_last_index=flag)
        agree(onnx("argmax", {"axis": axis, "last_index": flag}, input=x), theirs)


def test_regions_and_suppression_are_onnx_runtimes():
    for rng in draws():
        x, items, corner = floats(rng, 2, 3, 7, 9), rng.integers(0, 2, 5), rng.uniform(-4, 12, (5, 2))
        rois = np.float32(np.hstack([corner, corner + rng.uniform(0.1, 14, (5, 2))]))
        kind, half, size = str(rng.choice(["avg", "max"])), ints(rng, 0, 1), ints(rng, 1, 3, 2)
        shared = {"sampling_ratio": ints(rng, 0, 2), "spatial_scale": 0.5}
        mode = "half_pixel" if half else "output_half_pixel"
        attributes = {"output_height": size[0], "output_width": size[1], "coordinate_transformation_mode": mode}
        params = {"kind": kind, "half_pixel": half, "pooled_size": size, **shared}
        theirs = run_onnx("RoiAlign", [x, rois, items], mode=kind, **attributes, **shared)
        agree(onnx("roi_align", params, input=x, rois=rois, batch_indices=items), theirs)

        boxes, scores = np.float32(rng.uniform(0, 4, (2, 30, 4))), floats(rng, 2, 3, 30)
        limits = {"max_output_boxes_per_class": np.int64(ints(rng, 1, 20)), "iou_threshold": np.float32(rng.random())}
        limits["score_threshold"] = np.float32(rng.normal())
        theirs = run_onnx("NonMaxSuppression", [boxes, scores, *limits.values()], center_point_box=half)
        agree(onnx("non_max_suppression", {"center_point_box": half, **limits}, boxes=boxes, scores=scores), theirs)


def quantized(rng, shape, dtype, scale=None):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    scale = float(np.float32((scale or rng.uniform(0.01, 0.2)) * 255 / (high - low)))
    return Quantized(random_array(rng, shape, dtype), scale, 0 if dtype == "int16" else ints(rng, low + 64, high - 64))


def tensor(value):
    return Tensor(value.array, value.spec()["quantization"])


def stated(output):
    return {"outputs": {"output": output.spec()}}


@pytest.mark.parametrize(
    ("operator", "options", "dtypes"),
    [
        ("add", "AddOptions", "uint8 int8 int16"),
        ("sub", "SubOptions", "uint8 int8 int16"),
        ("mul", "MulOptions", "uint8 int8 int16"),
        ("squared_difference", None, "int8"),
        ("prelu", None, "uint8 int8"),
    ],
)
def test_quantised_arithmetic_is_litert_s_bit_for_bit(operator, options, dtypes):
    for rng in draws():
        dtype = str(rng.choice(dtypes.split()))
        a, b = (quantized(rng, shape, dtype) for shape in broadcasting_shapes(rng))
        output = quantized(rng, a.array.shape, dtype, rng.uniform(0.05, 0.4))
        fused = ints(rng, 0, 3)
        fields = {"fusedActivationFunction": fused} if options else {}
        params = {"activation": ("none", "relu", "relu_n1_to_1", "relu6")[fused]} if options else {}
        theirs = run_tflite(operator.upper(), [tensor(a), tensor(b)], [tensor(output)], options, **fields)
        agree(tflite(operator, params | stated(output), a=a, b=b), theirs)


def test_quantised_division_is_litert_s_wherever_that_is_defined():
    for rng in draws():
        dtype = str(rng.choice(["uint8", "int8"]))
        a, b, output = (quantized(rng, [1000], dtype) for _ in range(3))
        b.array[b.array == b.zero_point] += 1
        real_a, real_b = ((x.array.astype(float) - x.zero_point) * x.scale for x in (a, b))
        steps = real_a / real_b / output.scale
        ours = tflite("div", stated(output), a=a, b=b)
        theirs = run_tflite("DIV", [tensor(a), tensor(b)], [tensor(output)], "DivOptions")
        # Below one step, LiteRT's shift can pass 31 bits, and it gives values from anywhere in the type.
        small = np.abs(steps) < 1
        agree(ours[~small], theirs[~small])
        assert (np.abs(ours[small].astype(float) - output.zero_point - steps[small]) < 1).all()


@pytest.mark.parametrize("operator", ["equal", "greater", "less_equal"])
def test_quantised_comparisons_are_litert_s(operator):
    for rng in draws():
        a, b = (quantized(rng, shape, "int8", rng.uniform(0.001, 0.01)) for shape in broadcasting_shapes(rng))
        theirs = run_tflite(operator.upper(), [tensor(a), tensor(b)], [Tensor(np.zeros(a.array.shape, bool))])
        agree(tflite(operator, {}, a=a, b=b), theirs)


@pytest.mark.parametrize("operator", ["abs", "rsqrt", "exp", "log", "sqrt"])
def test_quantised_functions_are_litert_s_bit_for_bit(operator):
    for rng in draws():
        x, output = quantized(rng, [256], "int8", rng.uniform(0.005, 0.05)), quantized(rng, [256], "int8", 0.03)
        x.array = np.arange(-128, 128, dtype=np.int8).clip(-128 if operator in ("abs", "exp") else x.zero_point)
        agree(tflite(operator, stated(output), input=x), run_tflite(operator.upper(), [tensor(x)], [tensor(output)]))


@pytest.mark.parametrize("kind", ["mean", "sum"])
def test_quantised_means_and_sums_are_litert_s_bit_for_bit(kind):
    for rng in draws():
        dtype = str(rng.choice(["uint8", "int8"]))
        x, output = quantized(rng, ints(rng, 2, 9, 4), dtype), quantized(rng, [], dtype)
        output = Quantized(output.array, x.scale, x.zero_point) if rng.random() < 0.3 else output
        axes, keep = np.int32([1, 2] if rng.random() < 0.5 else rng.permutation(4)[: ints(rng, 1, 3)]), ints(rng, 0, 1)
        inputs = [tensor(x), Tensor(axes, constant=True)]
        theirs = run_tflite(kind.upper(), inputs, [tensor(output)], "ReducerOptions", keepDims=keep)
        agree(tflite("reduce", {"kind": kind, "axes": axes, "keep_dims": keep} | stated(output), input=x), theirs)


def test_a_requantising_concat_is_litert_s_bit_for_bit():
    for rng in draws():
        a, b, output = (quantized(rng, [size, 64], "uint8") for size in (2, 3, 5))
        theirs = run_tflite("CONCATENATION", [tensor(a), tensor(b)], [tensor(output)], "ConcatenationOptions")
        agree(tflite("concat", stated(output), input_0=a, input_1=b), theirs)


def test_strided_slices_are_litert_s():
    for rng in draws():
        x, shrink = floats(rng, 4, 5, 4), ints(rng, 0, 7) & ints(rng, 0, 7)
        strides = [1 if shrink >> axis & 1 else int(rng.choice([-2, -1, 1, 2])) for axis in range(3)]
        given = {"begin": ints(rng, -4, 3, 3), "end": ints(rng, -6, 6, 3), "strides": strides}
        begin, end = ints(rng, 0, 7), ints(rng, 0, 7)
        inputs = [Tensor(x), *(Tensor(np.int32(values), constant=True) for values in given.values())]
        masks = {"beginMask": begin, "endMask": end, "shrinkAxisMask": shrink}
        theirs = run_tflite("STRIDED_SLICE", inputs, [Tensor(x)], "StridedSliceOptions", **masks)
        params = {"begin_mask": begin, "end_mask": end, "shrink_axis_mask": shrink, **given}
        agree(tflite("strided_slice", params, input=x), theirs)


def run_ssd_step(inputs, options):
    schema, litert = oracle("ai_edge_litert.schema_py_generated"), oracle("ai_edge_litert.interpreter")
    tensors = [Tensor(array) for array in inputs]
    model = schema.ModelT.InitFromPackedBuf(tflite_model("CUSTOM", tensors, [Tensor(np.float32([0]))] * 4))
    model.operatorCodes[0].customCode = "TFLite_Detection_PostProcess"
    model.subgraphs[0].operators[0].customOptions = list(flexbuffers.Dumps(options))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = litert.Interpreter(model_content=bytes(builder.Output()), num_threads=1)
    interpreter.allocate_tensors()
    for index, array in enumerate(inputs):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def test_the_ssd_step_is_litert_s():
    for rng in draws():
        regular, iou = bool(ints(rng, 0, 1)), rng.uniform(0.2, 0.7)
        shared = {"max_detections": ints(rng, 1, 30), "num_classes": ints(rng, 3, 4), "use_regular_nms": regular}
        shared |= {"max_classes_per_detection": 1 if regular else ints(rng, 1, 3), "detections_per_class": 4}
        inputs = {"box_encodings": floats(rng, 1, 40, 4), "class_scores": floats(rng, 1, 40, 4)}
        inputs["anchors"] = np.float32(rng.uniform(0.2, 0.8, (40, 4)))
        scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
        params = {"score_threshold": 0.5, "iou_threshold": iou, "scales": list(scales.values()), **shared}
        ours = tflite("detection_post_process", params, **inputs)
        *theirs, count = run_ssd_step(
            inputs.values(), shared | scales | {"nms_score_threshold": 0.5, "nms_iou_threshold": iou}
        )
        agree(ours["count"], count)
        # LiteRT leaves the unused rows as it found them.
        rows = int(count[0]) * shared["max_classes_per_detection"]
        for name, expected in zip(("boxes", "classes", "scores"), theirs):
            agree(ours[name][:, :rows], expected[:, :rows])


def test_operators_are_pytorchs():
    torch = pytest.importorskip("torch")
    for rng in draws():
        x, axis, count = floats(rng, 2, 6, *ints(rng, 3, 7, 2)), ints(rng, -4, 3), ints(rng, 1, 3)
        given, length = torch.from_numpy(x), ints(rng, 2, 9)
        agree(pytorch("reduce", {"kind": "log_sum_exp", "axes": [axis]}, input=x), given.logsumexp(axis))
        agree(pytorch("argmin", {"axis": axis}, input=x), given.argmin(axis))
        agree(pytorch("cumsum", {"axis": axis}, input=x), given.cumsum(axis))
        agree(pytorch("flatten", {"axis": axis}, input=x), given.flatten(axis))
        agree(pytorch("mod", {}, a=x, b=x[0] + 5), torch.remainder(given, given[0] + 5))
        agree(pytorch("channel_shuffle", {"groups": count}, input=x), torch.channel_shuffle(given, count))
        agree(pytorch("triangular", {"upper": False, "diagonal": axis}, input=x), given.tril(axis))
        agree(pytorch("tile", {"multiples": [count, 2]}, input=x), given.tile(count, 2))
        half = pytorch("fft", {"axis": axis, "length": length, "onesided": True}, input=x)
        agree(half, torch.view_as_real(torch.fft.rfft(given, length, axis)))
        back = pytorch("fft", {"axis": axis % 4, "length": length, "onesided": True, "inverse": True}, input=half)
        agree(back[..., 0], torch.fft.irfft(torch.view_as_complex(torch.from_numpy(half)), length, axis))
        spectrum = pytorch("fft2d", {"lengths": [count, length], "inverse": True}, input=x)
        agree(spectrum, torch.view_as_real(torch.fft.ifft2(given, (count, length))))
        block, dilations, padding, strides = (ints(rng, 1, 2, 2) for _ in range(4))
        columns = torch.nn.functional.unfold(given, block, dilations, padding, strides)
        params = {"block_shape": block, "dilations": dilations, "padding": padding, "strides": strides}
        theirs = torch.nn.functional.fold(columns, x.shape[2:], block, dilations, padding, strides)
        agree(pytorch("col2im", {"image_shape": x.shape[2:], **params}, input=columns.numpy()), theirs)
