"""The geometry of sliding windows, which pooling and convolution share."""

from typing import Annotated, NamedTuple

from pydantic import Tag

from opwright.core.rules import Rules
from opwright.core.schema import BY_FORM, KEYWORD, NUMBERS, Choice, Pairs
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo

_MOST_CELLS = 2**31 - 1
_AXIS_WORDS = {"D": "depth", "H": "height", "W": "width"}


class AutoPadding(Choice):
    """Padding by rule. `same_*` gives ceil(size / stride) windows, with an odd cell after (upper) or before (lower)."""

    SAME_UPPER = "same_upper"
    SAME_LOWER = "same_lower"
    VALID = "valid"


class SizeRounding(Choice):
    """Whether a last window that hangs over the padded input is dropped (floor) or kept (ceil)."""

    FLOOR = "floor"
    CEIL = "ceil"


WindowPadding = Annotated[Annotated[Pairs, Tag(NUMBERS)] | Annotated[AutoPadding, Tag(KEYWORD)], BY_FORM]


class Slide(NamedTuple):
    """A window sliding along one axis. Window i reads cells i * stride - before + tap * dilation."""

    size: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    windows: int = 1

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """One past the last cell that any window touches, counted from the input's first cell."""
        return (self.windows - 1) * self.stride - self.before + self.span


def slide_windows(
    rules: Rules,
    image: TensorInfo,
    window: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: WindowPadding,
    rounding: SizeRounding = SizeRounding.FLOOR,
    *,
    keep_last_window: bool = True,
    window_field: str = "params.window",
) -> tuple[Slide, ...]:
    """Checks the parameters and gives a Slide for each spatial axis of `image`. Stops the rule if any is broken."""
    assert image.layout
    letters = image.layout.spatial
    strides = rules.per_axis("strides", strides, len(letters), least=1)
    dilations = rules.per_axis("dilations", dilations, len(letters), least=1)
    pairs = rules.per_axis("padding", ((0, 0),) if isinstance(padding, AutoPadding) else padding, len(letters), least=0)
    rules.stop_if_broken()
    slides = []
    for index, letter in enumerate(letters):
        slide = Slide(image.extent(letter), window[index], strides[index], dilations[index], *pairs[index])
        if padding in (AutoPadding.SAME_UPPER, AutoPadding.SAME_LOWER):
            total = max(0, (-(-slide.size // slide.stride) - 1) * slide.stride + slide.span - slide.size)
            before = total // 2 if padding is AutoPadding.SAME_UPPER else total - total // 2
            slide = slide._replace(before=before, after=total - before)
        padded = slide.before + slide.size + slide.after
        # A rule such as same_upper fixes the number of windows, so rounding does not apply to it.
        ceil = rounding is SizeRounding.CEIL and not isinstance(padding, AutoPadding)
        count = (padded - slide.span + (slide.stride - 1 if ceil else 0)) // slide.stride + 1
        if ceil and not keep_last_window and (count - 1) * slide.stride >= slide.before + slide.size:
            count -= 1
        word = _AXIS_WORDS[letter]
        message = (
            f"the window's {word} ({slide.span}{', dilated' if slide.dilation > 1 else ''}) does not fit the padded "
            f"input's ({slide.before} + {slide.size} + {slide.after} = {padded})"
        )
        rules.require(count >= 1, "window_fits", window_field, message, f"at most {padded}", slide.span)
        largest = max(padded, slide.span, slide.stride, slide.dilation)
        message = f"the padded {word}, window, stride and dilation may each be at most {_MOST_CELLS}, not {largest}"
        rules.require(largest <= _MOST_CELLS, "axis_size", "params", message, code=Code.LIMIT_EXCEEDED)
        slides.append(slide._replace(windows=count))
    rules.stop_if_broken()
    return tuple(slides)


def explicit_geometry(slides: tuple[Slide, ...]) -> dict[str, object]:
    """The parameters `strides`, `dilations` and `padding`, with one entry for each axis."""
    return {
        "strides": tuple(slide.stride for slide in slides),
        "dilations": tuple(slide.dilation for slide in slides),
        "padding": tuple((slide.before, slide.after) for slide in slides),
    }


def resolved_slides(
    image: TensorInfo, result: TensorInfo, window: object, strides: object, dilations: object, padding: object
) -> tuple[Slide, ...]:
    """The Slides of a Node, from its explicit parameters."""
    assert image.layout and isinstance(window, tuple) and isinstance(strides, tuple)
    assert isinstance(dilations, tuple) and isinstance(padding, tuple)
    return tuple(
        Slide(
            image.extent(letter),
            window[i],
            strides[i],
            dilations[i],
            padding[i][0],
            padding[i][1],
            result.extent(letter),
        )
        for i, letter in enumerate(image.layout.spatial)
    )
