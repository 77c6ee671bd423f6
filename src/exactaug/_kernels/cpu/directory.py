"""The directory of a job: all that the parts of a kernel need to know, behind one address.

Python writes it by name, and a kernel reads each entry as an attribute, as in `job.matrices`. A
table's entry is its address, shape and strides, so no table is copied. An entry that was not
written is 0, or an empty table.
"""

import struct
from array import array
from typing import Any, NamedTuple, Self

import torch
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, register_model
from torch import Tensor

from .parts import WHOLE, AddressModel

Directory = Any
"""The type of `job` in a kernel."""


class Pen(NamedTuple):
    """How pixels are copied to a block of some dtype."""

    convert: int
    move: int
    """With `convert`, the copier from the source."""
    fill: int
    """The `move` within the target's dtype."""
    outside: int
    """The address of the pixel that lies outside a source, in the target's dtype."""
    between: int
    """That of the pixel between the pieces."""


def _floats(axes: int) -> Any:
    return types.Array(types.float64, axes, "A")


def _wholes(axes: int) -> Any:
    return types.Array(types.int64, axes, "A")


PEN = types.NamedUniTuple(WHOLE, len(Pen._fields), Pen)
_PAIR = types.UniTuple(WHOLE, 2)
_ENTRIES = {
    # What to render. The sources are as in `addresses.py`, and `order` has the samples' numbers.
    "sources": _wholes(2),
    "order": _wholes(1),
    "channels": WHOLE,
    # The output's address, the bytes between samples, its sides, and 1 if it is interleaved.
    "output": types.UniTuple(WHOLE, 5),
    # The stored values that stand for 1, in the sources and in the output.
    "whites": _PAIR,
    # The recipe, under its own names. A reach is an interpolation's place among them all.
    "windows": _floats(4),
    "places": _floats(4),
    "piece_sources": _wholes(2),
    "canvas_sizes": _floats(2),
    "piece_reach": WHOLE,
    "matrices": _floats(3),
    "shifts": WHOLE,  # the address of dense floats, in the frames' dtype
    "padding": WHOLE,
    "reach": WHOLE,
    "kernels": _floats(2),
    "codes": _wholes(2),
    "amounts": _floats(2),
    "code_matrices": _floats(4),
    "code_kernels": _floats(2),
    "code_seeds": _wholes(1),
    "code_fill": WHOLE,
    "of_bytes": WHOLE,
    "colours": _floats(3),
    "offsets": _floats(2),
    "erased": _wholes(4),
    "fills": _floats(2),
    "seeds": _wholes(1),
    "partners": _wholes(1),
    "lambdas": _floats(1),
    "pasted": _wholes(3),
    # From a source to a frame, from a frame to a frame, and within the sources' dtype.
    "loading": PEN,
    "framing": PEN,
    "moving": PEN,
    "storing": _PAIR,  # the copier from a frame to the output
    # Whether the sources' dtype holds the fills, is the frames', or is bytes.
    "holds_fills": WHOLE,
    "are_real": WHOLE,
    "are_bytes": WHOLE,
    "is_filled": WHOLE,  # whether the output holds a mask's fill already
    # The addresses of the parts that the recipe needs.
    "copy_rows": WHOLE,
    "copy_with_margin": WHOLE,
    "finish": WHOLE,
    "read_pieces": WHOLE,
    "read_warped": WHOLE,
    "warp_rows": WHOLE,
    "interpolate_bytes": WHOLE,
    "interpolate_floats": types.UniTuple(WHOLE, 3),  # by their reach
    "convolve": WHOLE,
    "adjust_pixels": WHOLE,
    "adjust_frame": WHOLE,
    "speckle": WHOLE,
    "mix": WHOLE,
    "move_and_look_up": WHOLE,
}
_DTYPES = {types.float64: torch.float64, types.int64: torch.int64}


def _cells_for(kind: Any) -> int:
    if isinstance(kind, types.Array):
        return 1 + 2 * kind.ndim
    return len(kind) if isinstance(kind, types.BaseTuple) else 1


def _laid_out() -> tuple[dict[str, int], int]:
    firsts, length = {}, 0
    for name, kind in _ENTRIES.items():
        firsts[name] = length
        length += _cells_for(kind)
    return firsts, length


_FIRST_CELLS, _LENGTH = _laid_out()
_PACKERS = {name: struct.Struct(f"{_cells_for(it)}q").pack_into for name, it in _ENTRIES.items()}
_TABLES = {
    name: (_DTYPES[kind.dtype], kind.ndim, _PACKERS[name], 8 * _FIRST_CELLS[name])
    for name, kind in _ENTRIES.items()
    if isinstance(kind, types.Array)
}


class Entries:
    """A directory, from Python's side. It keeps alive what it points to."""

    __slots__ = ("_cells", "alive")

    def __init__(self, original: Self | None = None) -> None:
        self._cells: array = (
            array("q", bytes(8 * _LENGTH)) if original is None else original._cells[:]
        )
        self.alive: list[Any] = [original]

    @property
    def address(self) -> int:
        return self._cells.buffer_info()[0]

    def put(self, name: str, *numbers: int) -> None:
        _PACKERS[name](self._cells, 8 * _FIRST_CELLS[name], *numbers)

    def put_table(self, name: str, table: Tensor | None, lacking_axis: int = 0) -> None:
        """A table with one axis too few gets one of length 1 at `lacking_axis`."""
        if table is None:
            return
        dtype, axes, pack, offset = _TABLES[name]
        if table.dtype is not dtype:
            table = table.to(dtype)
        self.alive.append(table)
        shape, strides = table.shape, table.stride()
        if len(strides) < axes:
            strides = (*strides[:lacking_axis], 0, *strides[lacking_axis:])
            shape = (*shape[:lacking_axis], 1, *shape[lacking_axis:])  # type: ignore[assignment]
        pack(self._cells, offset, table.data_ptr(), *shape, *strides)

    def put_numbers(self, name: str, numbers: array, *row: int) -> None:
        """A table of whole numbers, whose rows have the shape `row`."""
        self.alive.append(numbers)
        address, count = numbers.buffer_info()
        sides = (count // row[0], row[0], row[0], 1) if row else (count, 1)
        self.put(name, address, *sides)


class _Directory(types.Type):
    def __init__(self) -> None:
        super().__init__("exactaug.Directory")


DIRECTORY = _Directory()
register_model(_Directory)(AddressModel)


@intrinsic
def directory_at(typing: Any, address: Any) -> Any:
    return DIRECTORY(WHOLE), lambda context, builder, signature, values: values[0]


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _Directory

    def generic_resolve(self, directory: _Directory, name: str) -> Any:
        return _ENTRIES.get(name)


@lower_getattr_generic(_Directory)
def _entry(context: Any, builder: Any, directory: Any, address: Any, name: str) -> Any:
    kind = _ENTRIES[name]
    first = builder.inttoptr(address, cgutils.intp_t.as_pointer())
    numbers = range(_FIRST_CELLS[name], _FIRST_CELLS[name] + _cells_for(kind))
    cells = [builder.load(builder.gep(first, [cgutils.intp_t(at)])) for at in numbers]
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, cells)
    if not isinstance(kind, types.Array):
        return cells[0]
    table = context.make_array(kind)(context, builder)
    itemsize = cgutils.intp_t(8)
    context.populate_array(
        table,
        data=builder.inttoptr(cells[0], table.data.type),
        shape=cells[1 : 1 + kind.ndim],
        strides=[builder.mul(each, itemsize) for each in cells[1 + kind.ndim :]],
        itemsize=itemsize,
        meminfo=None,
    )
    return table._getvalue()
