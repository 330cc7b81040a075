"""The windows that hold nothing but padding. The kernels leave their results unspecified."""

from typing import Any

import numpy as np

from lanewise.operands.dtypes import FLOATS, DType
from lanewise.operands.windows import Geometry


def empty_windows(geometry: Geometry) -> list[tuple[Any, ...]]:
    """Indices into the result: at most one for each spatial axis."""
    found: list[tuple[Any, ...]] = []
    for number, axis in enumerate(geometry.axes, 1 if geometry.layout == "channels_last" else 2):
        edges = np.r_[: axis.interior.start, axis.interior.stop : axis.outputs].astype(np.int64)
        origins = edges * axis.stride - axis.before
        first_taps = np.maximum(-(origins // axis.dilation), 0)
        empty = edges[(first_taps >= axis.taps) | (origins + first_taps * axis.dilation >= axis.inputs)]
        if empty.size:
            found.append((*[slice(None)] * number, empty))
    return found


def lowest(dtype: DType) -> float:
    return -np.inf if dtype in FLOATS else np.iinfo(dtype).min if dtype.kind == "i" else 0
