"""im2col and col2im as operators, for learners: convolution is im2col and one matrix product."""

from typing import Any

from tatamu.errors import ShapeError, whole_number
from tatamu.graph import BATCH, Node, Shape, Windows, show
from tatamu.ops.movement import permute, view
from tatamu.ops.patches import (
    CHANNELS_FIRST,
    ROWS_FIRST,
    Padding,
    Pair,
    add_patches,
    cut_patches,
    slide,
)
from tatamu.ops.record import Kind, Primitive, Sample, composite

unfold: Primitive = Primitive(
    "unfold",
    Kind.VIEW,
    shape=lambda x, *, windows: (*x[:2], *(w.count for w in windows), *(w.taps for w in windows)),
    reference=cut_patches,
    gradient=lambda dy, y, x, *, windows: [fold(dy, windows=windows)],
)
fold: Primitive = Primitive(
    "fold",
    Kind.WINDOW,
    shape=lambda patches, *, windows: (*patches[:2], *(w.size for w in windows)),
    reference=add_patches,
    gradient=lambda dy, y, patches, *, windows: [unfold(dy, windows=windows)],
)

WINDOW: dict[str, Any] = {"kernel_size": (2, 3), "stride": (2, 1), "padding": ((1, 1), (0, 0))}


def _matrix_shape(images: Shape, windows: Windows) -> Shape:
    if images[0] == BATCH:
        raise ShapeError("needs to know the batch size.")
    rows, columns = windows
    return images[0] * rows.count * columns.count, images[1] * rows.taps * columns.taps


@composite(Sample((2, 3, 5, 6), **WINDOW))
def im2col(x: Node, *, kernel_size: Pair, stride: Pair, padding: Padding) -> Node:
    windows = slide(x.shape, kernel_size, stride, padding)
    patches = permute(unfold(x, windows=windows), dims=ROWS_FIRST)
    return view(patches, shape=_matrix_shape(x.shape, windows))


@composite(Sample((24, 18), image_shape=(2, 3, 5, 6), **WINDOW))
def col2im(
    matrix: Node, *, image_shape: Shape, kernel_size: Pair, stride: Pair, padding: Padding
) -> Node:
    images = tuple(whole_number("a side", side) for side in image_shape)
    windows = slide(images, kernel_size, stride, padding)
    if matrix.shape != (wanted := _matrix_shape(images, windows)):
        raise ShapeError(
            f"expects {show(wanted)} for images {show(images)} but got {show(matrix.shape)}."
        )
    sides = (images[0], *(w.count for w in windows), images[1], *(w.taps for w in windows))
    return fold(permute(view(matrix, shape=sides), dims=CHANNELS_FIRST), windows=windows)
