"""The language's loads and stores."""

from __future__ import annotations

from llvmlite import ir

from tatamu.backends.cpu.dsl.emitter import F32, I32, I64, IR, POINTER, VOID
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

ALIGNMENT = 4  # users' arrays promise no more, and a CPU does not need the promise to be fast


class Pointer(Value):
    """The address of a float. A lane whose `mask` is false does not touch its own address."""

    def __add__(self, offset: Index) -> Pointer:
        return Pointer(self.k, self.k.emit.gep(self.ir, [_raw(offset)], source_etype=F32))

    def only_if(self, condition: Condition, otherwise: Pointer) -> Pointer:
        if not isinstance(condition, Bool):
            return self if condition else otherwise
        return Pointer(self.k, self.k.emit.select(condition.ir, self.ir, otherwise.ir))

    def load(self, mask: Condition = True) -> Float:
        if mask is True:
            return Float(self.k, self.k.emit.load(self.ir, typ=self.k.vector(F32), align=ALIGNMENT))
        k, vector = self.k, self.k.vector(F32)
        name = f"masked.load.v{k.lanes}f32.p0"
        return Float(k, k.intrinsic(name, vector, self.ir, lane_mask(k, mask), vector(None)))

    def broadcast(self) -> Float:
        """One float, in every lane."""
        return Float(self.k, self.k.splat(self.k.emit.load(self.ir, typ=F32, align=ALIGNMENT)))

    def gather(self, offsets: Int, mask: Condition) -> Float:
        """A float from its own offset for each lane: always possible, and the slowest way.

        Masked lanes read offset 0. These are plain loads: on memory that is not in the cache,
        the gather instruction was four times slower.
        """
        emit, safe, result = self.k.emit, choose(mask, offsets, 0).ir, self.k.vector(F32)(None)
        for lane in map(I32, range(self.k.lanes)):
            offset = Int(self.k, emit.zext(emit.extract_element(safe, lane), I64))
            result = emit.insert_element(result, emit.load((self + offset).ir, typ=F32), lane)
        return Float(self.k, result)

    def prefetch(self) -> None:
        """Asks for this line to be brought to the second cache. Any address is harmless."""
        self.k.intrinsic("prefetch.p0", VOID, self.ir, I32(0), I32(2), I32(1))

    def store(self, value: Float, mask: Condition = True) -> None:
        k = self.k
        if mask is True:
            k.emit.store(value.ir, self.ir, align=ALIGNMENT)
        else:
            name = f"masked.store.v{k.lanes}f32.p0"
            k.intrinsic(name, VOID, value.ir, self.ir, lane_mask(k, mask))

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


def _raw(index: Index) -> IR:
    return index.ir if isinstance(index, Int) else I64(int(index))
