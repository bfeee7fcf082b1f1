"""The one place that sets Numba's cache, GIL and fast-math policy.

`kernel` marks a function that Python calls. It is compiled for exactly the types in its annotations, so every
kernel can be made ready before the first frame and none is compiled again mid-run. `helper` and `inline` mark
functions that only compiled code calls.
"""

import atexit
import contextlib
import functools
import hashlib
import inspect
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from pickle import UnpicklingError
from types import CodeType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# C-contiguous, writable arrays, named by element type and number of dimensions.
Bool1 = Annotated[np.ndarray, numba.bool_[::1]]
Bool2 = Annotated[np.ndarray, numba.bool_[:, ::1]]
U8x1 = Annotated[np.ndarray, numba.uint8[::1]]
U8x2 = Annotated[np.ndarray, numba.uint8[:, ::1]]
U8x3 = Annotated[np.ndarray, numba.uint8[:, :, ::1]]
U64x2 = Annotated[np.ndarray, numba.uint64[:, ::1]]
I32x1 = Annotated[np.ndarray, numba.int32[::1]]
I32x2 = Annotated[np.ndarray, numba.int32[:, ::1]]
I64x1 = Annotated[np.ndarray, numba.int64[::1]]
I64x2 = Annotated[np.ndarray, numba.int64[:, ::1]]
F32x1 = Annotated[np.ndarray, numba.float32[::1]]
F32x2 = Annotated[np.ndarray, numba.float32[:, ::1]]
F32x3 = Annotated[np.ndarray, numba.float32[:, :, ::1]]
F64x1 = Annotated[np.ndarray, numba.float64[::1]]
F64x2 = Annotated[np.ndarray, numba.float64[:, ::1]]
F64x3 = Annotated[np.ndarray, numba.float64[:, :, ::1]]
F64x4 = Annotated[np.ndarray, numba.float64[:, :, :, ::1]]

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.bool_}
# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_POLICY: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_CODE_SETTINGS = "CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK"
_compiling = threading.RLock()

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list["kernel[..., Any]"] = []


def helper(function: Function) -> Function:
    """A compiled function for kernels to call."""
    return cast(Function, numba.njit(**_POLICY, **_INTERNAL)(function))


def inline(function: Function) -> Function:
    """A small helper that LLVM always inlines, so that loops around it vectorise."""
    return cast(Function, numba.njit(**_POLICY, **_INTERNAL, forceinline=True)(function))


class _SealedLibrary(JITCodeLibrary):
    """Machine code that calls its own copies of the helpers.

    Numba leaves those copies as weak symbols, for which any namesake loaded earlier stands in. Each has been optimised
    again, so its sums are in another order: rounding would depend on what was compiled, or cached, before.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == llvmlite.binding.Linkage.linkonce_odr:
                function.linkage = "internal"


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _SealedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class kernel(Generic[P, R]):
    """A compiled function for Python to call. It releases the GIL and is cached on disk."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._compiled: Any = None
        KERNELS.append(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, (self._compiled or self.load())(*args, **kwargs))

    @functools.cached_property
    def cache_folder(self) -> Path:
        """Named by all that the kernel is built from: Numba itself watches only the kernel's own file."""
        parts = [installation(), _stamp(__file__), repr(self._signature), *_ingredients(self._function, (), set())]
        digest = hashlib.sha256("\n".join(parts).encode(errors="replace"))
        return cache_root() / f"{self._function.__name__}-{digest.hexdigest()[:16]}"

    @property
    def _signature(self) -> tuple[Any, ...]:
        hints = [parameter.annotation for parameter in inspect.signature(self._function).parameters.values()]
        return tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)

    def is_cached(self) -> bool:
        return any(self.cache_folder.glob("*/*.nbc"))

    def load(self) -> Any:
        """Read the machine code from the cache, or compile it."""
        with _compiling:
            if self._compiled is None:
                options = _POLICY | {"no_cfunc_wrapper": True, "cache": True, "pipeline_class": _KernelCompiler}
                numba.config.CACHE_DIR, theirs = str(self.cache_folder), numba.config.CACHE_DIR
                try:
                    dispatcher = numba.njit(**options)(self._function)
                finally:
                    numba.config.CACHE_DIR = theirs
                with contextlib.suppress(OSError):  # on a full disk the code is compiled, though not stored
                    try:
                        dispatcher.compile(self._signature)
                    except (EOFError, UnpicklingError):  # Numba's files, cut short by a loss of power
                        dispatcher.recompile()
                        dispatcher.compile(self._signature)
                dispatcher.disable_compile()
                self._compiled = dispatcher
        return self._compiled


@functools.cache
def _stamp(file: str) -> str:
    return f"{file} {os.stat(file).st_mtime_ns}"


def _ingredients(value: Any, attributes: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    """What compiled code takes from `value`: a function's file and all that it names, or a constant's value."""
    value = getattr(value, "__wrapped__", value)  # the source of a helper or an intrinsic
    if inspect.isfunction(value):
        yield f"{value.__module__}.{value.__qualname__}"
        if value.__module__.startswith(__package__) and value not in seen:
            seen.add(value)
            yield _stamp(value.__code__.co_filename)
            names = _names_in(value.__code__)
            named = [value.__globals__[name] for name in names if name in value.__globals__]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _ingredients((*named, *enclosed, *(value.__defaults__ or ())), names, seen)
    elif inspect.ismodule(value):
        if value.__name__.startswith(__package__) and (value, attributes) not in seen:
            seen.add((value, attributes))
            members = vars(value)
            yield from _ingredients(tuple(members[name] for name in attributes if name in members), attributes, seen)
    elif isinstance(value, tuple):
        yield f"{getattr(value, '_fields', len(value))}"
        for item in value:
            yield from _ingredients(item, attributes, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.descr} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    else:  # with the fields of a named tuple's class, and the values of an enum
        yield repr((value, getattr(value, "_fields", ()), getattr(value, "__members__", ())))


@functools.cache
def _names_in(code: CodeType) -> tuple[str, ...]:
    """Of globals and attributes, in inner functions and comprehensions too."""
    inner = (name for constant in code.co_consts if inspect.iscode(constant) for name in _names_in(constant))
    return (*code.co_names, *inner)


@functools.cache
def installation() -> str:
    """Names all that machine code depends on, other than its source."""
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    settings = [getattr(numba.config, name) for name in _CODE_SETTINGS]
    parts = __file__, sys.version_info[:2], numba.__version__, np.__version__, processor, settings
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def cache_root() -> Path:
    """In the user's cache folder or, where that cannot be written, in a private folder among the temporary files."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with contextlib.suppress(OSError):
        return _writable(Path(home))
    with contextlib.suppress(OSError):
        own = Path(tempfile.gettempdir()) / f"acsfm_ros-{os.getuid()}"
        own.mkdir(mode=0o700, exist_ok=True)
        status = own.lstat()
        if (status.st_uid, status.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700):  # nobody else can plant code in it
            return _writable(own)
    passing = tempfile.mkdtemp(prefix="acsfm_ros")
    atexit.register(shutil.rmtree, passing, ignore_errors=True)
    return _writable(Path(passing))


def _writable(home: Path) -> Path:
    root = home / "acsfm_ros"
    root.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=root).close()
    return root
