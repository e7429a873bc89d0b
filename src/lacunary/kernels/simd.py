"""Short vectors of float32 that kernels keep in registers. Numba's own loops are not vectorised at these widths.

Arithmetic is by lane and never fused or reordered, so a lane's result is that of the same steps on plain numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Vector({width})")
        self.width = width


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.width))


def _get_address(context: Any, builder: Any, numba_type: Any, array: Any, index: Any, vector: Any) -> Any:
    if numba_type.dtype != types.float32 or numba_type.layout != "C":
        raise TypeError(f"Vectors are kept in C-ordered float32 arrays, not in {numba_type}.")
    data = context.make_array(numba_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])


def _get_vector_type(width: Any) -> Vector | None:
    """Return the type for a width, which is a constant or a tuple of that length.

    A kernel is compiled for each length.
    """
    if isinstance(width, types.UniTuple):
        return Vector(width.count)
    return Vector(width.literal_value) if isinstance(width, types.Literal) else None


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Load vector `index` of a contiguous float32 array, which is its row if rows have this `width`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(
            _get_address(context, builder, array, arguments[0], arguments[1], vector), align=4, typ=vector
        )

    return (numba_type(array, types.intp, width), emit) if (numba_type := _get_vector_type(width)) else None


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        operands, index, value = arguments
        builder.store(value, _get_address(context, builder, array, operands, index, value.type), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def broadcast(_typing: Any, _value: Any, width: Any) -> Any:
    """Return a vector with the value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.Constant(context.get_value_type(signature.return_type), None)
        for index in range(signature.return_type.width):
            vector = builder.insert_element(vector, arguments[0], ir.IntType(32)(index))
        return vector

    return (numba_type(types.float32, width), emit) if (numba_type := _get_vector_type(width)) else None


@intrinsic
def get_lane(_typing: Any, vector: Any, _index: Any) -> Any:
    return types.float32(vector, types.intp), lambda _context, builder, _, operands: builder.extract_element(*operands)


@intrinsic
def mask_lanes_above(_typing: Any, vector: Any, floor: Any) -> Any:
    """Return a bit for each lane of `vector` that is greater than that of `floor`."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(vector.width))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, floor), emit


def _build_select(comparison: str) -> Any:
    @intrinsic
    def choose(_typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return then(left, right, then, otherwise), emit

    return choose


select_if_above = _build_select(">")
"""select_if_above(left, right, then, otherwise) is np.where(left > right, then, otherwise)."""
select_if_equal = _build_select("==")


def _build_operator(instruction: str) -> Callable[[Any, Any], Any]:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda _context, builder, _, operands: getattr(builder, instruction)(*operands)

    return lambda left, right: (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


overload(operator.add)(_build_operator("fadd"))
overload(operator.mul)(_build_operator("fmul"))
overload(max)(lambda a, b: (lambda a, b: select_if_above(b, a, b, a)) if isinstance(a, Vector) else None)
overload(min)(lambda a, b: (lambda a, b: select_if_above(a, b, b, a)) if isinstance(a, Vector) else None)
