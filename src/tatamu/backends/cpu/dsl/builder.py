"""The language's functions, loops, branches and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from llvmlite import ir

from tatamu.backends.cpu.dsl.emitter import F32, I32, I64, IR, POINTER, VOID, Emitter
from tatamu.backends.cpu.dsl.memory import Pointer
from tatamu.backends.cpu.dsl.values import Bool, Condition, Float, Index, Int, Ramp, Value
from tatamu.backends.cpu.targets import Target

Held = TypeVar("Held", Int, Float)


class Variable(Generic[Held]):
    """A value that loops and branches may change. It ends up in a register."""

    def __init__(self, first: Held) -> None:
        self._first: Held = first
        self._slot = first.k.prologue.alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Held:
        k = self._first.k
        return type(self._first)(k, k.emit.load(self._slot))

    @value.setter
    def value(self, value: Held) -> None:
        self._first.k.emit.store(value.ir, self._slot)


class Builder(Emitter):
    """The `k` of every kernel."""

    @classmethod
    def define(
        cls,
        target: Target,
        module: IR,
        name: str,
        parameters: Sequence[type[Value]],
        body: Callable[..., None],
    ) -> IR:
        """Adds the function `body(k, *parameters)` to `module`.

        What it writes through one `Pointer` parameter, it must not reach through another.
        """
        signature = ir.FunctionType(VOID, [I64 if kind is Int else POINTER for kind in parameters])
        k = cls(target, ir.Function(module, signature, name))
        k.function.attributes.add("nounwind")
        pairs = list(zip(parameters, k.function.args, strict=True))
        for kind, argument in pairs:
            if kind is Pointer:
                argument.add_attribute("noalias")
        body(k, *(kind(k, argument) for kind, argument in pairs))
        k.emit.ret_void()
        return k.function

    def inline(self, body: Callable[..., None], *arguments: Value) -> None:
        """Runs `body(k, *arguments)` as a function of its own, under `define`'s promise."""
        module = self.function.module
        parameters = [type(argument) for argument in arguments]
        function = self.define(
            self.target, module, module.get_unique_name("body"), parameters, body
        )
        function.linkage = "internal"
        self.emit.call(function, [argument.ir for argument in arguments])

    def integer(self, value: Index) -> Int:
        return value if isinstance(value, Int) else Int(self, I64(value))

    def constant(self, value: float) -> Float:
        return Float.of(self, value)

    def block(self, number: Index) -> Ramp:
        """The places of block `number`, where an axis is cut into vectors."""
        return Ramp(self, number * self.lanes, block=number)

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Index]:
        """A loop in the compiled code. Its Python body runs once."""
        start, stop = (0, start) if stop is None else (start, stop)
        if (
            not any(isinstance(n, Int) for n in (start, stop, step))
            and start < stop <= start + step
        ):
            yield start
            return
        counter = Variable(self.integer(start))
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def product(self, *counts: Index) -> Iterator[tuple[Index, ...]]:
        """Loops within loops, the last innermost."""
        if not counts:
            yield ()
            return
        for index in self.range(counts[0]):
            for rest in self.product(*counts[1:]):
                yield (index, *rest)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Condition]) -> Iterator[None]:
        test = self.function.append_basic_block()
        self.emit.branch(test)
        self.emit.position_at_end(test)
        with self.when(condition()):
            yield
            self.emit.branch(test)

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        """A branch in the compiled code, on a condition that all lanes share."""
        if condition is True:
            yield
            return
        with self.emit.if_then(condition.ir if isinstance(condition, Bool) else ir.IntType(1)(0)):
            yield

    def scratch(self, floats: int) -> Pointer:
        """Room on the stack."""
        slot = self.prologue.alloca(ir.ArrayType(F32, floats))
        slot.align, slot.type = 64, POINTER
        return Pointer(self, slot)

    def zeros(self, floats: int) -> Pointer:
        """That many zeros, to read from."""
        module, kind = self.function.module, ir.ArrayType(F32, floats)
        array = ir.GlobalVariable(module, kind, module.get_unique_name("zeros"))
        array.initializer, array.linkage, array.align = kind(None), "internal", 64
        array.type = POINTER
        return Pointer(self, array)

    def relax(self) -> None:
        """Tells the core that this thread is only waiting."""
        if self.target.architecture == "x86_64":
            self.intrinsic("x86.sse2.pause", VOID)
        else:
            self.intrinsic("aarch64.hint", VOID, I32(1))

    @contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """Takes floats below 1e-38 as 0, since many CPUs are a hundred times slower on them."""
        if self.target.architecture == "x86_64":
            slot = self.scratch(1).ir
            self.intrinsic("x86.sse.stmxcsr", VOID, slot)
            mode, flush_bits = self.emit.load(slot, typ=I32), I32(1 << 15 | 1 << 6)

            def set_mode(value: IR) -> None:
                self.emit.store(value, slot)
                self.intrinsic("x86.sse.ldmxcsr", VOID, slot)
        else:
            mode, flush_bits = self.intrinsic("aarch64.get.fpcr", I64), I64(1 << 24)

            def set_mode(value: IR) -> None:
                self.intrinsic("aarch64.set.fpcr", VOID, value)

        set_mode(self.emit.or_(mode, flush_bits))
        yield
        set_mode(mode)
