"""The ONNX form of scalings, maps and hidden layers. Each function mirrors the method it names."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc_elm.hidden.bags import Bag, between, slots
from ooc_elm.hidden.fences import MOST_WIDTHS
from ooc_elm.hidden.input_map import InputMap
from ooc_elm.hidden.layer import LEVELS, Layer
from ooc_elm.hidden.projections import Projector, RandomWeights
from ooc_elm.hidden.scaling import Scaling
from ooc_elm.hidden.stand_ins import KnownDays
from ooc_elm.runtime.graph import NoGraph, take


def scaled(scaling: Scaling, rows: Bag) -> Bag:
    """`Scaling.apply`."""

    def factors(indices: Any) -> Any:
        found = take(scaling.factors, slots(scaling.features, indices))
        return found if scaling.last_feature is None else found * (indices <= scaling.last_feature)

    def squashed(indices: Any, values: Any) -> Any:
        assert scaling.fences is not None and scaling.fenced is not None
        places = slots(scaling.fenced, indices)
        low, high, lowest, highest, under, over, width = (take(f, places) for f in scaling.fences.T)
        moved = np.where(values < lowest, under, np.where(values > highest, over, values))
        beyond = moved - (edge := moved.clip(low, high))
        steps = np.minimum(np.log1p(abs(beyond) / width), MOST_WIDTHS)
        is_present = (values != 0) | (slots(scaling.centred, indices) >= 0)
        is_outside = is_present & ((values < low) | (values > high))
        return np.where(is_outside, edge + width * np.sign(beyond) * steps, values)

    if scaling.kind == "tfidf":
        rows = rows.mapped(lambda _, values: np.sign(values) * np.log1p(abs(values)))
    if len(centred := scaling.centred):
        dense = rows.dense(centred)
        moves = [(date.features, _move(date, rows)) for date in scaling.dates or ()]
        if scaling.categories is not None and len(scaling.categories):
            counted = rows.mapped(lambda indices, values: values * (factors(indices) != 0))
            moves.append(_stand_ins(scaling, counted))
        dense = dense + Bag(moves).dense(centred) if moves else dense
        rows = Bag([(centred, dense - scaling.centres), *rows.without(centred)], rows.possible)
    if len(scaling.features):
        rows = rows.mapped(lambda indices, values: values * factors(indices))
    if scaling.fences is not None:
        rows = rows.mapped(squashed)
    if scaling.kind in ("unit", "tfidf"):
        lengths = np.maximum(np.sqrt(rows.squared_norms()), 1e-300)[:, None]
        rows = rows.mapped(lambda _, values: values / lengths)
    return rows


def _move(date: KnownDays, rows: Bag) -> Any:
    """What `KnownDays.move` adds to the date's features."""
    values = rows.dense(date.features)
    days = np.floor(values[:, :1] + date.phase)
    is_odd = slots(date.odd_days.astype(np.int64), days.astype(np.int64)) >= 0
    is_new = ((days < date.limits[0]) | (days > date.limits[1])) & ~is_odd
    ends = days.clip(date.days[0], date.days[-1])
    wanted = ends - np.sign(days - ends) * (-abs(days - ends) % date.period)
    nearest = (2 * wanted > np.r_[date.days[1:] + date.days[:-1], np.inf]).astype(int).sum(axis=1)
    now = np.concatenate([days, values[:, 1:]], axis=1)
    return (take(np.c_[date.days, date.parts], nearest) - now) * is_new


def _stand_ins(scaling: Scaling, counted: Bag) -> tuple[np.ndarray, Any]:
    """What `complete_columns` adds to each column's stand-in."""
    assert scaling.categories is not None
    starts, stops, stand_ins = scaling.categories.T
    features = np.concatenate(list(map(np.arange, starts, stops)))
    owners = np.r_[np.repeat(np.arange(len(starts)), stops - starts), -1]
    indices, values = counted.listed()
    found = values.added_at(take(owners, slots(features, indices)), len(starts))
    # A centred feature that does not count is not centred either.
    is_idle = scaling.factors[slots(scaling.features, scaling.centred)] == 0
    places = owners[slots(features, scaling.centred)] + 1
    idle = np.bincount(places, scaling.centres * is_idle, len(starts) + 1)[1:]
    return stand_ins, 1 - idle - found


def points(input_map: InputMap, rows: Bag) -> Any:
    """`InputMap.exact_points`."""
    rows, knots = scaled(input_map.scaling, rows), input_map.knots
    straight = rows.times(input_map.features, input_map.matrix).astype(float)
    if not knots.size:
        return straight
    columns = rows.dense(input_map.features[: len(knots)])
    low, share = between(columns, knots.ravel(), np.arange(len(knots) + 1) * knots.shape[1])
    bends = Bag([(low, 1 - share), (low + 1, share)])
    return straight + bends.times(np.arange(knots.size), input_map.bends)


def codes(layer: Layer, raw: Bag) -> Any:
    """`Layer.codes`, in float64."""
    if layer.response.function == "formula":
        flag = "--kernel rbf" if layer.response.is_kernel else "--activation tanh"
        part = f"the typed formula {layer.response.name!r}"
        raise NoGraph(part, f"Train with a built-in name, such as {flag}.")
    if isinstance(scaling := layer.scaling, InputMap):
        rows = Bag([(scaling.centred, points(scaling, raw))], scaling.centred)
    else:
        assert isinstance(scaling, Scaling)
        rows = scaled(scaling, raw)
    dtype, parts = np.float64 if layer.precision == "float64" else np.float32, []
    for nodes in layer.parts:
        u = _projected(nodes.projection.compile(scaling).astype(dtype), rows)
        affine = (array.astype(dtype) for array in (nodes.scale, nodes.offset, nodes.row_scale))
        layer.response.apply(u, rows.squared_norms().astype(dtype), *affine)
        shift, step = nodes.coding(layer.precision)
        u -= shift.astype(dtype)
        if layer.precision == "int8":
            u = np.rint(u * (1 / step).astype(dtype)).clip(-LEVELS // 2, LEVELS // 2)
        parts.append(u.astype(float))
    if len(layer.indicators):
        parts.append(raw.dense(layer.indicators) != 0)
    return np.concatenate(parts, axis=1)


def _projected(projector: Projector, rows: Bag) -> Any:
    """`Projector.__call__`."""
    features, weights, rest = projector.table.keys, projector.weights, projector.rest
    if isinstance(rest, RandomWeights):
        if rows.possible is None:
            part = "random weights of so many features"
            raise NoGraph(part, "Train with --method rkelm or --method network.")
        rows.parts[0][1].graph.expect(12 * len(rows.possible) * rest.n_nodes)
        return rows.times(rows.possible, rest.of_features(rows.possible).astype(weights.dtype))
    products = rows.times(features[: len(weights)], weights)
    if rest is None:
        return products
    # Each value meets the list of the drawn rows that have its feature. All lists go end to end.
    indices, values = rows.listed()
    places, width = slots(features[len(weights) :], indices), values.length(1)
    lengths = (take(np.r_[np.diff(rest.starts), 0], places) * (values != 0)).reshape(-1)
    ends = lengths.cumsum()
    marks = (0 * ends + 1)[None].added_at(ends[None], ends[[-1]] + 1)
    owners = marks[0].cumsum()[:-1]
    firsts = take(rest.starts, places).reshape(-1) - ends + lengths
    at = values.graph.counting_to(ends[[-1]]) + firsts[owners]
    terms = take(rest.entries, at) * values.astype(weights.dtype).reshape(-1)[owners]
    cells = values.graph.op("Div", owners, width) * rest.n_rows + take(rest.rows, at)
    drawn = terms[None].added_at(cells[None], values.length() * rest.n_rows)
    drawn = drawn.reshape(-1, rest.n_rows)
    if rest.mixing is None or rest.node_starts is None:
        return products + drawn
    size = rest.n_rows // (len(rest.node_starts) - 1)
    blocks = enumerate(np.split(rest.mixing, size * rest.node_starts[1:-1]))
    mixed = [drawn[:, i * size : (i + 1) * size] @ block.reshape(size, -1) for i, block in blocks]
    return products + np.concatenate(mixed, axis=1)
