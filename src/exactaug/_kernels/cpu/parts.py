"""Parts of the kernels that are compiled by themselves, and that call each other by address.

So a part is compiled once for each dtype that it meets, whichever recipes use it, and only when one
does. Its first argument is its *variant*. The caller passes the address there, which Python got
from `address`, and the part itself finds its dtypes as attributes of it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

from .host import kernel

Variant = Any
WHOLE, REAL = types.intp, types.float64


class _Variant(types.Type):
    def __init__(self, dtypes: dict[str, Any]) -> None:
        self.dtypes = {name: numba.from_dtype(np.dtype(it)) for name, it in dtypes.items()}
        super().__init__(f"exactaug.Variant({self.dtypes})")


@register_model(_Variant)
class AddressModel(models.PrimitiveModel):
    """For a type whose values are addresses."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, cgutils.intp_t)


@infer_getattr
class _Dtypes(AttributeTemplate):
    key = _Variant

    def generic_resolve(self, variant: _Variant, name: str) -> Any:
        return types.DType(variant.dtypes[name])


@lower_getattr_generic(_Variant)
def _dtype_of(context: Any, builder: Any, variant: Any, value: Any, name: str) -> Any:
    return context.get_dummy_value()


def part(*kinds: Any) -> Callable[[Callable[..., None]], Any]:
    """`kinds` are Numba's types of the arguments after the variant. A part returns nothing."""

    def decorate(function: Callable[..., None]) -> Any:
        compiled = kernel(function, is_part=True)
        caller = _caller(kinds)

        @cache
        def address(**dtypes: Any) -> int:
            signature = (_Variant(dtypes), *kinds)
            compiled.compile(signature)
            result = compiled.overloads[signature]
            return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

        caller.address = address
        return caller

    return decorate


def _caller(kinds: tuple[Any, ...]) -> Any:
    @intrinsic
    def call(typing: Any, address: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            triples = zip(cgutils.unpack_tuple(builder, values[1]), given, kinds, strict=True)
            arguments = [values[0], *[context.cast(builder, *triple) for triple in triples]]
            convention, all_kinds = context.call_conv, [WHOLE, *kinds]
            function_type = convention.get_function_type(types.none, all_kinds)
            callee = builder.inttoptr(values[0], function_type.as_pointer())
            status, _ = convention.call_function(builder, callee, types.none, all_kinds, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)

        return types.void(WHOLE, types.StarArgTuple.from_types(given)), generate

    return call
