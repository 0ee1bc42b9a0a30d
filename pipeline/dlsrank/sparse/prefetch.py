"""Asks the processor for memory that a loop will need soon.

The signals jump from one item's row to another's in tables larger than the cache. Without this,
they spend most of their time waiting at the start of each row.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE = 64


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start, stop = arguments[1:]
    byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
    step = start.type(_CACHE_LINE * 8 // signature.args[0].dtype.bitwidth)
    with cgutils.for_range_slice(builder, start, stop, step) as (index, _):
        address = builder.bitcast(builder.gep(array.data, [index]), byte)
        builder.call(fetch, [address, number(0), number(3), number(1)])  # to read, keep, as data


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, start: Any, stop: Any) -> Any:
    """The elements `start:stop` of a C-contiguous array, counted as if it were flat."""
    return types.void(array, types.intp, types.intp), _emit
