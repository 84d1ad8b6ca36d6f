"""The language's loads and stores."""

from __future__ import annotations

import functools

from llvmlite import ir

from tatamu.backends.cpu.dsl.emitter import BIT, I32, I64, IR, POINTER, VOID, Emitter
from tatamu.backends.cpu.dsl.narrow import narrowed, stored_type, widened
from tatamu.backends.cpu.dsl.values import (
    Bool,
    Condition,
    Float,
    Index,
    Int,
    Value,
    choose,
    lane_mask,
)
from tatamu.backends.cpu.targets import Element

ALIGNMENT = 1  # a CPU needs no promise of more to be fast


class Pointer(Value):
    """The address of a number, which is read and written as a float whatever its `element`.

    A lane whose `mask` is false does not touch its own address.
    """

    def __init__(self, k: Emitter, ir: IR, element: Element = Element.FLOAT32) -> None:
        super().__init__(k, ir)
        self.element, self._type = element, stored_type(element)

    def to(self, element: Element) -> Pointer:
        return Pointer(self.k, self.ir, element)

    def __add__(self, offset: Index) -> Pointer:
        address = self.k.emit.gep(self.ir, [_raw(offset)], source_etype=self._type)
        return Pointer(self.k, address, self.element)

    def only_if(self, condition: Condition, otherwise: Pointer) -> Pointer:
        if not isinstance(condition, Bool):
            return self if condition else otherwise
        address = self.k.emit.select(condition.ir, self.ir, otherwise.ir)
        return Pointer(self.k, address, self.element)

    def load(self, mask: Condition = True) -> Float:
        k, vector = self.k, self.k.vector(self._type)
        if mask is True:
            return widened(k, k.emit.load(self.ir, typ=vector, align=ALIGNMENT), self.element)
        name, lanes = f"masked.load.v{k.lanes}{self._type.intrinsic_name}.p0", lane_mask(k, mask)
        masked = functools.partial(k.intrinsic, name, vector, self.ir, lanes, vector(None))
        if k.target.has_masked_loads:
            return widened(k, masked(), self.element)
        slot = k.prologue.alloca(vector)
        with _if_all(k, lanes) as (whole, partial):
            with whole:
                k.emit.store(k.emit.load(self.ir, typ=vector, align=ALIGNMENT), slot)
            with partial:
                k.emit.store(masked(), slot)
        return widened(k, k.emit.load(slot), self.element)

    def broadcast(self) -> Float:
        """One number, in every lane."""
        stored = self.k.emit.load(self.ir, typ=self._type, align=ALIGNMENT)
        return widened(self.k, self.k.splat(stored), self.element)

    def gather(self, offsets: Int, mask: Condition) -> Float:
        """A number from its own offset for each lane: always possible, and the slowest way.

        Masked lanes read offset 0. These are plain loads: on memory that is not in the cache,
        the gather instruction was four times slower.
        """
        emit, safe = self.k.emit, choose(mask, offsets, 0).ir
        result = self.k.vector(self._type)(None)
        for lane in map(I32, range(self.k.lanes)):
            address = self + Int(self.k, emit.zext(emit.extract_element(safe, lane), I64))
            result = emit.insert_element(result, emit.load(address.ir, typ=self._type), lane)
        return widened(self.k, result, self.element)

    def prefetch(self) -> None:
        """Asks for this line to be brought to the second cache. Any address is harmless."""
        self.k.intrinsic("prefetch.p0", VOID, self.ir, I32(0), I32(2), I32(1))

    def store(self, value: Float, mask: Condition = True) -> None:
        k = self.k
        if mask is True:
            k.emit.store(narrowed(value, self.element), self.ir, align=ALIGNMENT)
            return
        assert self.element is Element.FLOAT32  # narrow arrays come in whole vectors
        with _if_all(k, lanes := lane_mask(k, mask)) as (whole, partial):
            with whole:
                self.store(value)
            with partial:
                k.intrinsic(f"masked.store.v{k.lanes}f32.p0", VOID, value.ir, self.ir, lanes)

    def stream(self, value: Float) -> None:
        """Past the caches, which saves fetching the line first. It must be aligned as a vector.

        Other threads see it after this one's next atomic operation, as when it reports a part done.
        """
        store = self.k.emit.store(value.ir, self.ir, align=4 * self.k.lanes)
        store.set_metadata("nontemporal", self.k.emit.module.add_metadata([I32(1)]))

    def store_first_lane(self, value: Float) -> None:
        self.k.emit.store(self.k.emit.extract_element(value.ir, I32(0)), self.ir, align=ALIGNMENT)


class Word(Value):
    """The address of a 64-bit integer that threads may share.

    A thread that reads a value also sees all that its writer had done before writing it.
    """

    @classmethod
    def at(cls, address: Int) -> Word:
        return cls(address.k, address.k.emit.inttoptr(address.ir, POINTER))

    def __add__(self, offset: Index) -> Word:
        return Word(self.k, self.k.emit.gep(self.ir, [_raw(offset)], source_etype=I64))

    def read(self) -> Int:
        return Int(self.k, self.k.emit.load_atomic(self.ir, "acquire", 8, typ=I64))

    def write(self, value: Index) -> None:
        self.k.emit._insert(
            ir.instructions.StoreAtomicInstr(self.k.emit.block, _raw(value), self.ir, "release", 8)
        )

    def add(self, amount: Index) -> Int:
        """Adds as one indivisible step, and gives the value before it."""
        return Int(self.k, self.k.emit.atomic_rmw("add", self.ir, _raw(amount), "acq_rel"))

    def replace(self, expected: Index, value: Index) -> Bool:
        """Writes `value` if the word still holds `expected`, and says whether it did."""
        outcome = self.k.emit.cmpxchg(self.ir, _raw(expected), _raw(value), "acq_rel", "acquire")
        return Bool(self.k, self.k.emit.extract_value(outcome, 1))

    def follow(self) -> Word:
        """The address that this word holds."""
        return Word(self.k, self.k.emit.load_atomic(self.ir, "acquire", 8, typ=POINTER))

    def call(self, *arguments: Value) -> None:
        """Calls the function at the address that this word holds."""
        signature = ir.FunctionType(VOID, [argument.ir.type for argument in arguments])
        function = self.k.emit.load(self.ir, typ=signature.as_pointer())
        self.k.emit.call(function, [argument.ir for argument in arguments])


def _if_all(k: Emitter, lanes: IR) -> IR:
    """Most masks let every lane through, and plain accesses stream up to three times as fast."""
    return k.emit.if_else(k.intrinsic(f"vector.reduce.and.v{k.lanes}i1", BIT, lanes))


def _raw(index: Index) -> IR:
    return index.ir if isinstance(index, Int) else I64(int(index))
