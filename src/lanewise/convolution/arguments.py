"""The checks on a convolution's arguments that go beyond its windows and its epilogue."""

from typing import Any

from lanewise.convolution.filters import Filter, PackedFilter
from lanewise.epilogue.arguments import Epilogue, Product
from lanewise.operands.dtypes import Array
from lanewise.operands.quantized import Quantized, parts
from lanewise.operands.windows import Geometry, Shape, argument_key, conv_geometry, conv_transpose_geometry


def checked_geometry(
    transposed: bool, x_shape: Shape, w_shape: Shape, window: tuple[Any, ...], packed: PackedFilter | None
) -> Geometry:
    """`window` ends with `output_padding` if `transposed`, and else with `algorithm`."""
    stride, padding, dilation, groups, layout, last = window
    if packed:
        if packed.transposed != transposed:
            name = "conv_transpose" if transposed else "conv"
            raise ValueError(f"w was packed with transposed={packed.transposed}, so {name} cannot use it")
        for name, given, own in (("groups", groups, packed.groups), ("layout", layout, packed.layout)):
            if given is not None and argument_key(given) != own:
                raise ValueError(f"{name} is {given!r}, but w was packed with {name}={own!r}")
        groups, layout = packed.groups, packed.layout
    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": 1 if groups is None else groups,
        "layout": "channels_last" if layout is None else layout,
    }
    if transposed:
        return conv_transpose_geometry(x_shape, w_shape, output_padding=last, **options)
    if not (isinstance(last, str) and last in ("auto", "direct")):
        raise ValueError(f"algorithm must be 'auto' or 'direct', not {last!r}")
    return conv_geometry(x_shape, w_shape, **options)


def varies_within_images(x: Array | Quantized) -> bool:
    """Whether a scale or zero point does."""
    return any(p is not None and any(size > 1 for size in p.shape[1:]) for p in parts(x)[1:])


def check_parameters(product: Product, x: Array | Quantized, filter: Filter, epilogue: Epilogue) -> None:
    if product == "float" and not epilogue.has_integer_bias:
        return
    reason = "an integer bias has no unit" if product == "float" else "no integer sum gives the result"
    for name, varies, allowed in (
        ("x", varies_within_images(x), "image"),
        ("w", filter.varies_within_sums, "output channel"),
    ):
        if varies:
            raise ValueError(
                f"{name} has a scale or zero point that varies along a summed axis, so {reason}; "
                f"quantise it per tensor or per {allowed}, or dequantize it"
            )
