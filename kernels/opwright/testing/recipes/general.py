"""Cases for operators without a recipe of their own."""

from enum import Enum

from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import DType
from opwright.core.params import convention_defaults
from opwright.files.values import array_from_data
from opwright.ops.elementwise.base import Binary, Unary
from opwright.testing.recipes.draft import Draft
from opwright.testing.recipes.layers import free_shape
from opwright.testing.recipes.narrow import put_rounding_edges
from opwright.testing.recipes.values import allows_special, fill, plain, put

_POSITIVE_PORTS = ("variance", "std", "scale")


def draw_general(draft: Draft) -> None:
    examples = {port: TensorSpec(**fields) for port, fields in draft.operator.example.inputs.items()}
    # Ports that share a type in the example share one in every case.
    types = {DType.FLOAT32: DType.FLOAT16 if draft.chance(0.3 * draft.boldness) else DType.FLOAT32}
    if draft.call.convention not in (None, Convention.ACL) and draft.operator.name.startswith(("logical_", "select")):
        # Only ACL holds truth values in uint8.
        types[DType.UINT8] = DType.BOOL
    types |= {it.dtype: stated for port, it in examples.items() if it.dtype and (stated := draft.stated(port).dtype)}
    dtypes = {port: types.get(it.dtype, it.dtype) for port, it in examples.items() if it.dtype}
    _vary_params(draft)
    if isinstance(draft.operator, Unary | Binary):
        _elementwise(draft, dtypes)
    else:
        _vary_example(draft, examples, dtypes)


def _vary_params(draft: Draft) -> None:
    """The example's parameters, with a switch or a choice changed now and then."""
    operator = draft.operator
    # A narrow type can be moved, but not summed.
    is_narrow = any(spec.dtype and spec.dtype.is_narrow for spec in draft.call.inputs.values())
    draft.params |= {
        name: it for name, it in operator.example.params.items() if not (is_narrow and name == "reduction")
    }
    settled = convention_defaults(operator.params)
    for name, value in operator.params.model_validate(operator.example.params):
        if name in settled or isinstance(value, DType) or not draft.chance(0.3 * draft.boldness):
            continue
        if isinstance(value, bool):
            draft.params[name] = not value
        elif isinstance(value, Enum):
            draft.params[name] = draft.pick(*type(value))
        elif name == "axis" and value is not None:
            draft.params[name] = draft.between(-1, 2)


def _elementwise(draft: Draft, dtypes: dict[str, DType]) -> None:
    shape = free_shape(draft, next((port for port in dtypes if draft.stated(port).shape is not None), "input"))
    narrow = draft.pick(*dtypes) if len(dtypes) > 1 and draft.chance(0.4) else None
    quantised = any(spec.quantization for spec in (*draft.call.inputs.values(), *draft.call.outputs.values()))
    for port, dtype in dtypes.items():
        broadcast = [draft.pick(1, size) for size in shape][draft.between(0, len(shape)) :]
        quantization = draft.quantization(dtype) if quantised or draft.boldness < 0.5 else None
        draft.tensor(port, broadcast if port == narrow else shape, dtype, quantization=quantization)
        fill(draft, port, special=allows_special(draft, compares=True))
    target = draft.given.get("dtype") or draft.stated_output.dtype
    if draft.operator.name == "cast" and target:
        del draft.params["dtype"]
        if target.is_narrow and draft.inputs["input"].dtype.is_float:
            put_rounding_edges(draft, target)


def _vary_example(draft: Draft, examples: dict[str, TensorSpec], dtypes: dict[str, DType]) -> None:
    """Sizes that are equal in the example stay equal. Where it has indices or boxes, the other sizes only grow."""
    sizes = {size: size for it in examples.values() if it.data is not None for size in it.shape or ()}
    only_grow = bool(sizes)
    for port, example in examples.items():
        sizes |= zip(example.shape or (), draft.stated(port).shape or ())
    for position, (port, example) in enumerate(examples.items()):
        layout = draft.stated(port).layout or example.layout
        letters = example.layout or " " * len(example.shape or ())
        for axis, size in enumerate(example.shape or ()):
            holds_channels = letters[axis] == "C" if example.layout else axis == len(letters) - 1
            drawn = draft.channels(4) if holds_channels else draft.batch() if axis == 0 else draft.size(8)
            changes = draft.chance(0.75 * draft.boldness)
            sizes.setdefault(size, (max(drawn, size) if only_grow else drawn) if changes else size)
        shape = [sizes[size] for size in example.shape or ()]
        if layout and example.layout and len(layout) == len(shape):
            shape = [shape[axis] for axis in example.layout.order_to(layout)]
        dtype = dtypes[port]
        retyped = dtype is not example.dtype and draft.chance(0.5)
        quantization = draft.quantization(dtype) if retyped else example.quantization
        info = draft.tensor(port, shape, dtype, layout=layout, quantization=quantization)
        if example.data is not None:
            data = array_from_data(example, f"inputs.{port}")
            if data.shape == info.shape:
                draft.arrays[port] = data.astype(info.dtype.numpy)
        elif position == 0 and dtype is not DType.UINT32:
            fill(draft, port)
    draft.outputs |= draft.operator.example.outputs or {}


def draw_rest(draft: Draft) -> None:
    """Gives values to the inputs that have none yet, among them optional ones that only the call names."""
    first = next(iter(draft.inputs.values()), None)
    for port in draft.call.inputs:
        if port not in draft.inputs:
            draft.tensor(port, first.shape if first else (), first.dtype if first else DType.FLOAT32)
    for port, info in draft.inputs.items():
        if port in draft.arrays:
            continue
        if port in _POSITIVE_PORTS:
            put(draft, port, draft.numbers.uniform(0.1, 2, info.shape))
        elif info.dtype.is_float or info.dtype.itemsize < 4:
            put(draft, port, plain(draft, port))
        else:
            # Wide integers are mostly indices or lengths, which have to be small.
            put(draft, port, draft.numbers.integers(0, 1 + round(4 * draft.boldness), info.shape))
