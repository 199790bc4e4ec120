"""A Call on a model. It describes buffers and files as for an operator; everything else the model has fixed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opwright.core.call import Backend, Call, TensorSpec
from opwright.core.dtypes import Array
from opwright.core.schema import quote, suggest
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, parse, refusal
from opwright.core.tensor import Encoding, TensorInfo, same_but_outer_ones
from opwright.files import storage
from opwright.files.documents import Document
from opwright.files.payloads import Files, Inputs, Payloads, read_payloads
from opwright.files.pictures import is_picture
from opwright.files.values import array_from_data
from opwright.graph.inputs import input_name
from opwright.graph.model import Model, Result
from opwright.graph.selection import select


def model_inputs(model: Model, call: Document, files: Files) -> Payloads:
    """Each input as a tensor."""

    def picture(content: memoryview, name: str) -> Array | None:
        return model.picture(content, name) if is_picture(content) else None

    call, arrays, warnings = read_payloads(
        Inputs(list(model.inputs), lambda name: input_name(model.graph, name) in model.graph.inputs, picture),
        call,
        files,
    )
    if call:
        parsed = parse(Call, call)
        _check_fixed(model, parsed)
        for name, spec in parsed.inputs.items():
            arrays[name] = _tensor(model, name, spec, arrays.get(name))
    return Payloads(call, arrays, warnings)


class ModelRun:
    """A call that is read, so that what it will take is known before it is computed."""

    def __init__(self, model: Model, call: Document, files: Files, outputs: Sequence[str] = ()) -> None:
        self.model = model
        self._call, self._arrays, self.warnings = model_inputs(model, call, files)
        self._selection = [name for item in outputs for name in _split(model, item)]

    @property
    def working_bytes(self) -> int:
        return self.model.working_bytes(self._arrays, self._selection)

    def compute(self, profile: bool = False) -> Result:
        result = self.model.compute(self._arrays, self._selection, profile=profile)
        if not self._call:
            return result
        arrays, infos = dict(result.arrays), dict(result.infos)
        for name, spec in parse(Call, self._call).outputs.items():
            _require_known("output", name, list(infos))
            arrays[name], infos[name] = _stored(arrays[name], infos[name], spec, f"outputs.{name}")
        return replace(result, arrays=arrays, infos=infos)


def _split(model: Model, item: str) -> list[str]:
    """Commas part names, unless a tensor's own name has them."""
    if "," in item:
        try:
            select(model.graph, [item])
        except OpwrightError:
            return [name.strip() for name in item.split(",") if name.strip()]
    return [item]


def _require_known(side: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        message = f"there is no {side} {quote(name)}{suggest(name, known)}"
        raise refusal(f"unknown_{side}", f"{side}s.{name[:200]}", message)


def _check_fixed(model: Model, call: Call) -> None:
    if call.params:
        raise refusal("model_params", "params", f"a model takes no params, but {quote(list(call.params))} came")
    if call.backend not in (Backend.AUTO, model.options.backend):
        message = f"the model was loaded with backend {model.options.backend}; load it again for {call.backend}"
        raise refusal("model_backend", "backend", message, code=Code.UNSUPPORTED)


def _check_agrees(spec: TensorSpec, info: TensorInfo, field: str) -> None:
    for part, ours, theirs in (("dtype", info.dtype, spec.dtype), ("layout", info.layout, spec.layout)):
        if ours and theirs and ours is not theirs:
            hint = "; file_layout says that the data is in another order" if part == "layout" else ""
            message = f"the {part} of {field} is stated as {theirs}, but the model's is {ours}{hint}"
            raise refusal(f"{part}_matches", f"{field}.{part}", message, ours, theirs)
    if spec.quantization and not (info.quantization and info.quantization.same_as(spec.quantization, info.rank)):
        message = f"the quantization of {field} is not the model's: scale {info.scale}, zero point {info.zero_point}"
        raise refusal("quantization_matches", f"{field}.quantization", message)


def _tensor(model: Model, name: str, spec: TensorSpec, payload: Array | None) -> Array:
    own, field = input_name(model.graph, name), f"inputs.{name}"
    _require_known("input", own, list(model.graph.inputs))
    declared = model.inputs.get(own) or model.graph.inputs[own].info
    # Another type is converted if that loses nothing.
    _check_agrees(spec.replace(dtype=None), declared, field)
    known: dict[str, Any] = {"layout": spec.layout or declared.layout}
    if spec.is_bytes or spec.is_strided or spec.lanes or spec.packing:
        known |= {"dtype": spec.dtype or declared.dtype, "shape": declared.shape if spec.shape is None else spec.shape}
    spec = spec.replace(**known)
    if spec.data is not None:
        if payload is not None:
            raise refusal("repeated_input", field, f"the input {name!r} was given twice")
        payload = array_from_data(spec, field, declared.dtype)
        if spec.shape is None and not spec.file_layout and payload.shape == (declared.size,):
            payload = payload.reshape(declared.shape)
    if payload is None:
        raise refusal("missing_input", field, f"no data came for the input {name!r}")
    if spec.encoding is Encoding.IMAGE:
        return model.picture(payload.tobytes(), name)
    info = storage.describe_payload(spec, payload, False, field)
    _check_size(info.nbytes, field)
    return storage.tensor_in(payload, info, field)


def _check_size(nbytes: int, field: str) -> None:
    if nbytes > (limit := settings().max_output_bytes):
        message = f"{field} would take {nbytes} bytes, above the limit of {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
        raise refusal("max_output_bytes", f"{field}.shape", message, f"at most {limit}", code=Code.LIMIT_EXCEEDED)


def _stored(tensor: Array, inferred: TensorInfo, spec: TensorSpec, field: str) -> tuple[Array, TensorInfo]:
    """An output in the buffer or file that the call asks for."""
    _check_agrees(spec, inferred, field)
    if spec.shape is not None and not same_but_outer_ones(spec.shape, inferred.shape):
        message = f"{field} is stated as {list(spec.shape)}, but it is {list(inferred.shape)}"
        raise refusal("output_shape", f"{field}.shape", message, list(inferred.shape), list(spec.shape))
    info = storage.complete(inferred.stated() | spec.stated(), False, field)
    _check_size(info.total_size, field)
    if storage.overlaps_itself(info):
        message = f"strides {list(info.strides)} would put two elements of {field} in one place"
        raise refusal("strides_overlap", f"{field}.strides_in_bytes", message)
    return storage.payload_of(tensor, info), info
