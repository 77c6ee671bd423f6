"""Sorting networks on whole vector registers, written out for one size when a kernel is compiled.

`window` is a tuple as long as a side of the square, which makes that size part of a type. The
arrays are flat, and need `WIDTH` spare bytes after each row.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WIDTH = 64
# Up to this size `pick_median` sorts the columns itself, which is quicker than storing them.
SORTS_ITS_COLUMNS = 3


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for power in range((count - 1).bit_length()):
        run = 1 << power
        for gap in (run >> halvings for halvings in range(power + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _sorted(builder: Any, vectors: list[Any]) -> list[Any]:
    """The compiler drops whatever no result that is used depends on."""
    is_whole = isinstance(vectors[0].type.element, ir.IntType)
    compare = builder.icmp_unsigned if is_whole else builder.fcmp_ordered
    for low, high in _exchanges(len(vectors)):
        a, b = vectors[low], vectors[high]
        vectors[low] = builder.select(compare("<", a, b), a, b)
        vectors[high] = builder.select(compare(">", a, b), a, b)
    return vectors


def _address(context: Any, builder: Any, kind: Any, array: Any, *steps: tuple[Any, int]) -> Any:
    """Of the vector that lies so many times each step into the array."""
    pointer = context.make_array(kind)(context, builder, array).data
    for step, times in steps:
        pointer = builder.gep(pointer, [builder.mul(step, step.type(times))])
    vector = ir.VectorType(context.get_value_type(kind.dtype), 8 * WIDTH // kind.dtype.bitwidth)
    return builder.bitcast(pointer, vector.as_pointer())


@intrinsic
def sort_columns(typing: Any, window: Any, target: Any, rows: Any, at: Any, stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, into, out_of, x, down = values
        targets, sources = (
            [_address(context, builder, rows, each, (x, 1), (down, i)) for i in range(len(window))]
            for each in (into, out_of)
        )
        column = _sorted(builder, [builder.load(source, align=1) for source in sources])
        for vector, address in zip(column, targets, strict=True):
            builder.store(vector, address, align=1)

    return types.void(window, target, rows, types.intp, types.intp), generate


@intrinsic
def pick_median(
    typing: Any, window: Any, target: Any, rows: Any, at: Any, stride: Any, depth: Any
) -> Any:
    """Of a square with sorted columns. Once its rows are sorted too, a value is known to be above
    all in the rectangle on one side of it and below all on the other. That leaves a band."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (_, into, out_of, x, down, across), size, band = values, len(window), []

        def read(i: int, j: int) -> Any:
            steps = (x, 1), (down, i), (across, j)
            return builder.load(_address(context, builder, rows, out_of, *steps), align=1)

        if size <= SORTS_ITS_COLUMNS:
            columns = [_sorted(builder, [read(i, j) for i in range(size)]) for j in range(size)]
        for i in range(size):
            row = [columns[j][i] if size <= SORTS_ITS_COLUMNS else read(i, j) for j in range(size)]
            for j, vector in enumerate(_sorted(builder, row)):
                if max((i + 1) * (j + 1), (size - i) * (size - j)) <= size * size // 2 + 1:
                    band.append(vector)
        middle = _sorted(builder, band)[len(band) // 2]
        builder.store(middle, _address(context, builder, target, into, (x, 1)), align=1)

    return types.void(window, target, rows, types.intp, types.intp, types.intp), generate
