"""Describes the installed ooc-elm's interface and saves its objects, for later releases to match.

At a release, run it with that release installed:

    python tests/pin_release.py tests/formats/release-X.Y.Z
"""

import inspect
import json
import pickle
import sys
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import ooc_elm
from ooc_elm import sklearn
from ooc_elm.cli.main import cli

GIVEN = {"method": "rkelm", "hidden": 6, "C": 10}
NETWORK = {"method": "network", "width": 32, "depth": 0, "passes": 20}


def rows():
    """30 rows with two common features and 120 rare ones, and their classes."""
    number = np.arange(30)
    X = np.zeros((30, 122))
    X[:, 0], X[:, 1] = number % 3 + number / 16, 5 - number % 4
    for k in range(4):
        X[number, 2 + 4 * number + k] = 1 + (number + k) % 3
    return X, number % 3


def fitted_objects():
    X, y = rows()
    words = np.array(["ant", "bee", "cat"])[y]
    linear = {"direct": True, "direct_scale": "unit", "direct_c": 1}
    holding = ooc_elm.OnlineELM(hidden=20, C=10).partial_fit(X[:12], words[:12])
    holding.predict(X)  # so that it has a provisional model too
    return {
        "model": ooc_elm.train(X, words, **GIVEN).update(X[:1], words[:1]),
        "model-linear": ooc_elm.train(X, y, method="fsvd", hidden=6, C=10, **linear),
        "model-kelm": ooc_elm.train(X[:12], X[:12, 0], method="kelm", C=10),
        "model-quantiles": ooc_elm.train(X, X[:, 0], quantile=[0.2, 0.8], **NETWORK),
        "model-counts": ooc_elm.train(X, np.c_[y, 2 - y], loss="poisson", **NETWORK),
        "online-holding": holding,
        "online-frozen": ooc_elm.OnlineELM("elm", 6, C=10).partial_fit(X, y),
        "classifier": sklearn.ELMClassifier(**GIVEN, class_weight="balanced").fit(X, words),
        "classifier-partial": sklearn.ELMClassifier(hidden=20).partial_fit(X[:12], y[:12]),
        "regressor": sklearn.ELMRegressor(**GIVEN).fit(X, X[:, 0]),
        "transformer": sklearn.ELMTransformer(hidden=6).fit(X),
    }


def write_files(folder):
    """A store of a table, and models with every kind of member. Returns each model's scores."""
    days, cities = np.datetime64("2024-01-30") + 3 * np.arange(30), ["Oslo", "Zürich", "", "Lima"]
    lines = [
        f"{days[n]},{cities[n % 4]},{n / 8 if n % 5 else ''},{'abc'[n % 3]}" for n in range(30)
    ]
    (folder / "table.csv").write_text("\n".join(["day,city,price,kind", *lines, ""]), "utf-8")
    store = folder / "store-table.h5"
    ooc_elm.convert(folder / "table.csv", store, target="kind", categorical=["city"]).close()
    cells = {"cells": 2, "cell_nodes": 4, "map": "full", "map_steps": 4}
    links = {"direct": True, "direct_scale": "standard", "direct_loss": "hinge", "direct_c": 1}
    models = {
        "model-cells": ooc_elm.train(store, **GIVEN, **cells),
        "model-mapped": ooc_elm.train(store, **GIVEN, kernel="laplace", map="scale", map_steps=4),
        "model-updated": ooc_elm.train(store, **GIVEN, **links).update(store, again=True),
        "model-network": ooc_elm.train(store, **NETWORK),
    }
    for name, model in models.items():
        model.save(folder / f"{name}.h5")
    return {name: model.decision_function(store)[:3].tolist() for name, model in models.items()}


def scores_of(fitted):
    names = ("decision_function", "predict", "transform")
    return getattr(fitted, next(name for name in names if hasattr(fitted, name)))(rows()[0][:3])


def flags():
    """Each command's arguments and flags, with the choices of those that list them."""
    return {
        name: {
            flag: list(getattr(getattr(p.type, "_choices", p.type), "choices", ()))
            for p in command.params
            for flag in (*p.opts, *p.secondary_opts)
        }
        for name, command in cli.commands.items()
    }


def signatures():
    """The parameters of everything public, as [name, kind, default]; a property has none."""
    public = {name: getattr(ooc_elm, name) for name in ooc_elm.__all__}
    public |= {f"sklearn.{name}": getattr(sklearn, name) for name in sklearn.__all__}
    with (
        tempfile.TemporaryDirectory() as folder,
        ooc_elm.write_dataset([rows()], Path(folder, "rows.h5")) as dataset,
    ):
        public["Dataset"] = type(dataset)
    for name, value in list(public.items()):
        for owner in getattr(value, "__mro__", ()):
            for member in vars(owner) if owner.__module__.startswith("ooc_elm") else ():
                if not member.startswith(("_", "set_")):
                    public[f"{name}.{member}"] = getattr(value, member)
    return {name: _parameters(value) for name, value in sorted(public.items())}


def _parameters(value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if is_error or not callable(value):
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(value).parameters.values()
    ]


def json_keys():
    """The paths of the keys that each command prints with --json."""
    X, y = rows()
    given = "--method rkelm --hidden 6 -C 10"
    lines = {
        "convert": "convert rows.svm",
        "sample": "sample rows.h5 --rows 9 -o some.h5",
        "info data": "info rows.h5",
        "dry run": "train rows.h5 --dry-run",
        "train": "train rows.h5 --max-hidden 20 --direct --test rows.h5",
        "info model": "info rows.model.h5",
        "evaluate": "evaluate rows.model.h5 rows.h5",
        "train regression": f"train rows.h5 {given} --task regression --test rows.h5 -o m.h5",
        "train multilabel": f"train rows.h5 {given} --task multilabel --test rows.h5 -o sets.h5",
        "train like": "train rows.h5 --like m.h5 -o like.h5",
        "grow": "grow m.h5 rows.h5 --hidden 8 -o grown.h5",
        "update": "update m.h5 some.h5 -o m.h5",
        "forget": "forget m.h5 some.h5 -o m.h5",
        "merge": "merge m.h5 like.h5 --again -o m.h5",
    }
    keys = {}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        ooc_elm.write_dataset([(X, y)], "source.h5").close()
        ooc_elm.export("source.h5", "rows.svm")
        for name, line in lines.items():
            with redirect_stdout(StringIO()) as printed:
                cli.main([*line.split(), "--json"], standalone_mode=False)
            keys[name] = sorted(set(_paths(json.loads(printed.getvalue()))))
    return keys


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}/{key}"
            yield from _paths(item, f"{path}/{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, path)


def pin(folder):
    folder.mkdir(exist_ok=True)
    scores = {}
    for name, fitted in fitted_objects().items():
        scores[name] = scores_of(fitted).tolist()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(fitted, protocol=4))
    facts = {"scores": scores, "flags": flags(), "signatures": signatures(), "keys": json_keys()}
    facts["files"] = write_files(folder)
    for name, entries in facts.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
