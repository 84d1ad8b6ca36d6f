"""All that the kernels know about a CPU."""

import functools
from dataclasses import dataclass

from llvmlite import binding

from tatamu.errors import SettingError


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    architecture: str
    lanes: int  # float32 values in a vector register
    registers: int
    cache: int  # floats in one core's second cache, as is usual for such CPUs
    features: tuple[str, ...]  # the only extensions that its code may use, by LLVM's names


# Best first. The last of each architecture runs on all of its CPUs.
TARGETS = (
    Target(
        "avx512", "x86_64", 16, 32, 2**18, ("avx512f", "avx512vl", "avx512dq", "avx512bw", "fma")
    ),
    Target("avx2", "x86_64", 8, 16, 2**17, ("avx2", "fma")),
    Target("sse2", "x86_64", 4, 16, 2**16, ()),
    Target("neon", "aarch64", 4, 32, 2**17, ()),
)


@functools.cache
def usable_targets() -> tuple[Target, ...]:
    """Those whose features this CPU has and this operating system has switched on."""
    architecture = binding.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    return tuple(
        target
        for target in TARGETS
        if target.architecture == architecture
        and all(binding.get_host_cpu_features().get(feature) for feature in target.features)
    )


def find_target(name: str = "") -> Target:
    """The target with this name, or the best one."""
    for target in usable_targets():
        if name in ("", target.name):
            return target
    choices = ", ".join(f'"cpu:{target.name}"' for target in usable_targets())
    raise SettingError(
        f'This CPU cannot run the device "cpu:{name}". Choose from: {choices or "reference"}.'
    )
