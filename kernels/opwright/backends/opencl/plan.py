"""What a planner gives: launches over named buffers. A plan depends on metadata alone, never on values."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opwright.backends.interface import NodePlan
from opwright.core.dtypes import Array, DType
from opwright.ops.contract.operator import Node

REALS = (DType.FLOAT32, DType.FLOAT16)
GROUP = 256
"""Work items in a group, unless a launch says otherwise."""
SMALL_GROUP = 64
"""For a kernel that needs so many registers, or a device so small, that its usual group cannot run."""
WIDEST_ACCESS = 16
"""In bytes."""
MOST_ELEMENTS = 2**31 - 2**16
"""Kernels count elements in 32 bits, which GPUs do much faster, and may look one tile past the end."""
MOST_ATTENTION_DEPTH = 256
"""The portable kernel's queries then take half of the least local memory that a device may have."""

Defines = dict[str, str | int]
Sizes = dict[str, int | float | tuple[int, ...]]

_C_TYPES = {
    DType.BOOL: "uchar",
    DType.UINT8: "uchar",
    DType.INT8: "char",
    DType.INT16: "short",
    DType.INT32: "int",
    DType.FLOAT16: "ushort",
    DType.FLOAT32: "float",
    DType.FLOAT64: "ulong",
}
_RAW_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4", 32: "uint8", 64: "uint16"}


class Traits(NamedTuple):
    """What planners need to know of a device."""

    is_gpu: bool
    units: int
    has_float64: bool
    divides_exactly: bool
    """Whether its float32 division is correctly rounded."""
    capability: int = 0
    """NVIDIA's major compute capability; 0 for any other device."""
    least_fixed_work: float = float("inf")
    """From this much work on, a launch is worth a program compiled for its own sizes."""

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= 8

    @property
    def is_hopper(self) -> bool:
        return self.capability == 9


class Launch(NamedTuple):
    """The kernel `name` in `file`.cl. Its arguments are the buffers, and then the sizes as one struct."""

    file: str
    name: str
    defines: Defines
    buffers: Sequence[str | None]
    sizes: Sizes
    """A float is passed as float32, and a numpy.float64 as the bits that float64.cl works on."""
    groups: int
    group: int = GROUP
    fixed: bool = False
    """Whether the integer sizes are compiled in."""
    tiled: bool = False
    """Whether a group makes one tile whatever its size. Otherwise each work item has a share of its own."""
    variable: tuple[str, ...] = ()
    """Sizes that are never compiled in. Nor is `count`, so that batches of any size share a program."""

    def in_small_groups(self) -> "Launch | None":
        """The same work. None for tensor cores, whose tiles are made of whole warps."""
        if self.group <= SMALL_GROUP or self.file.startswith("tensor_core"):
            return None
        return self._replace(group=SMALL_GROUP, groups=self.groups * (1 if self.tiled else self.group // SMALL_GROUP))


class Packing(NamedTuple):
    """A buffer derived from an input: made once if that is a constant, and otherwise in every run."""

    nbytes: int
    source: str
    launch: Launch
    """From the source to the buffer."""
    form: Hashable
    """Everything besides the source's values that decides the bytes."""


@dataclass
class Plan(NodePlan):
    traits: Traits
    launches: list[Launch] = field(default_factory=list)
    temporaries: dict[str, int] = field(default_factory=dict)
    """The bytes of each."""
    tables: dict[str, Array] = field(default_factory=dict)
    packings: dict[str, Packing] = field(default_factory=dict)

    def temporary(self, nbytes: int) -> str:
        name = f"<temporary {len(self.temporaries)}>"
        self.temporaries[name] = nbytes
        return name

    def table(self, values: Array) -> str:
        """Constants that follow from the metadata."""
        name = f"<table {len(self.tables)}>"
        self.tables[name] = values
        return name

    def fixes(self, work: float) -> bool:
        return work >= self.traits.least_fixed_work

    def add_map(self, file: str, name: str, defines: Defines, buffers: Sequence[str | None], sizes: Sizes) -> None:
        """A launch with `count` work items that do little each."""
        count = sizes["count"]
        assert isinstance(count, int)
        self.launches.append(Launch(file, name, defines, buffers, sizes, ceil_div(count), fixed=self.fixes(count / 4)))


class Kernel(NamedTuple):
    """One way to run some operators. The first that supports a node is used."""

    name: str
    operators: tuple[str, ...]
    supports: Callable[[Node[Any], Traits], bool]
    plan: Callable[[Node[Any], Plan], None]
    """Adds the launches to an empty Plan. No tensor of the node is empty."""


def always(node: Node[Any], traits: Traits) -> bool:
    return True


def all_real(node: Node[Any], traits: Traits) -> bool:
    return all(info.dtype in REALS for info in (*node.inputs.values(), *node.outputs.values()))


def ceil_div(number: int, step: int = GROUP) -> int:
    return -(-number // step)


def lanes_for(itemsize: int, *multiples: int) -> int:
    """The most elements in one access that divide all the given numbers."""
    lanes = max(WIDEST_ACCESS // itemsize, 1)
    while any(number % lanes for number in multiples):
        lanes //= 2
    return lanes


def raw_type(nbytes: int) -> str:
    return _RAW_TYPES[nbytes]


def typed(dtypes: Mapping[str, DType], lanes: int = 1) -> Defines:
    """For each name X: the type X, X_BITS that holds `lanes` of them, and X_LOAD and X_STORE that convert one."""
    defines: Defines = {"LANES": lanes}
    for name, dtype in dtypes.items():
        half = dtype is DType.FLOAT16
        defines |= {name: _C_TYPES[dtype], f"{name}_BITS": raw_type(lanes * dtype.itemsize)}
        defines |= {f"{name}_LOAD": "from_half" if half else "", f"{name}_STORE": "to_half" if half else ""}
    return defines
