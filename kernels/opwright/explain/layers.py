"""Which dump is which tensor of a model, and whether each is right."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.status import OpwrightError
from opwright.explain.comparison import Compared, compare
from opwright.explain.dumps import Dump
from opwright.explain.expectation import Expectation
from opwright.explain.search import distance
from opwright.explain.walking import Step, Walker
from opwright.graph.selection import numbered_tensors
from opwright.graph.tensor import Tensor

BY_NAME, BY_INDEX, BY_VALUES, BY_SHAPE = "name", "index", "shape and values", "shape"
_ALIKE = 0.25
"""Unrelated tensors of one sign lie at a distance of about a third, and others further."""
_MOST_GUESSES = 4


def _file_name(name: str) -> str:
    """Without the marks that tools drop or replace when they make a file of a tensor."""
    return re.sub(r"[\\/:;_]+", "_", name).strip("_")


class Pairing(NamedTuple):
    tensor: str
    matched_by: str


class Checked(NamedTuple):
    pairing: Pairing
    compared: Compared
    step: Step | None = None
    """None for an input or a constant."""
    port: str = ""


@dataclass
class Layers:
    walker: Walker
    dumps: Mapping[str, Dump]
    checked: dict[str, Checked] = field(default_factory=dict)
    """By dump, in the model's order."""
    values: dict[str, Array] = field(default_factory=dict)
    _pairings: dict[str, Pairing] = field(default_factory=dict)
    _open: list[tuple[str, Expectation]] = field(default_factory=list)
    """The computed tensors that no dump stands for, in order."""

    def check(self) -> None:
        self._pairings = {name: pairing for name in self.dumps if (pairing := self._named(name))}
        self._walk()
        for _ in range(_MOST_GUESSES):
            if not (guess := self._guess()):
                break
            self._pairings |= guess
            self._walk()

    def _named(self, name: str) -> Pairing | None:
        tensors, numbered = self.walker.trace.tensors, numbered_tensors(self.walker.trace.graph)
        graph = self.walker.trace.graph
        name = graph.output_aliases.get(name, graph.input_aliases.get(name, name))
        if name in tensors:
            return Pairing(name, BY_NAME)
        if (
            re.fullmatch("#[0-9]{1,9}", name)
            and (index := int(name[1:])) < len(numbered)
            and numbered[index] in tensors
        ):
            return Pairing(numbered[index], BY_INDEX)
        alike = self._by_file_name.get(_file_name(name), [])
        return Pairing(alike[0], BY_NAME) if len({tensors[it].key for it in alike}) == 1 else None

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.walker.trace.tensors:
            names.setdefault(_file_name(name), []).append(name)
        return names

    def skippable(self) -> dict[str, str]:
        """Dumps that only their values pair, each with a later tensor that it may be instead.

        A Relu that does nothing gives the values of the layer before it. That shows if the Relu, or anything computed
        from it, has a dump of its own. If not, the dump may just as well be that Relu's.
        """
        trace, found = self.walker.trace, dict[str, str]()
        keys = {name: trace.tensors[it.pairing.tensor].key for name, it in self.checked.items()}
        doubted = {keys[name]: name for name, it in self.checked.items() if it.pairing.matched_by == BY_VALUES}
        checked = set(keys.values())
        for operation in reversed(self.walker.operations) if doubted else ():
            if any(tensor.key in checked for tensor in operation.outputs.values()):
                checked |= {tensor.key for tensor in operation.inputs.values()}
        labels = {tensor.key: name for name, tensor in reversed(trace.tensors.items())}
        for operation in self.walker.operations if doubted else ():
            sources = [
                it for it in operation.inputs.values() if it.key in doubted and not operation.node.operator.multiplied
            ]
            for source, result in itertools.product(sources, operation.outputs.values()):
                before, after = self.values.get(source.key), self.values[result.key]
                if (
                    result.key in checked
                    or before is None
                    or (before.shape, before.dtype) != (after.shape, after.dtype)
                ):
                    continue
                if result.key in labels and before.tobytes() != after.tobytes():
                    found.setdefault(doubted[source.key], labels[result.key])
                else:
                    doubted[result.key] = doubted[source.key]
        return found

    def _walk(self) -> None:
        trace = self.walker.trace
        self.checked, self._open = {}, []
        names = {tensor.key: name for name, tensor in reversed(trace.tensors.items())}
        by_key: dict[str, dict[str, Pairing]] = {}
        for name, pairing in self._pairings.items():
            by_key.setdefault(trace.tensors[pairing.tensor].key, {})[name] = pairing

        def visit(step: Step, port: str) -> Array | None:
            key = step.operation.outputs[port].key
            if key not in names:
                return None
            tensor = Tensor(key, step.operation.outputs[port].info)
            theirs = self._check(names[key], tensor, step.expected[port], by_key.get(key, {}), step, port)
            if key not in by_key and theirs is None and len(self._pairings) < len(self.dumps):
                self._open.append((names[key], step.expected[port]))
            return theirs

        for key, name in names.items():
            tensor = trace.tensors[name]
            if key in self.walker.given or (tensor.is_constant and (key in by_key or self._unpaired())):
                values = self.walker.given[key] if key in self.walker.given else trace.builder.value(tensor)
                self._check(
                    name,
                    tensor,
                    Expectation(values, tolerance=self.walker.allowance.tolerance),
                    by_key.get(key, {}),
                    None,
                    "",
                )
        self.values = self.walker.walk(visit, again=len(self._pairings) < len(self.dumps))

    def _unpaired(self) -> list[str]:
        return [name for name in self.dumps if name not in self._pairings and name not in self.checked]

    def _as_called(self, name: str, tensor: Tensor) -> Array | None:
        try:
            held = self.dumps[name].as_called(tensor.info)
        except OpwrightError:
            return None
        return held.values if held and held.unwritten is None else None

    def _check(
        self,
        label: str,
        tensor: Tensor,
        expected: Expectation,
        paired: dict[str, Pairing],
        step: Step | None,
        port: str,
    ) -> Array | None:
        """Gives the other side's values, if a dump has them."""
        for name in self._unpaired() if not paired else ():
            theirs = self._as_called(name, tensor)
            if theirs is not None and expected.accepts(theirs):
                paired = {name: Pairing(label, BY_VALUES)}
                break
        for name, pairing in paired.items():
            compared = compare(pairing.tensor, tensor.info, expected, self.dumps[name])
            self.checked[name] = Checked(pairing, compared, step, port)
        return next((it for name in paired if (it := self._as_called(name, tensor)) is not None), None)

    def _guess(self) -> dict[str, Pairing]:
        """For dumps that equal no tensor: the earliest tensor that one of them is nearest to, or else could be."""
        tensors, near, possible = self.walker.trace.tensors, [], []
        for name in self._unpaired():
            gaps = []
            for place, (label, expected) in enumerate(self._open):
                info, step = tensors[label].info, max(expected.values.size // 4096, 1) | 1
                readings = [it for it in self.dumps[name].readings(info) if len(it.changes) < 2]
                gaps += [(distance(expected.values.flat[::step], it.tensor.flat[::step]), place) for it in readings]
            if gaps and min(gaps)[0] < _ALIKE:
                near.append((min(gaps)[1], min(gaps)[0], name, BY_VALUES))
            elif gaps:
                possible.append((min(place for _, place in gaps), 1.0, name, BY_SHAPE))
        if not (near or possible):
            return {}
        place, _, name, how = min(near + possible, key=lambda it: it[:2])
        return {name: Pairing(self._open[place][0], how)}
