"""A fitted model as an ONNX graph."""

from typing import Any

import numpy as np

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError("to_onnx needs onnx: pip install onnx") from None

from forestrs import _native
from forestrs._input.scalars import Level
from forestrs._input.schema import Schema
from forestrs._io.model_file import SavedFit

_ML_DOMAIN = "ai.onnx.ml"
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid(_ML_DOMAIN, 5)]
_TENSOR_ATTRIBUTES = ("nodes_splits", "leaf_weights", "membership_values")


class _Graph:
    """An ONNX graph under construction. Values are referred to by their unique names."""

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.nodes: list[Any] = []
        self._names: set[str] = set()

    def _unique_name(self, wanted: str) -> str:
        while wanted in self._names or not wanted:
            wanted += "_"
        self._names.add(wanted)
        return wanted

    def input(self, name: str, element_type: int, width: int) -> str:
        self.inputs.append(
            helper.make_tensor_value_info(self._unique_name(name), element_type, ["rows", width])
        )
        return str(self.inputs[-1].name)

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return its result's name. An operand is a value's name or a constant."""
        names = [
            each
            if isinstance(each, str)
            else self.apply("Constant", value=numpy_helper.from_array(np.asarray(each)))
            for each in operands
        ]
        result = self._unique_name(f"{operator}{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        name = self._unique_name(name)
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *shape]))


def to_onnx(fitted: SavedFit) -> ModelProto:
    graph = _Graph()
    outputs = _outputs(graph, fitted, _features(graph, fitted.schema))
    if not fitted.labels and fitted.n_targets == 1:
        graph.output("prediction", graph.apply("Squeeze", outputs, [1]), np.float64, [])
    elif not fitted.labels:
        graph.output("prediction", outputs, np.float64, [fitted.n_targets])
    end = 0
    for target, labels in enumerate(fitted.labels):
        suffix = f"_{target}" if fitted.n_targets > 1 else ""
        start, end = end, end + len(labels)
        probabilities = graph.apply("Slice", outputs, [start], [end], [1])
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(label) for label in labels], object)
        likeliest = graph.apply("ArgMax", probabilities, axis=1, keepdims=0)
        graph.output(f"label{suffix}", graph.apply("Gather", labels, likeliest), labels.dtype, [])
        graph.output(f"probabilities{suffix}", probabilities, np.float64, [len(labels)])
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, fitted.estimator, graph.inputs, graph.outputs),
        opset_imports=_OPSETS,
        producer_name="forestrs",
        producer_version=_native.VERSION,
    )


def _features(graph: _Graph, schema: Schema) -> str:
    """Add the inputs, and return the name of the feature matrix. A numeric model takes one matrix.
    A model with categories takes an input for each column, and encodes the levels itself."""
    if all(field.levels is None for field in schema.fields):
        return graph.input("X", TensorProto.DOUBLE, len(schema.fields))
    element_types = [
        TensorProto.STRING if _is_text(field.levels or {}) else TensorProto.DOUBLE
        for field in schema.fields
    ]
    columns = [graph.input(*pair, 1) for pair in zip(schema.labels(), element_types, strict=True)]
    for index, field in enumerate(schema.fields):
        if levels := field.levels:
            keys = (
                np.array([*map(str, levels)], object)
                if _is_text(levels)
                else np.array([*levels], "f8")
            )
            columns[index] = graph.apply(
                "LabelEncoder",
                columns[index],
                domain=_ML_DOMAIN,
                keys_tensor=numpy_helper.from_array(keys),
                values_tensor=numpy_helper.from_array(np.arange(len(keys), dtype=np.float64)),
                default_tensor=numpy_helper.from_array(np.array([np.nan])),
            )
    return graph.apply("Concat", *columns, axis=1)


def _is_text(levels: dict[Level, int]) -> bool:
    """Whether a column is passed as strings: if it has text, or integers that a float would
    round."""
    return any(isinstance(level, str) or float(level) != level for level in levels)


def _outputs(graph: _Graph, fitted: SavedFit, features: str) -> str:
    """Add the trees, and return the name of the matrix of predicted numbers or probabilities."""
    trees, additive = fitted.model.onnx()
    trees["nodes_modes"] = numpy_helper.from_array(np.frombuffer(trees["nodes_modes"], np.uint8))
    for name in _TENSOR_ATTRIBUTES:
        if numbers := trees.pop(name):
            trees[name] = numpy_helper.from_array(np.array(numbers))
    sums = graph.apply("TreeEnsemble", features, domain=_ML_DOMAIN, **trees)
    has_two_classes = [len(labels) for labels in fitted.labels] == [2]
    if additive is None:
        means = graph.apply("Div", sums, [float(len(fitted.model))])
        both = [graph.apply("Sub", [1.0], means), means] if has_two_classes else [means]
        return graph.apply("Concat", *both, axis=1)
    initial_scores, link = additive
    scores = graph.apply("Add", sums, initial_scores)
    if has_two_classes:
        # Softmax is a separate node, because onnxruntime ignores TreeEnsemble's own transform when
        # there is one output.
        return graph.apply("Softmax", graph.apply("Mul", scores, [0.0, 1.0]), axis=1)
    return graph.apply({"Identity": "Identity", "Log": "Exp", "Logit": "Softmax"}[link], scores)
