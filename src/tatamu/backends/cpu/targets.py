"""All that the kernels know about a CPU."""

import enum
import functools
from dataclasses import dataclass, replace

from llvmlite import binding

from tatamu.errors import SettingError


class Element(enum.Enum):
    """A type of number, in memory or in a dot product."""

    FLOAT32 = "float32", 32
    BFLOAT16 = "bfloat16", 16
    INT16 = "int16", 16
    UINT8 = "uint8", 8
    INT8 = "int8", 8

    def __init__(self, label: str, bits: int) -> None:
        self.label, self.bits = label, bits

    @property
    def per_word(self) -> int:
        return 32 // self.bits


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    architecture: str
    lanes: int  # float32 values in a vector register
    registers: int
    cache: int  # floats in one core's second cache, as is usual for such CPUs
    features: tuple[str, ...]  # the only extensions that its code may use, by LLVM's names

    @property
    def has_integer_dots(self) -> bool:
        return not {"avx512vnni", "avxvnni"}.isdisjoint(self.features)

    @property
    def has_masked_loads(self) -> bool:
        return not {"avx2", "avx512f"}.isdisjoint(self.features)

    @functools.cache  # noqa: B019 (targets last as long as the process)
    def for_dots_of(self, element: Element) -> "Target":
        """Where a dot product takes several instructions, those need registers of their own."""
        spare = {Element.INT16: 1, Element.INT8: 5}.get(element, 0) * (not self.has_integer_dots)
        return replace(self, registers=self.registers - spare) if spare else self

    def speed(self, element: Element) -> float:
        """Of its multiply-adds, as a multiple of float32's. 0 where it has no way to do them."""
        if element is Element.BFLOAT16:
            return 2 * ("avx512bf16" in self.features)
        if element is Element.FLOAT32 or self.architecture != "x86_64":
            return element is Element.FLOAT32
        return element.per_word if self.has_integer_dots else 1.5


# Best first. The last of each architecture runs on all of its CPUs.
TARGETS = (
    Target(
        "avx512", "x86_64", 16, 32, 2**18, ("avx512f", "avx512vl", "avx512dq", "avx512bw", "fma")
    ),
    Target("avx2", "x86_64", 8, 16, 2**17, ("avx2", "fma")),
    Target("sse2", "x86_64", 4, 16, 2**16, ()),
    Target("neon", "aarch64", 4, 32, 2**17, ()),
)
# What later CPUs of a kind add, for narrow numbers.
EXTRAS = {"avx512": ("avx512vnni", "avx512bf16"), "avx2": ("avxvnni",)}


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


@functools.cache
def find_target(name: str = "") -> Target:
    """The target with this name, or the best one. That gets the extras which this CPU has."""
    for target in usable_targets():
        if name in ("", target.name):
            extras = EXTRAS.get(target.name, ()) if target is usable_targets()[0] else ()
            present = (x for x in extras if binding.get_host_cpu_features().get(x))
            return replace(target, features=(*target.features, *present))
    choices = ", ".join(f'"cpu:{target.name}"' for target in usable_targets())
    raise SettingError(
        f'This CPU cannot run the device "cpu:{name}". Choose from: {choices or "reference"}.'
    )
