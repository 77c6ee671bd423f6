"""Neighbouring values as one vector, with NumPy's arithmetic, inside a Numba kernel.

The compiler vectorises a plain loop by itself. Vectors are for the rest: work that should stay in
registers across several steps, or that reads scattered pixels. A number beside a vector stands in
each of its lanes, in the vector's dtype. `lanes.py` reads and writes them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16


class Vector(types.Type):
    def __init__(self, item: Any, lanes: int = LANES) -> None:
        self.item, self.lanes = item, lanes
        super().__init__(f"exactaug.Vector({item}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def picked(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """The code for some lanes, which are numbered through both vectors."""
    numbers = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, numbers)


def spread(builder: Any, number: Any, lanes: int) -> Any:
    """The code for a vector with the number in each lane."""
    empty = ir.Constant(ir.VectorType(number.type, lanes), None)
    first = builder.insert_element(empty, number, cgutils.int32_t(0))
    return picked(builder, first, first, [0] * lanes)


def converted(builder: Any, vector: Any, item: Any, wanted: Any, context: Any) -> Any:
    """The code for `astype`, from and to Numba's types of an item."""
    kind = ir.VectorType(context.get_value_type(wanted), vector.type.count)
    if item == wanted:
        return vector
    if isinstance(item, types.Integer):
        return (builder.sitofp if item.signed else builder.uitofp)(vector, kind)
    if isinstance(wanted, types.Integer):
        wholes = builder.fptosi(vector, ir.VectorType(cgutils.int32_t, kind.count))
        return wholes if wanted.bitwidth == 32 else builder.trunc(wholes, kind)
    return (builder.fpext if wanted.bitwidth > item.bitwidth else builder.fptrunc)(vector, kind)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return spread(builder, context.cast(builder, value, kind, like.item), like.lanes)


def _define(function: Any, build: Callable[..., Any], is_test: bool = False) -> None:
    """For two vectors of one type, or one and a number. `build` gets the builder, whether they
    hold floats, and both."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def result(first: Any, second: Any) -> Any:
            vectors = {each for each in (first, second) if isinstance(each, Vector)}
            if len(vectors) != 1:
                return None
            (vector,) = vectors
            return Vector(types.boolean, vector.lanes) if is_test else vector

        return result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        like = next(each for each in signature.args if isinstance(each, Vector))
        pairs = zip(values, signature.args, strict=True)
        operands = [_as_vector(context, builder, *pair, like) for pair in pairs]
        return build(builder, isinstance(like.item, types.Float), *operands)

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(generate)


def _arithmetic(name: str) -> Callable[..., Any]:
    def build(builder: Any, are_floats: bool, first: Any, second: Any) -> Any:
        if are_floats:
            # Positions are doubles, and must round as the reference's do for ties to fall alike.
            may_fuse = isinstance(first.type.element, ir.FloatType)
            return getattr(builder, f"f{name}")(first, second, flags=["contract"] * may_fuse)
        return getattr(builder, name)(first, second)

    return build


def _comparison(sign: str) -> Callable[..., Any]:
    def build(builder: Any, are_floats: bool, first: Any, second: Any) -> Any:
        return (builder.fcmp_ordered if are_floats else builder.icmp_signed)(sign, first, second)

    return build


def _selection(sign: str) -> Callable[..., Any]:
    def build(builder: Any, are_floats: bool, first: Any, second: Any) -> Any:
        return builder.select(_comparison(sign)(builder, are_floats, first, second), first, second)

    return build


def at_least(values: Any, least: Any) -> Any:
    """NaN gives way to the bound, as it does in `at_most`."""
    raise NotImplementedError("only inside a kernel")


def at_most(values: Any, most: Any) -> Any:
    raise NotImplementedError("only inside a kernel")


_define(operator.add, _arithmetic("add"))
_define(operator.sub, _arithmetic("sub"))
_define(operator.mul, _arithmetic("mul"))
_define(operator.truediv, _arithmetic("div"))
_define(operator.and_, _arithmetic("and_"))
_define(operator.or_, _arithmetic("or_"))
_define(operator.lt, _comparison("<"), is_test=True)
_define(operator.ge, _comparison(">="), is_test=True)
_define(at_least, _selection(">"))
_define(at_most, _selection("<"))


def _of_floats(name: str) -> Any:
    @intrinsic
    def function(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            full_name = f"llvm.{name}.v{vector.lanes}f{vector.item.bitwidth}"
            return call_llvm(builder, full_name, values[0].type, values[0])

        return vector(vector), generate

    return function


floor, rint, absolute = map(_of_floats, ("floor", "rint", "fabs"))


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    like = chosen if isinstance(chosen, Vector) else other

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], (chosen, other), strict=True)
        return builder.select(values[0], *[_as_vector(context, builder, *it, like) for it in pairs])

    return like(condition, chosen, other), generate


@intrinsic
def astype(typing: Any, vector: Any, dtype: Any) -> Any:
    """Between floats, or between floats and integers of up to 32 bits that hold them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return converted(builder, values[0], vector.item, dtype.dtype, context)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), generate


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, 2 and so on, in float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(ir.VectorType(ir.DoubleType(), LANES), list(map(float, range(LANES))))

    return Vector(types.float64)(), generate


@intrinsic
def zeros_like(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(values[0].type, None)

    return vector(vector), generate
