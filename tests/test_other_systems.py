"""Kernels for the systems that the tests do not run on. `tests/on_arm` runs them in an emulator."""

import struct
import sys

import numpy as np
import pytest
from helpers import python
from llvmlite import binding

import tatamu
from tatamu import nn, optim
from tatamu.backends.cpu.jit import compile_source, source_of
from tatamu.backends.cpu.program import CpuProgram
from tatamu.backends.cpu.scheduler import SERVE
from tatamu.backends.cpu.selection import function_of, select_kernels
from tatamu.backends.cpu.targets import TARGETS

# LLVM may call these of its own accord. Any other, such as a helper of compiler-rt, is not there.
IN_EVERY_SYSTEM = {"memset", "memcpy", "memmove", "bzero", "chkstk"}


def needed_symbols(code):
    """Those that an ELF or Mach-O object file uses and does not define."""
    if code.startswith(b"\x7fELF"):
        sections = {s.name(): s.data() for s in binding.ObjectFileRef.from_data(code).sections()}
        names, table, entry = sections[b".strtab"], sections[b".symtab"][24:], "<I2xH16x"
    else:
        place = 32
        while (command := struct.unpack_from("<6I", code, place))[0] != 2:  # the symbol table's
            place += command[1]
        _, _, start, count, names_start, _ = command
        names, table, entry = code[names_start:], code[start:][: 16 * count], "<IxB10x"
    return {
        names[name : names.index(0, name)].decode()
        for name, section in struct.iter_unpack(entry, table)
        if not section
    }


@pytest.fixture(scope="module")
def graphs():
    """Of a training step, and of inference on one image, each with its batch size."""
    net = nn.Sequential(
        *(nn.Conv2d(64, 64, 3, bias=False), nn.GELU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 8 * 8, 80, bias=False)),
    )
    found, x = [], np.zeros((16, 64, 18, 18))

    def note(self, graph, target, batch, *rest):
        found.append((graph, batch))
        raise InterruptedError  # before it compiles for this machine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuProgram, "__init__", note)
        with pytest.raises(InterruptedError):
            tatamu.compile_step(net, optim.AdamW())(x, np.zeros(16))
        with pytest.raises(InterruptedError):
            net(x[:1])
    return found


@pytest.mark.parametrize(
    ("name", "triple", "start"),
    [
        ("neon", "aarch64-unknown-linux-gnu", b"\x7fELF"),
        ("neon", "arm64-apple-darwin", b"\xcf\xfa\xed\xfe"),
        ("avx2", "x86_64-pc-windows-msvc-elf", b"\x7fELF"),  # as llvmlite has it on Windows
    ],
    ids=["Linux on ARM", "macOS", "Windows"],
)
def test_kernels_need_only_what_the_system_has(name, triple, start, graphs):
    if sys.platform == "win32" and "apple" in triple:
        pytest.skip("on Windows, llvmlite makes only ELF objects")
    target = next(target for target in TARGETS if target.name == name)
    kernels = [k for graph, batch in graphs for k in select_kernels(graph, target, batch)[1]]
    needed = set()
    for function in [SERVE, *map(function_of, kernels)]:
        code = compile_source(source_of(function, target, "kernel"), target, triple)
        assert code.startswith(start)
        needed |= {symbol.lstrip("_") for symbol in needed_symbols(code)}
    assert needed  # the sparse dense layer clears its sums with a call
    assert needed <= IN_EVERY_SYSTEM


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does it anyway, and Windows cannot")
def test_a_network_runs_from_the_object_files_of_macos():
    """The two systems pass a kernel's arguments alike, so Linux can link and call such code."""
    script = """if True:
        import ctypes, numpy as np, tatamu
        from llvmlite import binding
        from tatamu import nn
        triple = binding.get_process_triple().partition("-")[0].replace("aarch64", "arm64")
        binding.get_process_triple = lambda: triple + "-apple-darwin"
        for name in "_memset", "_memcpy", "_memmove", "_bzero", "___bzero":  # as macOS has them
            function = getattr(ctypes.CDLL(None), name.lstrip("_"))
            binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        net = nn.Sequential(
            nn.Conv2d(8, 32, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(32 * 16 * 16, 40)
        )
        x = np.random.default_rng(0).standard_normal((1, 8, 16, 16))
        want = tatamu.compile(net, device="reference")(x)
        np.testing.assert_allclose(tatamu.compile(net, threads=2)(x), want, atol=1e-4)
    """
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
