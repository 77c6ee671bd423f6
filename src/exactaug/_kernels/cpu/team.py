"""Starting a Numba kernel on an OpenMP team, with no Python on the team's threads.

Threads that entered through Python would queue for the GIL, and waking one can take as long as
mixing a small batch.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.extending import intrinsic

from .host import kernel

_BODY = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
_GOMP_PARALLEL = ir.FunctionType(
    ir.VoidType(), [_BODY.as_pointer(), cgutils.voidptr_t, cgutils.int32_t, cgutils.int32_t]
)
_addresses: dict[tuple[Any, bytes], int] = {}


def run_on_team(
    start_team: int, team: int, function: Any, arguments: tuple[Any, ...], items: int, parts: int
) -> None:
    """`function(*arguments, start, stop)` for each of `parts` even spans of 0..items."""
    # The fingerprint is what Numba itself tells types by; `typeof` costs more than the launch.
    key = (function, compute_fingerprint(arguments))
    if key not in _addresses:
        signature = (*numba.typeof(arguments), types.intp, types.intp)
        function.compile(signature)
        compiled = function.overloads[signature]
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    if not _launch(start_team, team, (_addresses[key], items, parts), arguments):
        # Nothing can be raised through OpenMP, and allocating is all that can fail in a kernel.
        raise MemoryError(f"There is no memory for the scratch rows of {function.__name__}.")


@kernel
def _launch(start_team: int, team: int, job: tuple[int, ...], arguments: tuple[Any, ...]) -> bool:
    return _start(start_team, team, job, arguments)


@intrinsic
def _start(typing: Any, start_team: Any, team: Any, job: Any, arguments: Any) -> Any:
    """Hands the team a record of (job, arguments, parts taken, no part has failed)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = [*values[2:], cgutils.intp_t(0), cgutils.true_bit]
        record = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        body = _body(context, builder.module, record.type, list(arguments))
        builder.call(
            builder.inttoptr(values[0], _GOMP_PARALLEL.as_pointer()),
            [
                body,
                builder.bitcast(record, cgutils.voidptr_t),
                builder.trunc(values[1], cgutils.int32_t),
                cgutils.int32_t(0),
            ],
        )
        return builder.extract_value(builder.load(record), 3)

    return types.boolean(start_team, team, job, arguments), generate


def _body(context: Any, module: Any, record_type: Any, kinds: list[Any]) -> Any:
    """What each thread runs: it takes the next part until none is left."""
    body = ir.Function(module, _BODY, module.get_unique_name("take_parts"))
    body.linkage = "internal"
    builder = ir.IRBuilder(body.append_basic_block())
    record = builder.bitcast(body.args[0], record_type)
    job, arguments, taken, succeeded = (cgutils.gep(builder, record, 0, at) for at in range(4))
    address, items, parts = cgutils.unpack_tuple(builder, builder.load(job))
    values = cgutils.unpack_tuple(builder, builder.load(arguments))
    for at, kind in enumerate(kinds):
        if isinstance(kind, types.Array):
            # The launcher keeps it alive, and threads would fight over one count of references.
            array = context.make_array(kind)(context, builder, values[at])
            array.meminfo = array.meminfo.type(None)
            values[at] = array._getvalue()
    kinds, one = [*kinds, types.intp, types.intp], cgutils.intp_t(1)
    convention = context.call_conv
    callee = builder.inttoptr(address, convention.get_function_type(types.none, kinds).as_pointer())

    take, run, done = (body.append_basic_block() for _ in range(3))
    builder.branch(take)
    builder.position_at_end(take)
    part = builder.atomic_rmw("add", taken, one, "monotonic")
    builder.cbranch(builder.icmp_signed("<", part, parts), run, done)
    builder.position_at_end(run)
    span = [builder.sdiv(builder.mul(items, at), parts) for at in (part, builder.add(part, one))]
    status, _ = convention.call_function(builder, callee, types.none, kinds, [*values, *span])
    with builder.if_then(status.is_error):
        builder.store(cgutils.false_bit, succeeded)
    builder.branch(take)
    builder.position_at_end(done)
    builder.ret_void()
    return body
