"""Four neighbouring floats as one vector register, inside a Numba kernel.

Resampling reads scattered pixels, which the compiler can only turn into slow gathers. With the
channels interleaved, one plain load fetches a whole pixel instead. Nothing here checks bounds, so
every array needs `LANES` spare values at its end. A `PAIR` holds two RGB pixels, and a `BLOCK`
takes several registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES, PAIR, BLOCK = 4, 8, 32


class _Vector(types.Type):
    def __init__(self, real: Any, lanes: int = LANES) -> None:
        self.real, self.lanes = real, lanes
        super().__init__(f"exactaug.Vector({real}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(
            manager,
            vector,
            ir.VectorType(manager.lookup(vector.real).get_value_type(), vector.lanes),
        )


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    kind = context.get_value_type(_Vector(signature.args[0].dtype, lanes))
    return builder.bitcast(builder.gep(data, [values[1]]), kind.as_pointer())


def _times(builder: Any, factor: Any, vector: Any) -> Any:
    """The factor is a number, or one for each lane."""
    if factor.type != vector.type:
        first = builder.insert_element(ir.Constant(vector.type, None), factor, ir.IntType(32)(0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector.type.count), None)
        factor = builder.shuffle_vector(first, first, everywhere)
    return builder.fmul(factor, vector, flags=["contract"])


def _reader(lanes: int) -> Any:
    @intrinsic
    def read(typing: Any, array: Any, start: Any) -> Any:
        """Whole numbers become float32."""
        is_float = isinstance(array.dtype, types.Float)
        vector = _Vector(array.dtype if is_float else types.float32, lanes)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = builder.load(_address(context, builder, signature, values, lanes), align=1)
            if is_float:
                return stored
            to_float = builder.sitofp if array.dtype.signed else builder.uitofp
            return to_float(stored, context.get_value_type(vector))

        return vector(array, types.intp), generate

    return read


read, read_pair, read_block = map(_reader, (LANES, PAIR, BLOCK))


@intrinsic
def pair_sum(typing: Any, pair: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), LANES)
        masks = [ir.Constant(kind, list(range(first, first + LANES))) for first in (0, 3)]
        return builder.fadd(*[builder.shuffle_vector(values[0], values[0], it) for it in masks])

    return _Vector(pair.real)(pair), generate


@intrinsic
def write(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _address(context, builder, signature, values, vector.lanes), align=4
        )

    return types.void(array, types.intp, vector), generate


@intrinsic
def scaled(typing: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _times(builder, values[1], values[0])

    return vector(vector, vector if factor == vector else vector.real), generate


@intrinsic
def add_scaled(typing: Any, total: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], _times(builder, values[2], values[1]), flags=["contract"])

    return vector(vector, vector, vector if factor == vector else vector.real), generate


@intrinsic
def lerp(typing: Any, start: Any, end: Any, share: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = _times(builder, values[2], builder.fsub(values[1], values[0]))
        return builder.fadd(values[0], step, flags=["contract"])

    return start(start, start, start.real), generate
