"""From a kernel's text to a GPU's machine code, through the disk cache. It needs no GPU."""

import json
import linecache
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from tatamu.backends import cache
from tatamu.backends.cuda.dsl import Function
from tatamu.progress import Reporter

WORTH_A_BAR = 4  # kernels
_PARSER = threading.Lock()


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    name: str
    threads: int
    shared_memory: int  # bytes


def binaries(functions: Sequence[Function], capability: int, threads: int) -> list[Binary]:
    """With a warm cache, Triton is not even imported."""
    versions = f"sm_{capability}, Triton {version('triton')}"
    names = {function: cache.name_for(f"{versions}\n{function!r}") for function in functions}
    entries = {function: cache.cached(name) for function, name in names.items()}
    if missing := [function for function, entry in entries.items() if entry is None]:
        from triton import knobs

        with (
            tempfile.TemporaryDirectory() as scratch,
            knobs.cache.scope(),
            ThreadPoolExecutor(threads) as pool,
            Reporter(len(missing) >= WORTH_A_BAR).bar("Compiling kernels") as show_progress,
        ):
            knobs.cache.dir = scratch  # Triton's own cache would keep every stage a second time
            compiled = pool.map(lambda function: _compile(function, capability), missing)
            for done, (function, entry) in enumerate(zip(missing, compiled, strict=True)):
                entries[function] = cache.store(names[function], entry)
                show_progress(done + 1, len(missing))
    parts = ((entries[function] or b"").partition(b"\n") for function in functions)
    return [Binary(cubin, **json.loads(header)) for header, _, cubin in parts]


def python_function(function: Function) -> Any:
    """The text holds only tatamu's own words and numbers: no name from a model or a file."""
    import triton.language

    file = f"<tatamu {cache.name_for(function.text)}>"  # Triton asks `inspect` for the text
    linecache.cache[file] = len(function.text), None, function.text.splitlines(True), file
    names: dict[str, Any] = {"tl": triton.language, "__name__": __name__}
    exec(compile(function.text, file, "exec"), names)
    return names.popitem()[1]


def _one_at_a_time(parsing: Callable[..., Any]) -> Callable[..., Any]:
    """Python 3.11's `ast.parse` can fail in two threads at once. It holds the GIL anyway."""

    def locked(*arguments: Any) -> Any:
        with _PARSER:
            return parsing(*arguments)

    return locked


def _compile(function: Function, capability: int) -> bytes:
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = triton.JITFunction(python_function(function))
    types = [*(f"*{element}" for element in function.elements), "i32"]
    # Every buffer starts at a multiple of 16 bytes, which allows wide loads.
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(len(function.elements))}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, attrs=aligned)
    source.hash, source.make_ir = _one_at_a_time(source.hash), _one_at_a_time(source.make_ir)
    result = triton.compile(
        source,
        GPUTarget("cuda", capability, 32),
        {"num_warps": function.warps, "num_stages": function.stages, "sanitize_overflow": False},
    )
    facts = result.metadata
    assert not (facts.global_scratch_size or facts.profile_scratch_size), "none is allocated"
    header = {"name": facts.name, "threads": 32 * facts.num_warps, "shared_memory": facts.shared}
    return json.dumps(header).encode() + b"\n" + result.asm["cubin"]
