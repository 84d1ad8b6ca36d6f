"""Where the rows, columns and depth of each product lie. Dense layers are convolutions too."""

from collections.abc import Sequence
from typing import TypeAlias

from tatamu.graph import Node, Shape, Sliding
from tatamu.graph.places import Place, Truth, all_of, ceil_div
from tatamu.graph.windows import ONE_PIXEL

Places: TypeAlias = Sequence[Place]
Where: TypeAlias = tuple[Places, Truth]  # in an operand, and whether it takes part


class Form:
    """result[rows, columns] = the sum over the depth of left[rows, depth] * right[depth, columns].

    There is such a product for each place in `outer`, whose first side is the groups.
    """

    outer: Shape
    rows: Shape
    columns: Shape
    depth: Shape

    def __init__(self, node: Node) -> None:
        self.windows: Sequence[Sliding] = node.attrs.get("windows", ONE_PIXEL)
        self.groups: int = node.attrs.get("groups", 1)
        self.operands = node.inputs
        first, second = (x.shape for x in node.inputs)
        is_weight_grad = node.op.endswith("weight_grad")
        self.channels = first[1] // self.groups if is_weight_grad else second[1]  # in a group
        self.filters = (second[1] if is_weight_grad else second[0]) // self.groups
        self.pixels = (first[0], *(window.count for window in self.windows))
        self.patch = (*(window.taps for window in self.windows), self.channels)
        self.lay_out()

    def lay_out(self) -> None:
        raise NotImplementedError

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        raise NotImplementedError

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        raise NotImplementedError

    def result(self, outer: Places, rows: Places, columns: Places) -> Places:
        raise NotImplementedError

    def in_input(self, outer: Places, pixel: Places, patch: Places) -> Where:
        cell = map(Sliding.position, self.windows, pixel[1:], patch)
        return (pixel[0], outer[0] * self.channels + patch[2], *cell), True

    def in_output(self, outer: Places, pixel: Places, filter_: Places) -> Places:
        return pixel[0], outer[0] * self.filters + filter_[0], *pixel[1:]

    def in_filters(self, outer: Places, filter_: Places, patch: Places) -> Places:
        return outer[0] * self.filters + filter_[0], patch[2], *patch[:2]


class Forward(Form):
    def lay_out(self) -> None:
        self.outer, self.rows = (self.groups,), self.pixels
        self.columns, self.depth = (self.filters,), self.patch

    left, result = Form.in_input, Form.in_output  # type: ignore[assignment]

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        return self.in_filters(outer, columns, depth), True


class WeightGradient(Form):
    def lay_out(self) -> None:
        self.outer, self.rows = (self.groups,), (self.filters,)
        self.columns, self.depth, self.operands = self.patch, self.pixels, self.operands[::-1]

    right, result = Form.in_input, Form.in_filters  # type: ignore[assignment]

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        return self.in_output(outer, depth, rows), True


class InputGradient(Form):
    """Pixels a stride apart meet the same taps, so each such phase is a product of its own."""

    def lay_out(self) -> None:
        windows = self.windows
        self.outer = (self.groups, *(w.stride for w in windows))
        self.rows = (self.pixels[0], *(ceil_div(w.size, w.stride) for w in windows))
        self.columns = (self.channels,)
        self.depth = (*(w.taps if w.stride == 1 else w.overlap for w in windows), self.filters)

    def _covering(self, outer: Places, depth: Places) -> tuple[Places, Places, Truth]:
        """For the phase's first pixel: the window, its tap there, and whether it has one."""
        places, taps, has_tap = [], [], []
        for window, phase, index in zip(self.windows, outer[1:], depth, strict=False):
            nth = index * window.dilation if window.stride == 1 else index  # skips the gaps
            place, tap, _ = window.covering(phase, nth)
            places.append(place)
            taps.append(tap)
            has_tap.append((tap < window.taps) & (window.position(place, tap) == phase))
        return places, taps, all_of(has_tap)

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        places, _, has_tap = self._covering(outer, depth)
        pixel = rows[0], rows[1] + places[0], rows[2] + places[1]
        return self.in_output(outer, pixel, depth[2:]), has_tap

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        _, taps, has_tap = self._covering(outer, depth)
        return self.in_filters(outer, depth[2:], (*taps, *columns)), has_tap

    def result(self, outer: Places, rows: Places, columns: Places) -> Places:
        cell = (i * w.stride + p for i, w, p in zip(rows[1:], self.windows, outer[1:], strict=True))
        return rows[0], outer[0] * self.channels + columns[0], *cell


FORMS = {"": Forward, "input_grad": InputGradient, "weight_grad": WeightGradient}
