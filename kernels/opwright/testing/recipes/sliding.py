"""Cases for pooling, and the window geometry that convolutions share with it."""

from typing import Any

from opwright.core.call import Convention
from opwright.core.dtypes import EIGHT_BIT
from opwright.core.layouts import Layout
from opwright.numerics.windows import AutoPadding, SizeRounding, Slide, resolved_slides
from opwright.ops.contract.operator import Node
from opwright.testing.recipes.draft import Draft, constraint, extents_of, recipe
from opwright.testing.recipes.values import allows_special, fill

# More cells than the 2,048 up to which float16 can count.
_LONG_WINDOW = {2: (47, 49), 3: (13, 13, 14)}


def draw_slides(draft: Draft, window: tuple[int, ...], most_dilation: int) -> tuple[list[Slide], bool]:
    """Strides, dilations and padding, in Slides without sizes; and whether a rule decides the padding instead."""
    limits, count = draft.limits, len(window)
    most_dilation = limits.max_dilation or most_dilation
    strides = draft.per_axis("strides", count, lambda: min(draft.pick(1, 1, 2, 2, 3, 4), limits.max_stride))
    dilated = draft.chance(0.25)
    dilations = draft.per_axis("dilations", count, lambda: draft.between(1, most_dilation) if dilated else 1)
    strides = window if isinstance(strides, str) else strides
    slides = [Slide(1, *sizes) for sizes in zip(window, strides, dilations)]
    style, pairs = draft.pick("none", "even", "any", "any"), []
    for slide in slides:
        most = 0 if style == "none" else min(slide.window - 1, limits.max_padding)
        before = draft.between(0, most)
        pairs.append((before, before if style == "even" else draft.between(0, most)))
    padding = draft.param("padding", tuple(pairs))
    if isinstance(padding, AutoPadding):
        return slides, padding is not AutoPadding.VALID
    return [slide._replace(before=pair[0], after=pair[1]) for slide, pair in zip(slides, padding * count)], False


def draw_sizes(draft: Draft, layout: Layout, slides: list[Slide], same: bool) -> dict[str, int]:
    """The batch and the spatial sizes of an input that the windows fit."""
    stated, wanted = extents_of(draft.stated(), layout), extents_of(draft.stated_output, layout)
    sizes = {"N": wanted.get("N", draft.batch())}
    for letter, slide in zip(layout.spatial, slides):
        least = 1 if same else max(slide.span - slide.before - slide.after, 1)
        if letter in wanted:
            sizes[letter] = least + (wanted[letter] - 1) * slide.stride
        else:
            most = draft.limits.max_size
            draft.prefer(not most or least <= most or letter in stated)
            size = least - 1 + draft.size(20 if len(slides) == 2 else 6)
            sizes[letter] = max(min(size, most or size), least)
    return sizes | stated


@constraint("pool2d", "pool3d")
def _every_window_reads(node: Node[Any]) -> bool:
    """Whether no pooling window holds padding alone, on which frameworks disagree."""
    params = node.params
    slides = resolved_slides(node.input, node.output, params.window, params.strides, params.dilations, params.padding)
    return all(_windows_read(slide, slide.size, params.rounding is SizeRounding.CEIL) for slide in slides)


def _windows_read(slide: Slide, size: int, ceil: bool) -> bool:
    room = slide.before + size + slide.after - slide.span
    count = (room + (slide.stride - 1) * ceil) // slide.stride + 1
    # Only the outermost windows can lie wholly in the padding, unless dilation steps over the input.
    return (
        slide.before < slide.span
        and (count - 1) * slide.stride < slide.before + size
        and (slide.dilation <= size or not (slide.before or slide.after or ceil))
    )


@recipe("pool2d", "pool3d")
def pooling(draft: Draft) -> None:
    layout, dtype, limits = draft.layout(3 if draft.operator.name == "pool3d" else 2), draft.dtype(), draft.limits
    count = len(layout.spatial)
    kind = draft.param("kind", draft.pick("max", "max", "avg", "avg", "avg" if dtype in EIGHT_BIT else "l2"))
    if kind == "avg":
        draft.param("exclude_padding", draft.chance(0.5))
    free = not (limits.max_window or limits.max_size or draft.stated().shape or draft.stated_output.shape)
    long = free and draft.growth > 0.3 and draft.chance(0.02) and draft.given.get("window", "global") == "global"
    window = draft.param("window", "global") if long else draft.per_axis("window", count, draft.window)
    channels = extents_of(draft.stated_output, layout).get("C", draft.channels(32 if long else 1))
    if isinstance(window, str):
        spatial = _LONG_WINDOW[count] if long else [draft.size() for _ in layout.spatial]
        sizes = {"N": draft.batch(), **dict(zip(layout.spatial, spatial))}
    else:
        dilates = kind == "max" and draft.call.convention in (Convention.ONNX, Convention.PYTORCH)
        slides, same = draw_slides(draft, window, 3 if dilates else 1)
        ceil = draft.param("rounding", draft.pick(*SizeRounding, SizeRounding.FLOOR)) is SizeRounding.CEIL
        sizes = draw_sizes(draft, layout, slides, same)
        # Frameworks disagree on a window that holds nothing but padding.
        draft.prefer(same or all(_windows_read(it, sizes[at], ceil) for at, it in zip(layout.spatial, slides)))
    draft.image(layout, {"C": channels} | sizes, dtype)
    fill(draft, special=allows_special(draft, compares=kind == "max"))
