"""The thin layer over llvmlite that the language's values share."""

from typing import Any, TypeAlias

from llvmlite import ir

from tatamu.backends.cpu.targets import Target

IR: TypeAlias = Any  # llvmlite's values and types, which have no annotations

BIT, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
F32, POINTER, VOID = ir.FloatType(), ir.PointerType(), ir.VoidType()


class Emitter:
    """Appends instructions to one function."""

    def __init__(self, target: Target, function: IR) -> None:
        self.target, self.lanes = target, target.lanes
        self.function = function
        self.prologue = ir.IRBuilder(function.append_basic_block())  # holds the stack slots
        self.emit = ir.IRBuilder(function.append_basic_block())
        self.prologue.position_before(self.prologue.branch(self.emit.block))

    def vector(self, element: IR) -> IR:
        return ir.VectorType(element, self.lanes)

    def splat(self, scalar: IR) -> IR:
        """`scalar` in every lane."""
        if is_vector(scalar):
            return scalar
        vector = self.vector(scalar.type)
        if isinstance(scalar, ir.Constant):
            return vector([scalar] * self.lanes)
        first = self.emit.insert_element(vector(None), scalar, I32(0))
        return self.emit.shuffle_vector(first, first, self.vector(I32)(None))

    def intrinsic(self, name: str, result: IR, *arguments: IR) -> IR:
        module, name = self.function.module, f"llvm.{name}"
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        declared = module.globals.get(name) or ir.Function(module, signature, name)
        return self.emit.call(declared, arguments)


def is_vector(value: IR) -> bool:
    return isinstance(value.type, ir.VectorType)
