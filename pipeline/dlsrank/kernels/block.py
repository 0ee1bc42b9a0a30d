"""The innermost step of the tile loop, as vector instructions: a small block of kernel values.

It is a matrix product whose results pass through the exponential before they leave the registers.
With a few dozen features BLAS would spend a third of its time packing, and NumPy's and libm's
exponentials take one number at a time. numba has no vector type, so this is written in LLVM's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dlsrank.compiled import TARGET
from dlsrank.kernels.profiles import EXPONENTIAL, MATERN_1, MATERN_3, MATERN_5

# Six rows of two vectors fill 12 of AVX2's 16 registers, which leaves enough for the operands.
BLOCK_ROWS = 6
PANEL_BYTES = 2 * (64 if "+avx512f" in TARGET[2].split(",") else 32)
_IN_STEP = 2  # rows whose exponentials advance together, so that none waits on its own last step

# Bits: (degree of the polynomial for 2^x, mantissa bits, exponent bias, least exponent). The least
# exponents keep products with the result clear of subnormal numbers, which are slow.
_FORMATS = {32: (5, 23, 127, -60.0), 64: (10, 52, 1023, -300.0)}


class _Vectors:
    """Arithmetic on vectors of one precision. Python numbers stand for constant vectors."""

    def __init__(self, builder: Any, real: Any, bits: int, lanes: int) -> None:
        self.builder, self.bits, self.lanes = builder, bits, lanes
        self.type = ir.VectorType(real, self.lanes)

    def of(self, value: Any) -> Any:
        return self.type([value] * self.lanes) if isinstance(value, float) else value

    def broadcast(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, _indices([0] * self.lanes))

    def at(self, pointer: Any) -> Any:
        return self.builder.bitcast(pointer, self.type.as_pointer())

    def times(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(self.of(a), self.of(b), flags=["contract"])

    def times_plus(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.times(a, b), self.of(c), flags=["contract"])

    def bounded(self, x: Any, comparison: str, bound: float) -> Any:
        within = self.builder.fcmp_ordered(comparison, x, self.of(bound))
        return self.builder.select(within, x, self.of(bound))

    def sqrt(self, x: Any) -> Any:
        name, signature = f"llvm.sqrt.v{self.lanes}f{self.bits}", ir.FunctionType(x.type, [x.type])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [x])

    def exp2(self, x: Any) -> Any:
        """2^x for x <= 0, as 2^round(x) times a polynomial in what is left."""
        builder, (degree, mantissa, bias, least) = self.builder, _FORMATS[self.bits]
        x = self.bounded(x, ">", least)
        # Adding this leaves the rounded, biased exponent in the lowest bits.
        rounder = self.of(1.5 * 2**mantissa + bias)
        shifted = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(shifted, rounder))
        value, *coefficients = _exp2_polynomial(degree)
        for coefficient in coefficients:
            value = self.times_plus(value, fraction, coefficient)
        integers = ir.VectorType(ir.IntType(self.bits), self.lanes)
        power = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * self.lanes))
        return self.times(value, builder.bitcast(power, self.type))

    def kernel(self, form: int, x: Any) -> Any:
        if form == EXPONENTIAL:
            return self.exp2(self.bounded(x, "<", 0.0))
        s = self.sqrt(self.bounded(x, ">", 0.0))
        decay = self.exp2(self.times(s, -math.log2(math.e)))
        if form == MATERN_1:
            return decay
        slope = 1.0 if form == MATERN_3 else self.times_plus(s, 1 / 3, 1.0)
        return self.times(self.times_plus(s, slope, 1.0), decay)


def _indices(lanes: Sequence[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))


def _exp2_polynomial(degree: int) -> list[float]:
    """Near-minimax for 2^x on [-1/2, 1/2], and exactly 1 at 0. Highest coefficient first."""
    nodes = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree)) / 2
    powers = np.vander(nodes, degree + 1)[:, :-1] / np.exp2(nodes)[:, None]
    fitted = np.linalg.lstsq(powers, -np.expm1(-nodes * math.log(2)))[0]
    return [*map(float, fitted), 1.0]


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    kind, (_, row, _, panel, _, tile_row, form) = signature.args[0].dtype, arguments
    left, right, tile = (
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2, 4)
    )
    real, lanes = context.get_value_type(kind), 8 * PANEL_BYTES // kind.bitwidth
    line, lines = (_Vectors(builder, real, kind.bitwidth, n * lanes) for n in (1, _IN_STEP))
    depth, width = (builder.extract_value(array.shape, 1) for array in (left, tile))

    def address(start: Any, index: Any, stride: Any, offset: int = 0) -> Any:
        return builder.gep(start, [builder.mul(builder.add(index, index.type(offset)), stride)])

    sums = [cgutils.alloca_once_value(builder, line.of(0.0)) for _ in range(BLOCK_ROWS)]
    rows = [address(left.data, row, depth, i) for i in range(BLOCK_ROWS)]
    centers = address(right.data, panel, builder.mul(depth, row.type(lanes)))
    with cgutils.for_range(builder, depth) as loop:
        columns = builder.load(line.at(address(centers, loop.index, row.type(lanes))), align=1)
        for start, total in zip(rows, sums, strict=True):
            value = line.broadcast(builder.load(builder.gep(start, [loop.index])))
            builder.store(line.times_plus(value, columns, builder.load(total)), total)

    def write(known: int | None) -> None:
        corner = address(tile.data, panel, row.type(lanes))
        for first in range(0, BLOCK_ROWS, _IN_STEP):
            pair = (builder.load(total) for total in sums[first : first + _IN_STEP])
            values = builder.shuffle_vector(*pair, _indices(range(lines.lanes)))
            values = values if known is None else lines.kernel(known, values)
            for i in range(_IN_STEP):
                half = builder.shuffle_vector(
                    values, values, _indices(range(i * lanes, (i + 1) * lanes))
                )
                builder.store(half, line.at(address(corner, tile_row, width, first + i)), align=1)

    for known in (EXPONENTIAL, MATERN_1, MATERN_3, MATERN_5):
        with builder.if_then(builder.icmp_signed("==", form, form.type(known))):
            write(known)
    with builder.if_then(builder.icmp_signed(">", form, form.type(MATERN_5))):
        write(None)


@intrinsic  # type: ignore[untyped-decorator]
def write_block(
    _: Any, left: Any, row: Any, right: Any, panel: Any, tile: Any, tile_row: Any, form: Any
) -> Any:
    """Fill `BLOCK_ROWS` rows of one panel of `tile`, from `left[row:]` and `right[panel]`.

    The arrays are C-contiguous and no bound is checked. The two power forms are left as inner
    products.
    """
    index = types.intp
    return types.void(left, index, right, index, tile, index, index), _emit
