"""Neighbouring values as one vector, inside a Numba kernel.

These are the steps that the compiler does not find by itself: changes of the layout, look-ups, and
sums that stay in registers. Each reads or writes a whole vector of a flat array, so its caller must
know that there is room.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

LANES = 16
BLOCK = 2 * LANES
"""So many sums are worked on at once, so that one need not wait for the last."""
TABLE_LANES = 64
PERMUTES_BYTES = "+avx512vbmi" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
"""Whether the processor can do `look_up_vector`."""


class _Vector(types.Type):
    def __init__(self, item: Any, lanes: int) -> None:
        self.item, self.lanes = item, lanes
        super().__init__(f"exactaug.Vector({item}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def check_span(context: Any, builder: Any, start: Any, count: Any, length: Any) -> None:
    """Under `NUMBA_BOUNDSCHECK`, raise unless `count` items from `start` lie within `length`."""
    if context.enable_boundscheck:
        past_the_end = builder.add(length, length.type(1))
        cgutils.do_boundscheck(context, builder, start, past_the_end)
        cgutils.do_boundscheck(context, builder, builder.add(start, count), past_the_end)


class _Memory:
    """A flat array, while code is generated for it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)

    def pointer(self, start: Any, lanes: int, item: Any = None) -> Any:
        check_span(self._context, self._builder, start, start.type(lanes), self._array.nitems)
        vector = ir.VectorType(self._array.data.type.pointee, lanes)
        first = self._builder.gep(self._array.data, [start])
        return self._builder.bitcast(first, (item or vector).as_pointer())

    def load(self, start: Any, lanes: int) -> Any:
        return self._builder.load(self.pointer(start, lanes), align=1)

    def store(self, start: Any, vector: Any) -> None:
        self._builder.store(vector, self.pointer(start, vector.type.count), align=1)


def _picked(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """The lanes are numbered through both vectors."""
    numbers = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, numbers)


def _times(builder: Any, factor: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector.type, None), factor, cgutils.int32_t(0))
    everywhere = _picked(builder, first, first, [0] * vector.type.count)
    return builder.fmul(everywhere, vector, flags=["contract"])


def _reader(lanes: int, as_floats: bool) -> Any:
    @intrinsic
    def read(typing: Any, array: Any, start: Any) -> Any:
        converts = as_floats and isinstance(array.dtype, types.Integer)
        vector = _Vector(types.float32 if converts else array.dtype, lanes)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = _Memory(context, builder, array, values[0]).load(values[1], lanes)
            if not converts:
                return stored
            to_float = builder.sitofp if array.dtype.signed else builder.uitofp
            return to_float(stored, context.get_value_type(vector))

        return vector(array, types.intp), generate

    return read


read = _reader(LANES, as_floats=False)
read_four_floats = _reader(4, as_floats=True)
read_block_of_floats = _reader(BLOCK, as_floats=True)


@intrinsic
def write(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Memory(context, builder, array, values[0]).store(values[1], values[2])

    return types.void(array, types.intp, vector), generate


@intrinsic
def read_word(typing: Any, array: Any, start: Any, words: Any) -> Any:
    """The bytes from an item on, as one item of the array `words`, whose items are wider."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.get_data_type(words.dtype)
        lanes = context.get_abi_sizeof(word) * 8 // array.dtype.bitwidth
        memory = _Memory(context, builder, array, values[0])
        return builder.load(memory.pointer(values[1], lanes, word), align=1)

    return words.dtype(array, types.intp, words), generate


@intrinsic
def backwards(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _picked(builder, values[0], values[0], range(LANES - 1, -1, -1))

    return vector(vector), generate


@intrinsic
def read_rgb(typing: Any, array: Any, start: Any) -> Any:
    """`LANES` pixels whose three channels lie together, as a vector for each channel."""
    three = types.UniTuple(_Vector(array.dtype, LANES), 3)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels = _Memory(context, builder, array, values[0]).load(values[1], 3 * LANES)
        channels = [_picked(builder, pixels, pixels, range(at, 3 * LANES, 3)) for at in range(3)]
        return context.make_tuple(builder, three, channels)

    return three(array, types.intp), generate


@intrinsic
def write_rgb(typing: Any, array: Any, start: Any, red: Any, green: Any, blue: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        both = range(2 * LANES)
        first_two = _picked(builder, values[2], values[3], both)
        third = _picked(builder, values[4], values[4], both)
        order = [channel * LANES + x for x in range(LANES) for channel in range(3)]
        pixels = _picked(builder, first_two, third, order)
        _Memory(context, builder, array, values[0]).store(values[1], pixels)

    return types.void(array, types.intp, red, green, blue), generate


@intrinsic
def transpose(
    typing: Any,
    target: Any,
    to: Any,
    target_step: Any,
    lines: Any,
    source: Any,
    start: Any,
    step: Any,
) -> Any:
    """A square of `LANES` lines that lie `step` apart, of which the first `lines` columns are
    written as lines. Zipping the upper half with the lower, once for each bit, transposes it."""
    half = LANES // 2
    zips = [[lane for x in range(half) for lane in (at + x, at + x + LANES)] for at in (0, half)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def place(first: Any, stride: Any, line: int) -> Any:
            return builder.add(first, builder.mul(stride, stride.type(line)))

        into = _Memory(context, builder, target, values[0])
        out_of = _Memory(context, builder, source, values[4])
        square = [out_of.load(place(*values[5:], line), LANES) for line in range(LANES)]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [_picked(builder, *pair, lanes) for pair in pairs for lanes in zips]
        # Lines that are not wanted come first and go to line 0, which then overwrites them.
        for line in reversed(range(LANES)):
            is_wanted = builder.icmp_signed(">", values[3], values[3].type(line))
            at = builder.select(is_wanted, place(*values[1:3], line), values[1])
            into.store(at, square[line])

    whole = types.intp
    return types.void(target, whole, whole, whole, source, whole, whole), generate


@intrinsic
def look_up_vector(typing: Any, levels: Any, start: Any, table: Any) -> Any:
    """Replace `TABLE_LANES` bytes by their entries in a table of 256, if `PERMUTES_BYTES`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if not PERMUTES_BYTES:
            return
        memory = _Memory(context, builder, levels, values[0])
        entries = _Memory(context, builder, table, values[2])
        found = memory.load(values[1], TABLE_LANES)
        quarters = [entries.load(cgutils.intp_t(at), TABLE_LANES) for at in (0, 64, 128, 192)]
        kind = ir.FunctionType(found.type, [found.type] * 3)
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        permute = cgutils.get_or_insert_function(builder.module, kind, name)
        dark = builder.call(permute, [quarters[0], found, quarters[1]])
        bright = builder.call(permute, [quarters[2], found, quarters[3]])
        is_bright = builder.icmp_signed("<", found, ir.Constant(found.type, None))
        memory.store(values[1], builder.select(is_bright, bright, dark))

    return types.void(levels, types.intp, table), generate


@intrinsic
def scaled(typing: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _times(builder, values[1], values[0])

    return vector(vector, vector.item), generate


@intrinsic
def add_scaled(typing: Any, total: Any, vector: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], _times(builder, values[2], values[1]), flags=["contract"])

    return vector(vector, vector, vector.item), generate
