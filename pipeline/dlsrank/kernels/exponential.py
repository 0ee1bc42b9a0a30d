"""A power of two that the compiler can vectorise. NumPy's and libm's run one number at a time."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

# Width: (polynomial degree, mantissa bits, exponent bias, least exponent). The least exponents
# keep products with the result clear of subnormal numbers, which are slow.
_FORMATS = {32: (5, 23, 127, -60.0), 64: (10, 52, 1023, -300.0)}


def _coefficients(degree: int) -> list[float]:
    """Of a near-minimax polynomial for 2^x on [-1/2, 1/2], exactly 1 at 0. Highest first."""
    nodes = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree)) / 2
    powers = np.vander(nodes, degree + 1)[:, :-1] / np.exp2(nodes)[:, None]
    fitted = np.linalg.lstsq(powers, -np.expm1(-nodes * math.log(2)))[0]
    return [*map(float, fitted), 1.0]


def _emit(builder: Any, x: Any, width: int) -> Any:
    degree, mantissa, bias, least = _FORMATS[width]
    real, integer, fused = x.type, ir.IntType(width), ["contract"]
    x = builder.select(builder.fcmp_ordered(">", x, real(least)), x, real(least))
    # Adding this leaves the biased, rounded exponent in the lowest bits. No reordering is allowed.
    rounder = real(1.5 * 2**mantissa + bias)
    shifted = builder.fadd(x, rounder, flags=fused)
    fraction = builder.fsub(x, builder.fsub(shifted, rounder, flags=fused), flags=fused)
    first, *rest = _coefficients(degree)
    value = real(first)
    for coefficient in rest:
        product = builder.fmul(value, fraction, flags=fused)
        value = builder.fadd(product, real(coefficient), flags=fused)
    scale = builder.shl(builder.bitcast(shifted, integer), integer(mantissa))
    return builder.fmul(value, builder.bitcast(scale, real))


@intrinsic  # type: ignore[untyped-decorator]
def exp2(_: Any, x: Any) -> Any:
    """2^x for x <= 0, in x's precision. Call it only from loops compiled without fastmath."""
    if not isinstance(x, types.Float):
        return None
    return x(x), lambda _context, builder, _signature, values: _emit(builder, values[0], x.bitwidth)
