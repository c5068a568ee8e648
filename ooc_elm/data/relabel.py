"""Labels of later rows, brought to the form in which a model knows them."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ooc_elm.data.block import Block
from ooc_elm.data.labels import (
    EXACT_INTEGERS,
    LabelCounter,
    LabelKind,
    LabelSummary,
    is_hashed,
    label_key,
    number_spelled,
)
from ooc_elm.data.source import RowSource
from ooc_elm.data.view import View


def as_amounts(source: RowSource) -> RowSource:
    """With numbers in place of the labels that were kept as written, such as ``007``."""
    labels = source.info.labels
    if labels.keys is None or not is_hashed(labels.keys).any():
        return source
    numbers = {key: number_spelled(name) for key, name in labels.spellings.items()}
    if None in numbers.values():
        return source
    return _rekeyed(source, {key: label_key(x) for key, x in numbers.items()}, {}, "real")


def as_classes(source: RowSource, classes: Mapping[int, str], kind: LabelKind) -> RowSource:
    """With the keys of `classes` for the labels that stand for them.

    A label stands for the class of its name. One that is new stands for the only class that
    differs from it in form alone, unless the rows have that class too.
    """
    labels = source.info.labels
    if labels.spellings.items() <= classes.items():
        return source
    by_name, keys = {name: key for key, name in classes.items()}, {}
    for key, name in labels.spellings.items():
        # LIBSVM text gives a lone 3.10 the key of 3.1.
        is_fraction = kind == "text" and (number_spelled(name) or 0) % 1
        keys[key] = by_name.get(name, label_key(name) if is_fraction else key)
    # A table's numbers that follow a model of texts were read as texts.
    are_integers = labels.kind == "integer" and not source.info.schema
    form = partial(_form, by_value=kind != "text" or are_integers)
    counts, met = Counter(map(form, classes.values())), set(keys.values())
    unmet = {form(name): key for key, name in classes.items() if key not in met}
    for key, name in labels.spellings.items():
        if keys[key] not in classes and counts[form(name)] == 1:
            keys[key] = unmet.pop(form(name), keys[key])
    if all(key == new for key, new in keys.items()):
        return source
    names = {new: classes.get(new, labels.spellings[key]) for key, new in keys.items()}
    return _rekeyed(source, keys, names, kind)


def _form(name: str, by_value: bool) -> object:
    """What is left of a label without a final full stop, float32's rounding or an accent's form."""
    number = number_spelled(name)
    if by_value and number is not None and abs(number) < EXACT_INTEGERS:
        return float(np.float32(number)) if number % 1 else number
    return unicodedata.normalize("NFC", name).removesuffix(".")


def _rekeyed(
    source: RowSource, keys: dict[int, int], names: dict[int, str], kind: LabelKind
) -> View:
    """`keys` has the new key of each label of the source, in their order."""
    old, counter = source.info.labels, LabelCounter()
    new_keys = np.array(list(keys.values()), np.uint64)
    distinct, places = np.unique(new_keys, return_inverse=True)
    counter.add(distinct, names, np.bincount(places, old.counts).astype(np.int64))
    labels = counter.summary(kind, old.multilabel)
    rekey = partial(_with_keys, np.array(list(keys), np.uint64), new_keys, labels)
    return View(source, f"relabelled as {kind}", map=rekey, labels=labels)


def _with_keys(
    old: np.ndarray, new: np.ndarray, labels: LabelSummary, block: Block, _: np.ndarray
) -> Block:
    return replace(block, label_keys=new[old.searchsorted(block.label_keys)], labels=labels)
