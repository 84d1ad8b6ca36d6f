"""Whether a batch may be cut into pieces."""

from tatamu.graph import BATCH, Graph, Node


def images_are_independent(graph: Graph) -> bool:
    """Whether each row of every result depends on the same row of the inputs alone."""
    return (
        not graph.updates
        and all(BATCH in node.shape for node in graph.outputs)
        and not any(map(_mixes_images, graph.nodes))
    )


def _mixes_images(node: Node) -> bool:
    if node.op == "length":
        return BATCH in node.attrs["shape"]
    if BATCH in node.shape:
        return BATCH in node.shape[1:]
    return any(BATCH in source.shape for source in node.inputs)
