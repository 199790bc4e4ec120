"""Which axis of a tensor is which."""

from functools import cache

from opwright.core.schema import Choice


class Layout(Choice):
    """The axes, outermost first. A tensor of lower rank lacks the outer ones: rank 3 NHWC is [H, W, C]."""

    NCHW = "NCHW"
    NHWC = "NHWC"
    NCDHW = "NCDHW"
    NDHWC = "NDHWC"

    @classmethod
    def of(cls, spatial_rank: int, *, channels_last: bool) -> "Layout":
        spatial = "DHW"[-spatial_rank:]
        return cls(f"N{spatial}C" if channels_last else f"NC{spatial}")

    @property
    def channels_last(self) -> bool:
        return self.value[-1] == "C"

    @property
    def spatial(self) -> str:
        """The spatial dimensions, outermost first."""
        return "DHW" if "D" in self.value else "HW"

    def dimensions(self, rank: int) -> str:
        """The letter of each axis of a tensor of this rank: the map from index to dimension."""
        return self.value[max(len(self.value) - rank, 0) :]

    def axes(self, rank: int) -> dict[str, int]:
        """The map from dimension to index, for the dimensions that a tensor of this rank has."""
        return _axes(self, rank).copy()

    def acl_axes(self, rank: int) -> dict[str, int]:
        """The same in ACL's numbering, which starts from the innermost axis."""
        return {letter: rank - 1 - index for letter, index in self.axes(rank).items()}

    def order_to(self, other: "Layout") -> tuple[int, ...]:
        """The `transpose` order that takes a full-rank tensor from this layout to the other."""
        return tuple(self.value.index(letter) for letter in other.value)


@cache
def _axes(layout: Layout, rank: int) -> dict[str, int]:
    extra = max(rank - len(layout), 0)
    return {letter: extra + index for index, letter in enumerate(layout.dimensions(rank))}
