"""ONNX's own node tests, for the operators that tatamu reads. Run this file to print the tally."""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import tatamu
from tatamu.formats.onnx.operators import OPERATORS
from tatamu.formats.onnx.reading import OnnxModule

SUPPORTED = {*OPERATORS, "Constant", "ConstantOfShape", "If", "Shape"}
GIVES_NO_FLOATS = {"Equal", "Greater", "Less", "Shape"}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def is_two_dimensional_float32(case):
    """Integer and bool inputs are settings, such as a shape. Windows must have two axes."""
    graph = case.model.graph
    if len(graph.node) != 1 or graph.node[0].op_type not in SUPPORTED or graph.node[0].domain:
        return False
    node, (inputs, outputs) = graph.node[0], map(arrays, case.data_sets[0])
    if not all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs)):
        return False
    floats = [x for x in inputs if x.dtype.kind not in "biu"]
    data = inputs[:1] if node.op_type in GIVES_NO_FLOATS else outputs
    has_window = "Pool" in node.op_type or node.op_type == "Conv"
    is_random = node.op_type == "Dropout" and len(inputs) == 3 and inputs[1] > 0
    return (
        all(x.dtype == np.float32 for x in (*floats, *data))
        and (not has_window or inputs[0].ndim == 4)
        and all(attribute.name != "block_size" for attribute in node.attribute)
        and not is_random  # its expected output is one draw of NumPy's own generator
    )


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if is_two_dimensional_float32(case)]


def check(case, device="cpu"):
    """Settings become initializers, as in a real file, since tatamu needs them to compile."""
    for inputs, outputs in case.data_sets:
        model, passed = onnx.ModelProto(), []
        model.CopyFrom(case.model)
        op_type = model.graph.node[0].op_type
        for i, (end, x) in enumerate(zip(case.model.graph.input, arrays(inputs), strict=True)):
            if x.dtype == np.float32 and not (i and op_type in ("Pad", "Dropout")):
                passed.append(x)
            else:
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(np.asarray(x), end.name)
                )
        results = tatamu.compile(OnnxModule(model), device=device)(*passed)
        results = results if isinstance(results, tuple) else [results]
        for got, want in zip(results, arrays(outputs), strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)


def tally():
    return Counter(case.model.graph.node[0].op_type for case in cases())


if __name__ == "__main__":
    passed = Counter()
    for case in cases():
        try:
            check(case)
            passed[case.model.graph.node[0].op_type] += 1
        except Exception as error:
            print(case.name, "fails:", " ".join(str(error).split())[:300])
    print(", ".join(f"{name} {passed[name]}/{total}" for name, total in sorted(tally().items())))
