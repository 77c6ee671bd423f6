"""Between flat arrays and vectors: reads, writes, changes of the layout, and look-ups.

Each takes whole vectors unless it is told a count, so its caller must know that there is room.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .vectors import LANES, Vector, call_llvm, picked, spread

WIDE = 4 * LANES
"""So many lanes fill a cache line with bytes, or keep the multipliers busy with sums."""
PERMUTES_BYTES = "+avx512vbmi" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
"""Whether the processor can do `look_up_wide`."""
_WHOLE = types.intp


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
        self._item = context.get_data_type(kind.dtype)

    def pointer(self, start: Any, count: Any, kind: Any) -> Any:
        count = start.type(count) if isinstance(count, int) else count
        check_span(self._context, self._builder, start, count, self._array.nitems)
        return self._builder.bitcast(
            self._builder.gep(self._array.data, [start]), kind.as_pointer()
        )

    def load(self, start: Any, lanes: int, kind: Any = None) -> Any:
        kind = kind or ir.VectorType(self._item, lanes)
        return self._builder.load(self.pointer(start, lanes, kind), align=1)

    def store(self, start: Any, vector: Any) -> None:
        self._builder.store(vector, self.pointer(start, vector.type.count, vector.type), align=1)


def _reader(lanes: int) -> Any:
    @intrinsic
    def read(typing: Any, array: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _Memory(context, builder, array, values[0]).load(values[1], lanes)

        return Vector(array.dtype, lanes)(array, _WHOLE), generate

    return read


read, read_wide = _reader(LANES), _reader(WIDE)


@intrinsic
def write(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Memory(context, builder, array, values[0]).store(values[1], values[2])

    return types.void(array, _WHOLE, vector), generate


def _first_lanes(builder: Any, count: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), list(range(LANES)))
    counts = spread(builder, builder.trunc(count, cgutils.int32_t), LANES)
    return builder.icmp_signed("<", numbers, counts)


def _name_of(item: Any) -> str:
    """LLVM's, for a vector of these."""
    return f"v{LANES}{'f' if isinstance(item, types.Float) else 'i'}{item.bitwidth}"


@intrinsic
def read_first(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """At most `LANES` values. Any other lanes get zeros."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        pointer = _Memory(context, builder, array, values[0]).pointer(values[1], values[2], kind)
        arguments = cgutils.int32_t(1), _first_lanes(builder, values[2]), ir.Constant(kind, None)
        name = f"llvm.masked.load.{_name_of(array.dtype)}.p0"
        return call_llvm(builder, name, kind, pointer, *arguments)

    return vector(array, _WHOLE, _WHOLE), generate


@intrinsic
def write_first(typing: Any, array: Any, start: Any, count: Any, vector: Any) -> Any:
    """At most `LANES` values. On many processors a part of a vector is slow to store."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, first, number, lanes = values
        pointer = _Memory(context, builder, array, values[0]).pointer(first, number, lanes.type)
        is_whole = builder.icmp_signed("==", number, number.type(LANES))
        with builder.if_else(is_whole, likely=True) as (whole, partly):
            with whole:
                builder.store(lanes, pointer, align=1)
            with partly:
                arguments = lanes, pointer, cgutils.int32_t(1), _first_lanes(builder, number)
                name = f"llvm.masked.store.{_name_of(array.dtype)}.p0"
                call_llvm(builder, name, ir.VoidType(), *arguments)

    return types.void(array, _WHOLE, _WHOLE, vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, place: Any) -> Any:
    """Begin to load an item into the cache. Any place will do, since it is not read."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        item = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        for_reading_data = [cgutils.int32_t(number) for number in (0, 3, 1)]
        pointer = builder.bitcast(item, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *for_reading_data)

    return types.void(array, _WHOLE), generate


def _gatherer(count: int) -> Any:
    @intrinsic
    def gather(typing: Any, array: Any, start: Any, places: Any) -> Any:
        """The `count` neighbours from start + places[lane] on, as a vector of each. `places` is an
        array of int32. A plain load for each lane is quicker than the processor's own gather."""
        taps = types.UniTuple(Vector(array.dtype), count)
        bits = count * array.dtype.bitwidth

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            memory = _Memory(context, builder, array, values[0])
            numbers = _Memory(context, builder, places, values[2])
            word = ir.VectorType(ir.IntType(min(bits, 64)), max(bits // 64, 1))
            words = []
            for lane in range(LANES):
                place = numbers.load(cgutils.intp_t(lane), 1, cgutils.int32_t)
                at = builder.add(values[1], builder.sext(place, cgutils.intp_t))
                words.append(memory.load(at, count, word))
            while len(words) > 1:
                both = range(2 * words[0].type.count)
                words = [
                    picked(builder, *it, both) for it in zip(words[::2], words[1::2], strict=True)
                ]
            kind = ir.VectorType(context.get_value_type(array.dtype), count * LANES)
            items = builder.bitcast(words[0], kind)
            each = [
                picked(builder, items, items, range(tap, kind.count, count)) for tap in range(count)
            ]
            return context.make_tuple(builder, taps, each)

        return taps(array, _WHOLE, places), generate

    return gather


gather_one, gather_two, gather_four, gather_eight = map(_gatherer, (1, 2, 4, 8))


@intrinsic
def backwards(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return picked(builder, values[0], values[0], range(vector.lanes - 1, -1, -1))

    return vector(vector), generate


def _rgb_reader(lanes: int) -> Any:
    @intrinsic
    def read(typing: Any, array: Any, start: Any) -> Any:
        """Pixels whose three channels lie together, as a vector for each channel."""
        three = types.UniTuple(Vector(array.dtype, lanes), 3)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pixels = _Memory(context, builder, array, values[0]).load(values[1], 3 * lanes)
            channels = [picked(builder, pixels, pixels, range(at, 3 * lanes, 3)) for at in range(3)]
            return context.make_tuple(builder, three, channels)

        return three(array, _WHOLE), generate

    return read


read_rgb, read_wide_rgb = _rgb_reader(LANES), _rgb_reader(WIDE)


@intrinsic
def write_rgb(typing: Any, array: Any, start: Any, red: Any, green: Any, blue: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        both = range(2 * red.lanes)
        first_two = picked(builder, values[2], values[3], both)
        third = picked(builder, values[4], values[4], both)
        order = [channel * red.lanes + x for x in range(red.lanes) for channel in range(3)]
        pixels = picked(builder, first_two, third, order)
        _Memory(context, builder, array, values[0]).store(values[1], pixels)

    return types.void(array, _WHOLE, red, green, blue), generate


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
        square = [out_of.load(place(values[5], values[6], line), LANES) for line in range(LANES)]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [picked(builder, *pair, lanes) for pair in pairs for lanes in zips]
        # Lines that are not wanted come first and go to line 0, which then overwrites them.
        for line in reversed(range(LANES)):
            is_wanted = builder.icmp_signed(">", values[3], values[3].type(line))
            at = builder.select(is_wanted, place(values[1], values[2], line), values[1])
            into.store(at, square[line])

    return types.void(target, _WHOLE, _WHOLE, _WHOLE, source, _WHOLE, _WHOLE), generate


@intrinsic
def look_up_wide(typing: Any, levels: Any, start: Any, table: Any) -> Any:
    """Replace `WIDE` bytes by their entries in a table of 256, if `PERMUTES_BYTES`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if not PERMUTES_BYTES:
            return
        memory = _Memory(context, builder, levels, values[0])
        entries = _Memory(context, builder, table, values[2])
        found = memory.load(values[1], WIDE)
        quarters = [entries.load(cgutils.intp_t(at), WIDE) for at in (0, 64, 128, 192)]
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        dark = call_llvm(builder, name, found.type, quarters[0], found, quarters[1])
        bright = call_llvm(builder, name, found.type, quarters[2], found, quarters[3])
        is_bright = builder.icmp_signed("<", found, ir.Constant(found.type, None))
        memory.store(values[1], builder.select(is_bright, bright, dark))

    return types.void(levels, _WHOLE, table), generate
