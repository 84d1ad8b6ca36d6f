"""How large a file's layers may be. One wrong number must not ask for gigabytes."""

from collections.abc import Iterable

from tatamu.errors import ShapeError
from tatamu.graph import Node, Shape, show, size_of

ROOM_FOR_ANY, ROOM_PER_VALUE = 2**24, 2048


def room_for(inputs: Iterable[Shape]) -> int:
    """The most values that a layer may make in a network with these inputs."""
    return max(ROOM_FOR_ANY, ROOM_PER_VALUE * sum(map(size_of, inputs)))


def check_room(result: Shape, sources: Iterable[Shape], room: int) -> None:
    if size_of(result) > max([room, *map(size_of, sources)]):
        raise ShapeError(
            f"A layer makes {show(result)}, and a network in a file may make {room:,} values from"
            " an input of this size."
        )


def check_node(node: Node, images: Iterable[Shape]) -> None:
    if node.inputs:
        check_room(node.shape, (source.shape for source in node.inputs), room_for(images))
