"""The parameters of resize."""

from pydantic import FiniteFloat

from opwright.core.params import Params, by_convention
from opwright.core.schema import Choice, Floats, Ints
from opwright.numerics.quantized import Arithmetic


class Interpolation(Choice):
    """bilinear and bicubic are linear and cubic. area averages the cells that an output cell touches."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"
    AREA = "area"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


class Coordinates(Choice):
    """Where output cell d lies in the input, for r = in / out.

    half_pixel (ACL's center): (d + 0.5) * r - 0.5. asymmetric (ACL's top_left): d * r.
    align_corners: d * (in - 1) / (out - 1). The others are ONNX's.
    """

    HALF_PIXEL = "half_pixel"
    ASYMMETRIC = "asymmetric"
    ALIGN_CORNERS = "align_corners"
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"
    TF_HALF_PIXEL_FOR_NN = "tf_half_pixel_for_nn"
    TF_CROP_AND_RESIZE = "tf_crop_and_resize"
    CENTER = "center"
    TOP_LEFT = "top_left"


class NearestRounding(Choice):
    ROUND_PREFER_FLOOR = "round_prefer_floor"
    ROUND_PREFER_CEIL = "round_prefer_ceil"
    FLOOR = "floor"
    CEIL = "ceil"


class Border(Choice):
    """What linear and cubic read outside the input: its edge, or border_value."""

    REPLICATE = "replicate"
    CONSTANT = "constant"


class AspectPolicy(Choice):
    """Whether `sizes` are met exactly, or bound a size that has the input's proportions."""

    STRETCH = "stretch"
    NOT_LARGER = "not_larger"
    NOT_SMALLER = "not_smaller"


class ResizeParams(Params):
    mode: Interpolation = by_convention(Interpolation.LINEAR, onnx=Interpolation.NEAREST, pytorch=Interpolation.NEAREST)
    sizes: Ints | None = None
    """The output's size along each of `axes`. Left out: from scales, or from the stated output."""
    scales: Floats | None = None
    """out / in along each of `axes`. They place the samples, also when sizes are given."""
    axes: Ints | None = None
    """Left out: all axes if there is a size or scale for each, and otherwise the spatial ones."""
    coordinates: Coordinates | None = None
    """Left out: half_pixel, but asymmetric under tflite, and for nearest under pytorch."""
    nearest_rounding: NearestRounding | None = None
    """Left out: round_prefer_floor under onnx; elsewhere floor for asymmetric, else round_prefer_ceil."""
    float32_positions: bool = by_convention(False, pytorch=True, tflite=True)
    """Whether nearest multiplies by a float32 r, which now and then picks the neighbouring cell."""
    fractional_sizes: bool | None = None
    """Whether `out` is in * scale, rather than the whole number of cells, for align_corners, tf_crop_and_resize and
    antialias. Left out: only under onnx, and there not for align_corners."""
    cubic_a: FiniteFloat | None = None
    """The coefficient of the cubic kernel. Left out: -0.75, but -0.5 with antialias under pytorch."""
    antialias: bool = False
    """Whether linear and cubic widen their kernel when shrinking."""
    exclude_outside: bool | None = None
    """Whether cells outside the input get no weight. Left out: only with antialias under pytorch."""
    area_enlarges_by_nearest: bool = by_convention(True, pytorch=False)
    border: Border = Border.REPLICATE
    border_value: float = 0.0
    """A real value, for the border constant and for samples that tf_crop_and_resize puts outside the input."""
    roi: Floats | None = None
    """For tf_crop_and_resize: the starts along `axes`, then the ends, as fractions of the input."""
    aspect: AspectPolicy = AspectPolicy.STRETCH
    arithmetic: Arithmetic = by_convention(Arithmetic.EXACT, tflite=Arithmetic.TFLITE)
