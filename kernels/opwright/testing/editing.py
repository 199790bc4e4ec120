"""A case in a form that can be edited, and made into a case again."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.call import Call, TensorSpec
from opwright.core.dtypes import Array
from opwright.core.status import OpwrightError, parse
from opwright.core.tensor import Padding, TensorInfo
from opwright.files import storage
from opwright.ops.contract.operator import Arrays, Infos
from opwright.ops.registry import find_operator
from opwright.ops.resolve import Resolution, resolve
from opwright.testing.case import Case, make_case
from opwright.testing.holes import margins_of, payload_with_filled_holes, with_margins
from opwright.testing.origin import Origin
from opwright.testing.recipes.draft import CONSTRAINTS, Constraint

# Their numbers name an axis or a format, so a lower one is no smaller.
_NOT_SIZES = ("axis", "axes", "order", "token_axis", "bits")


class Axis(NamedTuple):
    port: str
    axis: int


class Entry(NamedTuple):
    """An integer inside the parameters."""

    path: tuple[Any, ...]


Size = Axis | Entry


@dataclass(frozen=True)
class EditableCase:
    source: Case
    origin: Origin
    params: dict[str, Any]
    """Those that were drawn."""
    infos: Infos
    """Without drawn holes."""
    tensors: Arrays
    margins: dict[str, Padding]
    """The drawn holes."""
    constraint: Constraint | None = None

    @classmethod
    def of(cls, case: Case) -> Self:
        origin = parse(Origin, case.notes["origin"], "origin")
        infos, margins = {port: case.info(port) for port in case.inputs}, {}
        for port, info in infos.items():
            if info.is_strided and not origin.fixes(port, "strides_in_bytes", "offset_in_bytes", "padding"):
                margins[port], infos[port] = margins_of(info), info.replace(strides_in_bytes=None, offset_in_bytes=None)
        params = {name: value for name, value in case.call["params"].items() if name in origin.drawn_params}
        free = cls(case, origin, params, infos, case.tensors, margins)
        constrained = replace(free, constraint=CONSTRAINTS.get(case.operator))
        # What the call states may go against the constraint.
        return constrained if constrained.resolution() else free

    def sizes(self) -> dict[Size, int]:
        """Every axis and every integer parameter that may change."""
        free = [port for port in self.infos if not self.origin.fixes(port, "shape", "data", "npy")]
        axes: dict[Size, int] = {
            Axis(port, axis): size for port in free for axis, size in enumerate(self.infos[port].shape)
        }
        params = {name: value for name, value in self.params.items() if name not in _NOT_SIZES}
        return {**axes, **dict(_integers(params, ()))}

    def resized(self, sizes: Mapping[Size, int], from_end: bool = False) -> Self:
        """Tensors keep their first values along each axis, or their last."""
        params, infos, tensors = copy.deepcopy(self.params), dict(self.infos), dict(self.tensors)
        for which, size in sizes.items():
            if isinstance(which, Entry):
                reduce(getitem, which.path[:-1], params)[which.path[-1]] = size
                continue
            port, axis = which
            kept = slice(-size, None) if from_end else slice(size)
            tensors[port] = tensors[port][(slice(None),) * axis + (kept,)]
            infos[port] = _cut(infos[port], axis, kept, tensors[port])
        return replace(self, params=params, infos=infos, tensors=tensors)

    def without_input(self, port: str) -> Self:
        def others(mapping: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in mapping.items() if name != port}

        return replace(self, infos=others(self.infos), tensors=others(self.tensors), margins=others(self.margins))

    def resolution(self) -> Resolution | None:
        """None if the edits have broken a rule, or led to a case that would never be drawn."""
        call = self.source.call
        infos = self.infos | {port: with_margins(self.infos[port], it) for port, it in self.margins.items()}
        outputs = {
            port: parse(TensorSpec, {name: value for name, value in fields.items() if self._keeps_output(port, name)})
            for port, fields in call["outputs"].items()
        }
        try:
            checked = {port: parse(TensorInfo, info.stated()) for port, info in infos.items()}
            params = self.params | self.origin.stated_params
            found = resolve(find_operator(self.source.operator), params, checked, outputs, self._call().convention)
        except OpwrightError:
            return None
        is_usual = self.constraint is None or self.constraint(found.node)
        return found if is_usual and all(info.size for info in found.outputs.values()) else None

    def case(self) -> Case | None:
        if (resolution := self.resolution()) is None:
            return None
        try:
            results = run_reference(resolution.node, self.tensors)
        except OpwrightError:
            return None
        payloads = {
            port: payload_with_filled_holes(self.tensors[port], info, self.origin.limits.range_of(port))
            if port in self.margins
            else storage.payload_of(self.tensors[port], info)
            for port, info in resolution.inputs.items()
        }
        origin = self.source.notes["origin"] | {"drawn_params": list(self.params)}
        notes = {"seed": self.source.notes.get("seed"), "aims": [], "origin": origin}
        return make_case(self.source.name, resolution, self._call(), payloads, results, notes)

    def _call(self) -> Call:
        return parse(Call, self.source.call | {"params": {}, "inputs": {}, "outputs": {}})

    def _keeps_output(self, port: str, field: str) -> bool:
        return field != "shape" or field in self.origin.stated_outputs.get(port, ())


def _integers(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Entry, int]]:
    if type(value) is int and value > 0:
        yield Entry(path), value
    elif isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _integers(item, (*path, key))


def _cut(info: TensorInfo, axis: int, kept: slice, tensor: Array) -> TensorInfo:
    scales = info.quantization
    if scales and scales.per_channel and (scales.axis or 0) % info.rank == axis:
        points = scales.zero_point[kept] if len(scales.zero_point) > 1 else scales.zero_point
        scales = scales.replace(scale=scales.scale[kept], zero_point=points)
    return info.replace(shape=np.shape(tensor), quantization=scales)
