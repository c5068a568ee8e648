"""An ONNX graph that is written by doing NumPy's arithmetic on `Value`s.

So code that makes no choice by its arrays' contents, such as a loss's link, is its own ONNX form.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ooc_elm.errors import ModelError

_OPERATORS = {name.lower(): name for name in ("Add", "Exp", "Log", "Sqrt", "Tanh", "Sin", "Floor")}
_OPERATORS |= {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"}
_OPERATORS |= {"maximum": "Max", "minimum": "Min", "absolute": "Abs", "sign": "Sign"}
_OPERATORS |= {"rint": "Round", "matmul": "MatMul"}
_TESTS = {"less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "equal": "Equal"}
_TESTS |= {"greater_equal": "GreaterOrEqual", "bitwise_and": "And", "bitwise_or": "Or"}
_TESTS |= {"invert": "Not"}
# ONNX lacks these, or its runtime has them only for float32.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: ~(a == b),
    "isnan": lambda a: a != a,
    "reciprocal": lambda a: 1 / a,
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - a // b * b,
    "log1p": lambda a: np.log(1 + a),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "arcsinh": lambda a: np.sign(a) * np.log(abs(a) + np.sqrt(a * a + 1)),
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "ptp": lambda a, **how: a.max(**how) - a.min(**how),
    "sort": lambda a, axis: a.sorted(),
}
_LAST = np.iinfo(np.int64).max


class NoGraph(ModelError):
    """Part of a model has no ONNX form."""

    def __init__(self, part: str, remedy: str) -> None:
        super().__init__(f"This model cannot be exported: ONNX has no form for {part}. {remedy}")


class Value(NDArrayOperatorsMixin):
    """A tensor whose contents are not known yet. Its `shape` is known only where it is set."""

    shape: tuple[int | None, ...]

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on its values. Use np.where.")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        name, graph = ufunc.__name__, self.graph
        if name in _FORMULAS:
            result = _FORMULAS[name](*inputs)
        else:
            alike = graph.alike(*inputs, 1.0 if name == "divide" else False)[:-1]
            result = graph.op((_OPERATORS | _TESTS)[name], *alike, dtype=name in _TESTS and bool)
        return out[0]._become(result) if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        graph = self.graph
        if function is np.where:
            chosen = graph.alike(*args[1:])
            return graph.op("Where", args[0], *chosen, dtype=chosen[0].dtype)
        if function is np.concatenate:
            return graph.op("Concat", *graph.alike(*args[0]), **keywords)
        return _FORMULAS[function.__name__](*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        """Only the last item of the key may select."""
        *before, last = key if isinstance(key, tuple) else (key,)
        axis = -1 if before and before[0] is ... else len(before)
        if last is None:
            return self.graph.op("Unsqueeze", self, [axis])
        if isinstance(last, slice):
            stop = _LAST if last.stop is None else last.stop
            stop = stop if isinstance(stop, Value) else [stop]
            return self.graph.op("Slice", self, [last.start or 0], stop, [axis])
        return self.graph.op("Gather", self, last, axis=axis)

    def __setitem__(self, mask: Any, values: Any) -> None:
        self._become(values if mask is ... else np.where(mask, values, cast(Any, self)))

    def astype(self, dtype: Any) -> Any:
        if self.dtype == dtype:
            return self
        return self.graph.op("Cast", self, dtype=dtype, to=np.dtype(dtype))

    def copy(self) -> Value:
        return Value(self.graph, self.name, self.dtype)

    def clip(self, low: Any, high: Any, out: Any = None) -> Any:
        return np.minimum(np.maximum(cast(Any, self), low), high, out=out)

    def reshape(self, *shape: int) -> Any:
        return self.graph.op("Reshape", self, shape)

    def sum(self, axis: int, keepdims: bool = False) -> Any:
        return self.graph.op("ReduceSum", self, [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> Any:
        return self.graph.op("ReduceMax", self, [axis], keepdims=int(keepdims))

    def min(self, axis: int, keepdims: bool = False) -> Any:
        return self.graph.op("ReduceMin", self, [axis], keepdims=int(keepdims))

    def argmax(self, axis: int) -> Any:
        return self.graph.op("ArgMax", self, dtype=np.int64, axis=axis, keepdims=0)

    def cumsum(self) -> Any:
        return self.graph.op("CumSum", self, 0)

    def sorted(self) -> Any:
        """Along the last axis."""
        result = self.graph.op("TopK", self, self.length(-1), largest=0)
        self.graph.nodes[-1][2].append(self.graph.fresh_name())
        return result

    def length(self, axis: int = 0) -> Any:
        """As a tensor of one number."""
        return self.graph.op("Shape", self, dtype=np.int64)[[axis]]

    def added_at(self, places: Value, width: Any) -> Any:
        """(n_rows, width) sums of the values by their places. Those at -1 are dropped."""
        width = np.atleast_1d(width) if not isinstance(width, Value) else width
        shape = np.concatenate([self.length(), width + 1], axis=0)
        zeros = self.graph.op("Expand", np.zeros((), self.dtype), shape)
        sums = self.graph.op("ScatterElements", zeros, places, self, axis=1, reduction="add")
        return sums[:, :-1]

    def _become(self, result: Value) -> Value:
        self.name = result.astype(self.dtype).name
        return self


class Graph:
    """`reserve` is told the size that the file will have reached, before that memory is taken."""

    def __init__(self, taken: Collection[str], reserve: Callable[[int], None]) -> None:
        self.inputs: dict[str, tuple[Value, tuple[int | str, ...]]] = {}
        self.nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}
        self.n_bytes, self._reserve, self._taken, self._n_names = 0, reserve, taken, 0

    def fresh_name(self) -> str:
        self._n_names += 1
        name = f"_{self._n_names}"
        return self.fresh_name() if name in self._taken else name

    def expect(self, n_bytes: int) -> None:
        self._reserve(self.n_bytes + n_bytes)

    def input(self, name: str, dtype: Any, *shape: int | str) -> Any:
        self.inputs[name] = Value(self, name, dtype), ("N", *shape)
        return Value(self, name, dtype)

    def constant(self, array: Any) -> Value:
        if isinstance(array, Value):
            return array
        self.constants[name := self.fresh_name()] = array = self._counted(array)
        return Value(self, name, array.dtype)

    def alike(self, *items: Any) -> list[Any]:
        """In the one type that NumPy would give them."""
        kinds = (item if np.isscalar(item) else getattr(item, "dtype", None) for item in items)
        kinds = (np.asarray(i).dtype if k is None else k for i, k in zip(items, kinds, strict=True))
        dtype = np.result_type(*kinds)
        return [i.astype(dtype) if isinstance(i, Value) else np.asarray(i, dtype) for i in items]

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Any:
        values, name = list(map(self.constant, inputs)), self.fresh_name()
        self.nodes.append((kind, [value.name for value in values], [name], attributes))
        return Value(self, name, dtype or values[0].dtype)

    def look_up(self, keys: np.ndarray, found: np.ndarray, wanted: Value, default: int = -1) -> Any:
        """The whole number in `found` for each of `wanted` that is among the `keys`."""
        tables = {"keys": keys, "values": found.astype(np.int64), "default": np.array([default])}
        attributes = {f"{name}_tensor": self._counted(table) for name, table in tables.items()}
        return self.op("LabelEncoder", wanted, dtype=np.int64, domain="ai.onnx.ml", **attributes)

    def counting_to(self, stop: Value) -> Any:
        return self.op("Range", 0, stop[0], 1)

    def in_tiles(self, n_rows: Value, most: int, width: int, body: Callable[[Value], Value]) -> Any:
        """The `width` columns that `body` gives for row numbers, `most` at a time."""
        size = n_rows.clip(1, most)
        n_tiles, steps = self.op("Div", n_rows + size - 1, size), self.counting_to(size)
        outer, self.nodes = self.nodes, []
        number, goes_on = (Value(self, self.fresh_name(), kind) for kind in (np.int64, bool))
        result = body(np.minimum(number * size + steps, n_rows - 1))
        outputs = [(self.op("Identity", goes_on), ()), (result, ("tile", width))]
        inner, self.nodes = Body(self.nodes, [(number, ()), (goes_on, ())], outputs), outer
        tiles = self.op("Loop", n_tiles[0], True, dtype=result.dtype, body=inner)
        return tiles.reshape(-1, width)[:n_rows]

    def drop_unused(self, outputs: Collection[str]) -> None:
        """Keep only the nodes and constants that the outputs depend on."""
        needed = set(outputs)

        def keep_needed(nodes: list[Any]) -> None:
            for at in reversed(range(len(nodes))):
                _, inputs, results, attributes = nodes[at]
                if needed.isdisjoint(results):
                    del nodes[at]
                    continue
                needed.update(inputs)
                if body := attributes.get("body"):
                    needed.update(value.name for value, _ in body.outputs)
                    keep_needed(body.nodes)

        keep_needed(self.nodes)
        self.constants = {name: self.constants[name] for name in self.constants if name in needed}

    def _counted(self, array: Any) -> np.ndarray:
        array = np.asarray(array)
        texts = sum(map(len, array.flat)) if array.dtype == object else 0
        self.expect(n_bytes := array.nbytes + 4 * texts)
        self.n_bytes += n_bytes
        return array


class Body:
    """Some nodes with their inputs and outputs, each of which comes with its shape."""

    def __init__(self, nodes: list[Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.nodes, self.inputs, self.outputs = nodes, inputs, outputs

    def proto(self) -> Any:
        from onnx import helper, numpy_helper

        def converted(item: Any) -> Any:
            if isinstance(item, np.dtype):
                return helper.np_dtype_to_tensor_dtype(item)
            if isinstance(item, np.ndarray):
                return numpy_helper.from_array(item)
            return item.proto() if isinstance(item, Body) else item

        nodes = [
            helper.make_node(*node, **{name: converted(item) for name, item in attributes.items()})
            for *node, attributes in self.nodes
        ]
        inputs, outputs = (
            [helper.make_tensor_value_info(v.name, converted(v.dtype), shape) for v, shape in ends]
            for ends in (self.inputs, self.outputs)
        )
        return helper.make_graph(nodes, "ooc-elm", inputs, outputs)


def take(table: np.ndarray, places: Any) -> Any:
    """The rows of a table at places that are known now, or only when the graph runs."""
    return places.graph.op("Gather", table, places) if isinstance(places, Value) else table[places]
