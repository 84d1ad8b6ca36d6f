"""Numbers of 16 and 8 bits: converting them, and multiplying several in each 32-bit lane.

A lane full of them is a word. Words travel as `Float`, whose bits are only ever moved.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from tatamu.backends.cpu.dsl.emitter import F32, I32, IR, Emitter
from tatamu.backends.cpu.dsl.values import Float
from tatamu.backends.cpu.targets import Element
from tatamu.backends.rules.functions import ROUNDER

I16 = ir.IntType(16)


class _Bfloat(ir.Type):  # type: ignore[misc]
    """llvmlite has no name for it."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat)

    def __hash__(self) -> int:
        return hash(_Bfloat)


def stored_type(element: Element) -> IR:
    return F32 if element is Element.FLOAT32 else ir.IntType(element.bits)


def widened(k: Emitter, stored: IR, element: Element) -> Float:
    if element is Element.FLOAT32:
        return Float(k, stored)
    extend = k.emit.sext if element in (Element.INT8, Element.INT16) else k.emit.zext
    bits = extend(stored, k.vector(I32))
    if element is Element.BFLOAT16:  # the upper half of a float32
        return Float(k, k.emit.bitcast(k.emit.shl(bits, k.splat(I32(16))), k.vector(F32)))
    return Float(k, k.emit.sitofp(bits, k.vector(F32)))


def narrowed(value: Float, element: Element) -> IR:
    """To the nearest, with ties to even. For an integer type, it must be in range."""
    k = value.k
    if element is Element.FLOAT32:
        return value.ir
    if element is Element.BFLOAT16:
        halves = k.intrinsic("x86.avx512bf16.cvtneps2bf16.512", k.vector(_Bfloat()), value.ir)
        return k.emit.bitcast(halves, k.vector(I16))
    return k.emit.trunc((value + ROUNDER).reinterpret().ir, k.vector(stored_type(element)))


def word_of(parts: Sequence[Float], element: Element) -> Float:
    """The first part goes in each lane's lowest bits."""
    k = parts[0].k
    word = k.vector(I32)(None)
    for place, part in enumerate(parts):
        bits = k.emit.zext(narrowed(part, element), k.vector(I32))
        word = k.emit.or_(word, k.emit.shl(bits, k.splat(I32(place * element.bits))))
    return Float(k, k.emit.bitcast(word, k.vector(F32)))


def add_dot(total: Float, a: Float, b: Float, element: Element) -> Float:
    """In each lane, adds the products of a's and b's parts. Integers are summed as 32-bit integers.

    Of 8-bit words, `a` is the unsigned one.
    """
    k = total.k
    if element is Element.FLOAT32:
        return a.multiply_add(b, total)
    if element is Element.BFLOAT16:
        pairs = (_cast(k, x.ir, _Bfloat(), 2) for x in (a, b))
        return Float(k, k.intrinsic("x86.avx512bf16.dpbf16ps.512", total.ir.type, total.ir, *pairs))

    sums, left, right = (x.reinterpret().ir for x in (total, a, b))
    if k.target.has_integer_dots:
        name = f"x86.avx512.vpdp{'wssd' if element is Element.INT16 else 'busd'}.{32 * k.lanes}"
        sums = k.intrinsic(name, sums.type, sums, left, right)
    else:
        for halves in _as_int16(k, _cast(k, left, I16, 2), _cast(k, right, I16, 2), element):
            name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[k.lanes]
            sums = k.emit.add(sums, k.intrinsic(f"x86.{name}", sums.type, *halves))
    return Float(k, k.emit.bitcast(sums, total.ir.type))


def _as_int16(k: Emitter, a: IR, b: IR, element: Element) -> list[tuple[IR, IR]]:
    """The older instruction for bytes saturates its sums, so bytes are widened: even, then odd."""
    if element is Element.INT16:
        return [(a, b)]
    eight, emit = a.type([I16(8)] * a.type.count), k.emit
    moved = [(emit.shl(a, eight), emit.shl(b, eight)), (a, b)]
    return [(emit.lshr(left, eight), emit.ashr(right, eight)) for left, right in moved]


def _cast(k: Emitter, vector: IR, part: IR, parts: int) -> IR:
    return k.emit.bitcast(vector, ir.VectorType(part, parts * k.lanes))
