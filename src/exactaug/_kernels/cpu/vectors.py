"""Four neighbouring floats as one vector register, inside a Numba kernel.

Resampling reads scattered pixels, which the compiler can only turn into slow gathers. With the
channels interleaved, one plain load fetches a whole pixel instead. Nothing here checks bounds, so
every array needs `LANES` spare values at its end.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 4


class _Vector(types.Type):
    def __init__(self, real: Any) -> None:
        self.real = real
        super().__init__(f"exactaug.Vector({real})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager.lookup(vector.real).get_value_type(), LANES)
        )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    kind = context.get_value_type(_Vector(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [values[1]]), kind.as_pointer())


def _times(builder: Any, factor: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector.type, None), factor, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    return builder.fmul(
        builder.shuffle_vector(first, first, everywhere), vector, flags=["contract"]
    )


@intrinsic
def read(typing: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _Vector(array.dtype)(array, types.intp), generate


@intrinsic
def write(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def scaled(typing: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _times(builder, values[1], values[0])

    return vector(vector, vector.real), generate


@intrinsic
def add_scaled(typing: Any, total: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], _times(builder, values[2], values[1]), flags=["contract"])

    return vector(vector, vector, vector.real), generate


@intrinsic
def lerp(typing: Any, start: Any, end: Any, share: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = _times(builder, values[2], builder.fsub(values[1], values[0]))
        return builder.fadd(values[0], step, flags=["contract"])

    return start(start, start, start.real), generate
