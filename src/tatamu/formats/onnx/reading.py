"""An ONNX graph as a module."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from tatamu.errors import ModelFileError, ShapeError
from tatamu.formats.checks import blaming, cause_of
from tatamu.formats.limits import check_room, room_for
from tatamu.formats.named_parts import NamedParts
from tatamu.formats.onnx.folding import NEVER_FOLDED, evaluate
from tatamu.formats.onnx.operators import OPERATORS
from tatamu.formats.onnx.operators.table import parameters_of
from tatamu.formats.onnx.shapes import Batch, shape_array, sides_of, unmarked
from tatamu.formats.onnx.support import all_nodes, attributes, is_weight, lacks
from tatamu.graph import Shape
from tatamu.nn import Buffer, Parameter, Tensor
from tatamu.nn.tensor import Operand, Result, node_of
from tatamu.nn.tracing import Trace, current_trace

Context: TypeAlias = dict[str, Any]  # by the names in `support.CONTEXT`

# The inputs of each operator that training may change.
LEARNT = {
    **dict.fromkeys(["Conv", "Gemm"], (1, 2)),
    **dict.fromkeys(["BatchNormalization", "InstanceNormalization", "LayerNormalization"], (1, 2)),
    **dict.fromkeys(["MatMul", "PRelu"], (1,)),
}


def read(path: Path) -> "OnnxModule":
    if not path.is_file():
        raise ModelFileError(f"There is no ONNX file {path}.")
    fix = "Copy or export it again, along with its .data file if it has one."
    with blaming(f"{path} is damaged, or is not an ONNX file", fix):
        if path.stat().st_size >= 2**31:
            raise ValueError("it is past ONNX's limit of 2 GiB")
        # onnx itself refuses external data that lies outside the file's folder.
        model = onnx.load(path, format="protobuf")
        if not model.graph.output:
            raise ValueError("it holds no graph")
        return OnnxModule(model, str(path))


class OnnxModule(NamedParts):
    """`forward` walks the file's nodes. Weights keep their names wherever Python allows."""

    def __init__(self, model: onnx.ModelProto, source: str = "This ONNX graph") -> None:
        graph, self._source = model.graph, source
        self._opset = next(
            (x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), 0
        )
        if missing := lacks(graph, self._opset):
            raise ModelFileError(
                f"{source} needs what tatamu lacks: {cause_of('; '.join(missing))}."
            )
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        stored = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [end for end in graph.input if end.name not in stored]
        # As the file declares them, with None for an open side.
        self.input_shapes = tuple(
            tuple(side.dim_value or None for side in end.type.tensor_type.shape.dim)
            for end in inputs
        )
        self._graph = onnx.GraphProto(node=graph.node, input=inputs, output=graph.output)
        self._graph.initializer.extend(x for x in stored.values() if not is_weight(x))
        self._weight_names = self._adopt({n: x for n, x in stored.items() if is_weight(x)})

    def _adopt(self, stored: dict[str, onnx.TensorProto]) -> dict[str, str]:
        """Makes weights of the tensors, and gives their names here by their names in the graph.

        Exporters store equal vectors once, such as zero biases. Each use gets its own.
        """
        nodes, names = list(all_nodes(self._graph)), {}
        for node in nodes:
            if node.op_type == "Identity" and node.input[0] in stored:
                stored[node.output[0]] = stored[node.input[0]]
                node.input[0], node.output[0] = node.output[0], ""
        makers = {name: node.op_type for node in nodes for name in node.output}

        def adopt(name: str, tensor: onnx.TensorProto, is_learnt: bool) -> None:
            weight = (Parameter if is_learnt else Buffer).owning(onnx.numpy_helper.to_array(tensor))
            names[name] = self.attach_near(name, weight)

        for node in nodes:
            is_bias = node.op_type == "Add" and "MatMul" in map(makers.get, node.input)
            for position, name in enumerate(node.input if any(node.output) else ()):
                if name in stored and (name not in names or len(stored[name].dims) == 1):
                    own = node.input[position] = f"{name}_{len(names)}" if name in names else name
                    adopt(own, stored[name], is_bias or position in LEARNT.get(node.op_type, ()))
        for end in self._graph.output:
            if end.name in stored and end.name not in names:
                adopt(end.name, stored[end.name], is_learnt=False)
        return names

    def forward(self, *inputs: Operand) -> Result:
        if (trace := current_trace()) is None:
            return self(*inputs)
        with _naming(self._source):
            outputs = self._traced(inputs, trace)
        return outputs if len(outputs) > 1 else outputs[0]

    def _traced(self, inputs: Sequence[Operand], trace: Trace) -> tuple[Tensor, ...]:
        names = [end.name for end in self._graph.input]
        if len(inputs) != len(names):
            raise ShapeError(f"the network takes {len(names)} inputs, {names}, not {len(inputs)}.")
        values: dict[str, Any] = {
            name: self.weight_at(own) for name, own in self._weight_names.items()
        }
        for name, operand in zip(names, inputs, strict=True):
            node = node_of(operand, trace)
            values[name] = np.zeros(node.shape, np.float32) if 0 in node.shape else Tensor(node)
        given = [values[name] for name in names]
        batch = Batch(_first_side(map(sides_of, given)), _first_side(self.input_shapes))
        context = {"opset": self._opset, "batch": batch, "room": room_for(map(_shape, given))}
        results = self._run(self._graph, values, trace, context)
        return tuple(Tensor(node_of(_plain(result), trace)) for result in results)

    def _run(
        self,
        graph: onnx.GraphProto,
        values: MutableMapping[str, Any],
        trace: Trace,
        context: Context,
    ) -> list[Any]:
        values.update(
            {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        )
        for node in filter(lambda node: any(node.output), graph.node):
            owners = (self._weight_names.get(name, "").rpartition(".")[0] for name in node.input)
            with (
                _naming(f"ONNX node {node.name or node.output[0]!r}, {node.op_type}"),
                trace.inside(self.part_at(next(filter(None, owners), ""))),
            ):
                results = self._node(node, values, trace, context)
            values.update(zip(node.output, results, strict=False))
        if missing := [end.name for end in graph.output if end.name not in values]:
            raise ShapeError(f"no node makes the output {missing[0]!r}.")
        return [values[end.name] for end in graph.output]

    def _node(
        self, node: onnx.NodeProto, values: MutableMapping[str, Any], trace: Trace, context: Context
    ) -> Sequence[Any]:
        inputs, given = {name: values[name] for name in node.input if name}, attributes(node)
        if node.op_type == "Shape":
            return [shape_array(*inputs.values(), **given)]
        if node.op_type == "Constant" and "value" in given:
            return [onnx.numpy_helper.to_array(given["value"])]
        if node.op_type == "If":
            branch = given["then_branch" if values[node.input[0]].item() else "else_branch"]
            return self._run(branch, ChainMap({}, values), trace, context)
        is_known = all(isinstance(value, np.ndarray) for value in inputs.values())
        if is_known and node.op_type not in NEVER_FOLDED:
            return evaluate(node, inputs, self._opset, context["room"])

        return _translated(node, inputs, given, context | {"outputs": len(node.output)})


def _translated(
    node: onnx.NodeProto, inputs: dict[str, Any], given: dict[str, Any], context: Context
) -> Sequence[Any]:
    """The node's results, from the function that stands for its operator."""
    parameters = parameters_of(node.op_type)
    defaults = [parameter.default for parameter in parameters.values()]
    arguments = [inputs[name] if name else defaults[i] for i, name in enumerate(node.input)]
    asked_for = {name: value for name, value in context.items() if name in parameters}
    result = OPERATORS[node.op_type](*arguments, **given, **asked_for)
    results = result if isinstance(result, tuple) else [result]
    for each in results:
        check_room(_shape(each), map(_shape, inputs.values()), context["room"])
    return results


def _first_side(shapes: Iterable[Sequence[int | None]]) -> int | None:
    return next((shape[0] for shape in shapes if shape), None)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """The file or the caller's input may be at fault, and either can make a node raise anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ShapeError(f"{place}: {cause_of(error)}.") from None


def _shape(value: Any) -> Shape:
    return value.node.shape if isinstance(value, Tensor) else value.shape


def _plain(result: Any) -> Any:
    return unmarked(result) if isinstance(result, np.ndarray) else result
