"""Four neighbouring floats as one vector register, inside a Numba kernel.

Resampling reads scattered pixels, which the compiler can only turn into slow gathers. With the
channels interleaved, one plain load fetches a whole pixel instead. Nothing here checks bounds, so
every array needs `QUAD` spare values at its end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

QUAD = 4


class _Quad(types.Type):
    def __init__(self, real: Any) -> None:
        self.real = real
        super().__init__(f"exactaug.Quad({real})")


@register_model(_Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, quad: _Quad) -> None:
        super().__init__(
            manager, quad, ir.VectorType(manager.lookup(quad.real).get_value_type(), QUAD)
        )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    vector = context.get_value_type(_Quad(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _times(builder: Any, factor: Any, quad: Any) -> Any:
    first = builder.insert_element(ir.Constant(quad.type, None), factor, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), QUAD), None)
    return builder.fmul(builder.shuffle_vector(first, first, everywhere), quad, flags=["contract"])


@intrinsic
def read(typing: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _Quad(array.dtype)(array, types.intp), generate


@intrinsic
def write(typing: Any, array: Any, start: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, quad), generate


@intrinsic
def scaled(typing: Any, quad: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _times(builder, values[1], values[0])

    return quad(quad, quad.real), generate


@intrinsic
def add_scaled(typing: Any, total: Any, quad: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], _times(builder, values[2], values[1]), flags=["contract"])

    return quad(quad, quad, quad.real), generate


@intrinsic
def lerp(typing: Any, start: Any, end: Any, share: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = _times(builder, values[2], builder.fsub(values[1], values[0]))
        return builder.fadd(values[0], step, flags=["contract"])

    return start(start, start, start.real), generate
