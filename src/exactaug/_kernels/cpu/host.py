"""What the Numba kernels need from the host: compilation, its cache, and views of tensors."""

import gc
import hashlib
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
import torch
from filelock import FileLock
from llvmlite import binding as llvm
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from torch import Tensor

from ..backends import warn_once

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_WITHOUT_PYTHON = {"_nrt": False, "no_cpython_wrapper": True}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
TYPE_CODES: dict[torch.dtype, Any] = {
    torch.uint8: "|u1",
    torch.uint16: "=u2",
    torch.int16: "=i2",
    # Numba has no 16-bit floats, so their bits come as records, whose names `values.py` goes by.
    torch.bfloat16: np.dtype([("bfloat16", "=u2")], align=True),
    torch.float16: np.dtype([("float16", "=i2")], align=True),
    torch.float32: "=f4",
    torch.float64: "=f8",
    torch.int64: "=i8",
}


def _fingerprint() -> str:
    """Numba notices changes to a kernel's own file alone, but its code comes from all of these."""
    files = sorted(file for folder in Path(__file__).parents[:2] for file in folder.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("exactaug").warning(
        "exactaug is compiling its kernels. That takes some seconds, once."
    )


class _Cache(FunctionCache):
    """Numba's cache, keyed on all the kernels' source. If it fails, they are compiled instead."""

    _source = _fingerprint()

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba may go by the file's time, which the image of a container does not keep exactly.
        self._cache_file._source_stamp = self._source
        # Numba unpickles any index of its version, and a stale one may name a type that is gone.
        self._cache_file._version = numba.__version__, self._source

    def _index_key(self, *arguments: Any) -> Any:
        settings = repr((numba.config.BOUNDSCHECK, numba.config.OPT))
        return super()._index_key(*arguments), self._source, settings

    def load_overload(self, *arguments: Any) -> Any:
        try:
            found = super().load_overload(*arguments)
            if found is None and self._py_func.__name__ == "move":  # the first that recipes need
                _announce_compiling()
            return found
        except Exception as error:  # a damaged pickle can raise anything
            self._complain(error)
            with suppress(OSError):
                self.flush()

    def save_overload(self, *arguments: Any) -> None:
        try:
            # Two writers of the index could give two kernels one file.
            with _locked(Path(self.cache_path, f"{self._py_func.__name__}.lock")):
                super().save_overload(*arguments)
        except Exception as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        problem = f"Numba's cache in {self.cache_path} is full or damaged"
        warn_once(problem, error, "The kernels are compiled anew")


@contextmanager
def _locked(lock: Path) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):  # a timeout too
            held.enter_context(FileLock(lock, timeout=120))
        yield


def _compile_in_turn(compile_now: Callable[[Any], Any], stem: Path, signature: Any) -> Any:
    """Workers start together. One compiles, and the others wait and then find it in the cache."""
    with _locked(Path(f"{stem}-{zlib.crc32(repr(signature).encode()):x}.lock")):
        # Numba makes millions of objects, and collecting among them and torch's takes a tenth
        # longer.
        thresholds = gc.get_threshold()
        gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))
        try:
            return compile_now(signature)
        finally:
            if thresholds[0] < _OBJECTS_BETWEEN_COLLECTIONS:
                gc.set_threshold(*thresholds)


def kernel(function: Callable[..., Any], is_part: bool = False) -> Any:
    """Compile as a serial kernel that releases the GIL.

    Numba's own `parallel=True` kills forked `DataLoader` workers and changes torch's thread
    count, so `in_parallel` spreads these over threads instead.
    """
    options = {**_WITHOUT_PYTHON, "pipeline_class": _PartCompiler} if is_part else {}
    compiled = numba.njit(**{"pipeline_class": _KernelCompiler, **_OPTIONS, **options})(function)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _Cache(function)
        stem = Path(compiled._cache.cache_path, function.__name__)
        compiled.compile = partial(_compile_in_turn, compiled.compile, stem)
    return compiled


class _OptimisedWhole(JITCodeLibrary):
    """Numba would optimise each function by itself, before it does so with the whole kernel."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _NotUnrolled(_OptimisedWhole):
    """Unrolled loops make the parts far longer to compile, and no quicker."""

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _Unoptimised(_OptimisedWhole):
    """Numba would optimise an inner function, and make machine code of it, again in each of its
    callers. That doubles the time to compile, and only the kernel's own code ever runs."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # what its callers link in
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name in (
                    "external",
                    "linkonce_odr",
                ):
                    function.linkage = linkage


class _KernelCompiler(Compiler):
    library_class: type = _OptimisedWhole

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _PartCompiler(_KernelCompiler):
    library_class = _NotUnrolled


class _InnerCompiler(_KernelCompiler):
    library_class = _Unoptimised


def inner(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function into its callers. NumPy cannot allocate in it, and in return its slices
    count no references, which would cost more than the work on a short row."""
    compiled = numba.njit(pipeline_class=_InnerCompiler, **_WITHOUT_PYTHON, **_OPTIONS, **options)(
        function
    )
    # Numba would compile it again for each constant that it is called with.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template_for(_plain(kinds), named)
    return compiled


def _plain(kinds: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(numba.types.unliteral, kinds))


def inlined(function: Callable[..., Any]) -> Any:
    """As `inner`, for a step of an innermost loop, or one that is passed vectors."""
    return inner(function, forceinline=True)


def memory(tensor: Tensor, *shape: int, code: str | None = None) -> np.ndarray:
    """A dense tensor's memory as a C-ordered array of `shape`.

    `Tensor.numpy` would mark the storage as not resizable for good, the user's input included.
    """
    code, address = code or TYPE_CODES[tensor.dtype], tensor.data_ptr()
    if not address:  # an empty tensor, whose null pointer older NumPy misreads
        return np.empty(shape, code)
    if isinstance(code, np.dtype):
        return memory(tensor, *shape, code="=u2").view(code)
    interface = {"data": (address, False), "shape": shape, "typestr": code, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def array(tensor: Tensor, dtype: torch.dtype) -> np.ndarray:
    converted = tensor if tensor.dtype == dtype else tensor.to(dtype)
    return memory(converted.contiguous(), *tensor.shape)


def table(tensor: Tensor, kind: type) -> np.ndarray:
    """As `array`, but quicker, for a tensor of parameters that nobody will resize."""
    return np.ascontiguousarray(tensor.numpy(), kind)
