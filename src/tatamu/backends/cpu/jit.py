"""From functions in the kernel language to addresses of machine code, through the disk cache."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from tatamu.backends import cache
from tatamu.backends.cpu.ahead import ahead
from tatamu.backends.cpu.dsl import Builder
from tatamu.backends.cpu.targets import Target
from tatamu.progress import Reporter

WORTH_A_BAR = 12  # kernels: about half a second


@dataclass(frozen=True)
class Function:
    description: str  # all that its code depends on, besides the target and tatamu's own source
    parameters: Sequence[type[Any]]
    write: Callable[..., None]


class Library:
    """Loaded machine code. The addresses are valid as long as this object lives."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        names = [_name(function, target) for function in functions]
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
        by_name = dict(zip(names, functions, strict=True))
        objects = {name: cache.cached(name) for name in by_name}
        if missing := {name: by_name[name] for name, code in objects.items() if code is None}:
            objects |= _compile_all(missing, target)
        for code in objects.values():
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.addresses: list[int] = [self._engine.get_function_address(name) for name in names]


def _compile_all(functions: dict[str, Function], target: Target) -> dict[str, bytes]:
    """llvmlite lets one thread at a time into LLVM, but another can write the next kernels."""
    objects: dict[str, bytes] = {}
    sources = (source_of(function, target, name) for name, function in functions.items())
    reporter = Reporter(len(functions) >= WORTH_A_BAR)
    with reporter.bar("Compiling kernels") as show_progress, ahead(sources) as next_source:
        for name in functions:
            show_progress(len(objects), len(functions))
            objects[name] = cache.store(name, compile_source(next_source(), target))
    return objects


def source_of(function: Function, target: Target, name: str) -> str:
    """In LLVM's own language."""
    source = ir.Module()
    Builder.define(target, source, name, function.parameters, function.write)
    return str(source)


def compile_source(source: str, target: Target, triple: str = "") -> bytes:
    """An object file. With a `triple`, for another kind of machine."""
    machine = _machine(target, triple)
    module = binding.parse_assembly(source, binding.create_context())  # which is freed with it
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
            *package.glob("backends/rules/*.py"),
            *package.glob("graph/*.py"),
            *package.glob("ops/*.py"),
        ]
    )
    versions = (llvmlite.__version__, binding.llvm_version_info, binding.get_process_triple())
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sources)) + repr(versions).encode()
    ).hexdigest()


def _name(function: Function, target: Target) -> str:
    return cache.name_for(f"{_generator_digest()}\n{target}\n{function.description}")
