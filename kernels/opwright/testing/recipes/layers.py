"""Cases for the block operators, softmax, resize and quantisation."""

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.testing.recipes.draft import Draft, extents_of, recipe
from opwright.testing.recipes.narrow import draw_block_scales, put_operand, put_rounding_edges
from opwright.testing.recipes.values import SPECIAL, TIES, allows_special, fill, plain, put


def _block(draft: Draft) -> int:
    return min(draft.pick(1, 2, 2, 3, 4), draft.limits.max_window or 4)


def _margins(draft: Draft, name: str) -> list[int]:
    """Draws crops or padding, and gives their sums for height and width."""
    most = draft.limits.max_padding if draft.chance(0.65) else 0
    return [sum(pair) for pair in draft.per_axis(name, 2, lambda: (draft.between(0, most), draft.between(0, most)))]


@recipe("batch_to_space", "space_to_batch")
def batch_blocks(draft: Draft) -> None:
    layout, block = draft.layout(), draft.param("block_shape", (_block(draft), _block(draft)))
    height, width = block if isinstance(block, tuple) else (max(block.height, 1), max(block.width, 1))
    wanted = extents_of(draft.stated_output, layout)
    sizes = {"N": wanted.get("N", draft.batch()), "C": wanted.get("C", draft.channels())}
    if draft.operator.name == "batch_to_space":
        sizes["N"] *= height * width
        for letter, step, cut in zip("HW", (height, width), _margins(draft, "crops")):
            sizes[letter] = (wanted[letter] + cut) // step if wanted else max(draft.size(8), cut // step + 1)
    else:
        sizes["N"] //= height * width if wanted else 1
        for letter, step, added in zip("HW", (height, width), _margins(draft, "padding")):
            cells = wanted.get(letter) or max(-(-draft.size() // step), added // step + 1)
            sizes[letter] = cells * step - added
    draft.image(layout, sizes, draft.dtype())
    fill(draft, special=allows_special(draft, compares=False))


@recipe("depth_to_space", "space_to_depth")
def depth_blocks(draft: Draft) -> None:
    layout, block = draft.layout(), max(draft.param("block_size", max(_block(draft), _block(draft))), 1)
    draft.param("mode", draft.pick("DCR", "CRD"))
    deep = {"N": draft.batch(), "C": draft.channels(block**2) * block**2, "H": draft.size(8), "W": draft.size(8)}
    wanted = extents_of(draft.stated_output, layout)
    if draft.operator.name == "space_to_depth":
        deep |= wanted
        sizes = deep | {"C": deep["C"] // block**2, "H": deep["H"] * block, "W": deep["W"] * block}
    elif wanted:
        sizes = wanted | {"C": wanted["C"] * block**2, "H": wanted["H"] // block, "W": wanted["W"] // block}
    else:
        sizes = deep
    draft.image(layout, sizes, draft.dtype())
    fill(draft, special=allows_special(draft, compares=False))


def free_shape(draft: Draft, port: str = "input", least_rank: int = 1) -> list[int]:
    """Of any rank, with a channel count last. It is the stated one of the port, or else of the output."""
    for spec in (draft.stated(port), draft.stated_output):
        if spec.shape is not None:
            return list(spec.shape)
    stated = draft.stated(port)
    rank = len(stated.layout or "") or draft.between(least_rank, 4)
    shape = [draft.size(6) for _ in range(rank)]
    if rank:
        shape[0] = draft.batch()
        shape[stated.layout.index("C") if stated.layout else -1] = draft.channels()
    if stated.quantization and stated.quantization.per_channel and -rank <= (stated.quantization.axis or 0) < rank:
        shape[stated.quantization.axis or 0] = len(stated.quantization.scale)
    return shape


@recipe("softmax", "log_softmax")
def softmax(draft: Draft) -> None:
    shape, dtype = free_shape(draft), draft.dtype()
    draft.param("axis", -1 if draft.chance(0.6) else draft.between(0, len(shape) - 1))
    draft.param("beta", 1 if draft.call.convention else draft.pick(1, 1, 0.5, 2))
    draft.tensor("input", shape, dtype, quantization=draft.quantization(dtype))
    roll, values = draft.random.random(), plain(draft, "input", 3)
    if not dtype.is_float or roll < 0.5:
        fill(draft)
    elif roll < 0.85 or not allows_special(draft, compares=True):
        draft.aims.append("exp overflows or vanishes unless the maximum is subtracted")
        put(draft, "input", values + draft.pick(-200, 20, 200))
    else:
        draft.aims.append(SPECIAL)
        put(draft, "input", np.where(draft.numbers.random(shape) < 0.2, -np.inf, values))


@recipe("resize")
def resize(draft: Draft) -> None:
    layout = draft.layout()
    wanted = extents_of(draft.stated_output, layout)
    sizes = {letter: draft.size(12) for letter in layout.spatial}
    sizes |= {"N": wanted.get("N", draft.batch()), "C": wanted.get("C", draft.channels())}
    image = draft.image(layout, sizes, draft.dtype())
    # A convention has a default mode, but every framework offers both.
    draft.params["mode"] = draft.pick("nearest", "linear")
    draft.param("coordinates", draft.pick("half_pixel", "asymmetric", "align_corners"))
    if not wanted and "scales" not in draft.given:
        # Doubling and halving put samples exactly between two cells.
        choices = ((1, size, 2 * size, -(-size // 2), draft.size()) for size in map(image.extent, layout.spatial))
        most = draft.limits.max_size or 40
        draft.param("sizes", tuple(min(draft.pick(*options, draft.size()), most) for options in choices))
    fill(draft)


def _takes_block_scales(draft: Draft, stored: DType) -> bool:
    return stored.is_narrow or (stored.bits == 8 and "block_size" in draft.given)


def _zero_points(draft: Draft, stored: DType) -> None:
    if "zero_point" in draft.call.inputs:
        draft.tensor("zero_point", draft.inputs["scale"].shape, stored)
        put_operand(draft, "zero_point")


@recipe("quantize")
def quantize(draft: Draft) -> None:
    ties, stated = draft.chance(0.4), draft.stated_output
    stored = stated.dtype or draft.given.get("dtype") or draft.stated("zero_point").dtype or draft.pick(*EIGHT_BIT)
    if _takes_block_scales(draft, stored) and not stated.quantization:
        put_rounding_edges(
            draft, stored, draw_block_scales(draft, free_shape(draft), draft.dtype(options=[DType.FLOAT32]))
        )
        draft.outputs["output"] = {"dtype": stored}
        _zero_points(draft, stored)
        return
    dtype = draft.dtype(options=(DType.FLOAT32, DType.FLOAT32, DType.FLOAT16, draft.pick(*EIGHT_BIT)))
    shape, scale = free_shape(draft), draft.scale(exact=ties)
    draft.tensor("input", shape, dtype, quantization=draft.quantization(dtype, scale * draft.pick(0.25, 0.5, 1)))
    if "scale" in draft.call.inputs:
        draft.outputs["output"] = {"dtype": stored}
    else:
        quantization = stated.quantization or draft.quantization(stored if stored in EIGHT_BIT else DType.INT16, scale)
        assert quantization
        draft.outputs["output"], scale = {"dtype": stored, "quantization": quantization}, quantization.scale[0]
    if not dtype.is_float:
        fill(draft)
    elif ties:
        draft.aims.append(TIES)
        put(draft, "input", scale * (draft.numbers.integers(-140, 140, shape) + 0.5))
    else:
        put(draft, "input", plain(draft, "input", scale * draft.pick(30, 100, 1000)))


@recipe("dequantize")
def dequantize(draft: Draft) -> None:
    dtype = draft.dtype(options=EIGHT_BIT)
    if _takes_block_scales(draft, dtype) and not draft.stated().quantization:
        draw_block_scales(draft, free_shape(draft), dtype)
        put_operand(draft, "input")
        _zero_points(draft, dtype)
        return
    quantization = None if "scale" in draft.call.inputs else draft.quantization(dtype)
    draft.tensor("input", free_shape(draft), dtype, quantization=quantization)
    fill(draft)
