"""From functions in the kernel language to addresses of machine code, through the disk cache."""

import functools
import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from tatamu.backends.cpu.dsl import Builder
from tatamu.backends.cpu.targets import Target
from tatamu.files import cache_folder, write_whole
from tatamu.progress import Reporter

DIGEST_BYTES = 32
WORTH_A_BAR = 12  # kernels: about half a second
NOT_SAVED = "Compiled kernels cannot be saved. Set TATAMU_CACHE to a folder to keep them in."


@dataclass(frozen=True)
class Function:
    description: str  # all that its code depends on, besides the target and tatamu's own source
    parameters: Sequence[type[Any]]
    write: Callable[..., None]


class Library:
    """Loaded machine code. The addresses are valid as long as this object lives."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        names = [_name(function, target) for function in functions]
        machine = _machine(target)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        by_name = dict(zip(names, functions, strict=True))
        objects = {name: _cached(name) for name in by_name}
        missing = [name for name, code in objects.items() if code is None]
        with Reporter(len(missing) >= WORTH_A_BAR).bar("Compiling kernels") as show_progress:
            for done, name in enumerate(missing):
                show_progress(done, len(missing))
                objects[name] = _store(name, compile_function(by_name[name], target, name))
        for code in objects.values():
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.addresses: list[int] = [self._engine.get_function_address(name) for name in names]


def compile_function(function: Function, target: Target, name: str, triple: str = "") -> bytes:
    """An object file. With a `triple`, for another kind of machine."""
    source = ir.Module()
    Builder.define(target, source, name, function.parameters, function.write)
    machine = _machine(target, triple)
    module = binding.parse_assembly(str(source), binding.create_context())  # which is freed with it
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels arrive vectorised and unrolled, so LLVM has only to tidy them up.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _machine(target: Target, triple: str = "") -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = [f"+{feature}" for feature in target.features]
    return binding.Target.from_triple(triple or binding.get_process_triple()).create_target_machine(
        features=",".join(features), opt=2, jit=True
    )


@functools.cache
def _generator_digest() -> str:
    package = Path(__file__).parents[2]
    sources = sorted(
        [
            *package.glob("backends/cpu/**/*.py"),
            *package.glob("graph/*.py"),
            *package.glob("ops/*.py"),
        ]
    )
    versions = (llvmlite.__version__, binding.llvm_version_info, binding.get_process_triple())
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sources)) + repr(versions).encode()
    ).hexdigest()


def _name(function: Function, target: Target) -> str:
    key = f"{_generator_digest()}\n{target}\n{function.description}"
    return "k" + hashlib.sha256(key.encode()).hexdigest()[:40]


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _cached(name: str) -> bytes | None:
    """An entry starts with a digest of its name and code, so damaged code is never run."""
    try:
        entry = (cache_folder() / "kernels" / name).read_bytes()
    except (OSError, RuntimeError):
        return None
    seal, code = entry[:DIGEST_BYTES], entry[DIGEST_BYTES:]
    return code if seal == _seal(name, code) else None


def _store(name: str, code: bytes) -> bytes:
    try:
        folder = cache_folder() / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(folder / name, _seal(name, code) + code, sync=False)
    except (OSError, RuntimeError):
        # Windows refuses to replace an entry that another process has stored and is reading.
        if _cached(name) is None:
            _say_once(NOT_SAVED)
    return code


_say_once = functools.cache(logging.getLogger("tatamu").warning)
