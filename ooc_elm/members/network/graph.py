"""The network's hidden layer in an ONNX graph, as _tokens.pyx and layers.h compute it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ooc_elm.hidden.bags import Bag, between, slots
from ooc_elm.members.network._tokens import CODE_SPAN, FIRST_CODE
from ooc_elm.members.network.vocabulary import LARGEST_WEIGHT, Vocabulary
from ooc_elm.runtime.graph import take

if TYPE_CHECKING:
    from ooc_elm.members.network.member import NetworkLayer

_NORM_FLOOR = 0.1


def traced_codes(layer: NetworkLayer, rows: Bag) -> Any:
    tokens, width, n_wide = _tokens(layer.vocabulary, rows), layer.n_hidden, len(layer.wide)
    hidden = tokens.times(np.arange(n_wide), layer.wide)
    if len(layer.narrow):
        narrow = tokens.times(n_wide + np.arange(len(layer.narrow)), layer.narrow)
        hidden += narrow @ np.eye(layer.narrow.shape[1], width, dtype=np.float32)
    size = (3 * width + 2) * width
    for block in layer.dense[: layer.depth * size].reshape(-1, size):
        up, down, bias = np.split(block, [2 * width**2, 3 * width**2])
        squares = (hidden * hidden).sum(axis=1, keepdims=True)
        z = hidden / np.sqrt(squares / width + _NORM_FLOOR) @ up.reshape(width, -1) + bias
        hidden += (np.maximum(z[:, :width], 0) * z[:, width:]) @ down.reshape(width, width)
    return hidden.astype(float)


def _tokens(vocabulary: Vocabulary, rows: Bag) -> Bag:
    numbers, keyed, parts = vocabulary.numbers, rows.without(vocabulary.numbers), []
    if len(numbers):
        values = rows.dense(numbers)
        is_present = (values != 0) | np.isin(np.arange(len(numbers)), vocabulary.filled)
        low, share = between(values, vocabulary.knots, vocabulary.knot_starts)
        parts += [(low, (1 - share) * is_present), (low + 1, share * is_present)]
        if len(coded := np.flatnonzero(vocabulary.is_coded)):
            codes, largest = values[:, coded], CODE_SPAN // 2
            is_code = is_present[:, coded] & (codes == np.floor(codes)) & (abs(codes) < largest)
            keys = np.where(is_code, codes, 0).astype(np.int64)
            keyed.append((keys + (FIRST_CODE + coded * CODE_SPAN + largest), is_code.astype(float)))
    for keys, weights in Bag(keyed).parts if len(vocabulary.keys) else ():
        places = slots(vocabulary.keys, keys)
        weights = weights * take(vocabulary.scales, places) if len(vocabulary.scales) else weights
        tokens = np.where(places < 0, -1, places + len(vocabulary.knots))
        parts.append((tokens, weights.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)))
    return Bag(parts or [(np.array([-1]), rows.parts[0][1][:, :1])])
