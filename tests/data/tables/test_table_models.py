"""Models of tables: columns meet them by name, whatever holds the table."""

import csv
import json
import pickle

import numpy as np
import pytest
from support import assert_close, blobs, fit
from table_helpers import NAMES, as_columns, as_csv, orders, saved

import ooc_elm
from ooc_elm import DataError, OocElmError, OptionError
from ooc_elm.data.tables import converting

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")

ROWS, NEW_ROWS = orders(300), orders(60, seed=1)
FRAME, NEW = pd.DataFrame(as_columns(ROWS)), pd.DataFrame(as_columns(NEW_ROWS))
SETTINGS = {"method": "rkelm", "hidden": 200, "C": 1000.0, "scale": "standard", "jobs": 1}
FLAGS = "--method rkelm --hidden 200 -C 1000 --scale standard --jobs 1"


def trained(data, y=None, **options):
    return ooc_elm.train(data, y, **SETTINGS | ({"target": "late"} if y is None else {}) | options)


@pytest.fixture(scope="module")
def model():
    return trained(FRAME)


def parquet(rows, folder):
    pq.write_table(pa.table(as_columns(rows)), folder / f"{len(rows)}.parquet")
    return folder / f"{len(rows)}.parquet"


HOLDERS = {
    "csv": lambda rows, folder: saved(folder, as_csv(rows), f"{len(rows)}.csv"),
    "parquet": parquet,
    "arrow": lambda rows, folder: pa.table(as_columns(rows)),
    "polars": lambda rows, folder: pl.DataFrame(as_columns(rows)),
    "nullable": lambda rows, folder: pd.DataFrame(as_columns(rows)).convert_dtypes(),
    "categorical": lambda rows, folder: pd.DataFrame(as_columns(rows)).astype({"city": "category"}),
    "objects": lambda rows, folder: pd.DataFrame(as_columns(rows), dtype=object),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_predictions(holder, model, tmp_path):
    other, new = trained(HOLDERS[holder](ROWS, tmp_path)), HOLDERS[holder](NEW_ROWS, tmp_path)
    assert other.schema == model.schema
    assert_close(other.decision_function(new), model.decision_function(NEW))
    assert other.evaluate(new)["accuracy"] == np.mean(model.predict(NEW) == NEW["late"]) > 0.7


def test_a_frame_with_y_or_in_a_temporary_store_gives_the_same_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(converting, "_HELD_SHARE", 0)
    weights = np.arange(300) % 3 + 1
    apart = trained(FRAME.drop(columns="late"), FRAME["late"], weights=weights, tmp_dir=tmp_path)
    monkeypatch.undo()
    within = trained(FRAME.assign(w=weights), weight="w", test=NEW)
    assert_close(apart.decision_function(NEW), within.decision_function(NEW))
    assert np.abs(within.decision_function(NEW) - model.decision_function(NEW)).max() > 0.01
    assert (within.info()["test"]["n_rows"], list(tmp_path.iterdir())) == (60, [])


def test_columns_meet_a_saved_model_by_name(model, tmp_path):
    model.save(tmp_path / "model.h5")
    expected = model.decision_function(NEW)
    changed = NEW[NAMES[::-1]].assign(extra=[[1]] * 60, late="?").rename(columns=str.upper)
    for again in (ooc_elm.load_model(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        assert_close(again.decision_function(changed), expected)
        assert_close(again.decision_function(NEW.drop(columns=["late", "order_id"])), expected)
        for row in (NEW.iloc[3], NEW.iloc[3][::-1], NEW[3:4]):
            assert_close(again.decision_function(row), expected[3:4], 1e-4)
    with pytest.raises(DataError, match="lacks the columns 'city', 'price'"):
        model.predict(NEW.drop(columns=["city", "price"]))


def test_rows_that_were_encoded_otherwise_are_refused(model, tmp_path):
    path = saved(tmp_path, as_csv(NEW_ROWS))
    with pytest.raises(DataError, match=r"converted apart from the model.* --like"):
        model.evaluate(ooc_elm.convert(path, target="late"))
    assert model.evaluate(ooc_elm.convert(path, like=model)) == model.evaluate(NEW)
    for rows in (np.ones((1, 9)), np.ones((9, 9)), saved(tmp_path, "1 1:2\n", "rows.svm")):
        with pytest.raises(DataError, match="made from the columns of a table"):
            model.predict(rows)
    with pytest.raises(DataError, match="columns have no names"):
        fit(*blobs()).predict(path)
    with pytest.raises(OptionError, match="--drop price contradicts"):
        model.predict(NEW, drop="price")


def test_shards_merge_only_under_one_schema(model):
    both = ooc_elm.merge([model, ooc_elm.train(NEW, like=model)])
    updated = pickle.loads(pickle.dumps(model)).update(NEW)
    assert_close(both.decision_function(NEW), updated.decision_function(NEW), 1e-3)
    assert_close(updated.forget(NEW).decision_function(NEW), model.decision_function(NEW), 1e-3)
    renamed = trained(FRAME.rename(columns={"price": "cost"}))
    with pytest.raises(OocElmError, match="columns"):
        ooc_elm.merge([model, renamed])


def test_each_column_lists_its_features(model):
    spans = model._state.indexing.features_by_column()
    assert list(spans) == NAMES[1:-1]
    assert [len(span) for span in spans.values()] == [5, 5, 2, 1, 1, 2**16]
    assert (spans["placed_at"].start, spans["note"].stop) == (1, 15 + 2**16)


def test_predictions_keep_ids_as_written_and_text_as_text(tmp_path):
    model = trained(FRAME.assign(late=FRAME["late"].map({"yes": "=1+1", "no": "a,b"})))
    ids = ["00123", "NA", "", ' a,\r"b', "=cmd()", "-5", "@x"]
    rows = [[cell, *row[1:]] for cell, row in zip(ids, NEW_ROWS, strict=False)]
    path = saved(tmp_path, as_csv(rows))
    model.write_predictions(path, tmp_path / "out.csv", id="order_id")
    with open(tmp_path / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["order_id", "prediction"]
    assert [row[0] for row in rows] == [*ids[:4], "'=cmd()", "-5", "'@x"]
    assert [row[1] for row in rows] == [p.replace("=", "'=") for p in model.predict(path)]
    model.write_predictions(path, tmp_path / "out.parquet", id="order_id", what="proba")
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert written.pop("order_id") == ids and list(written) == model.classes.tolist()
    assert_close(np.array(list(written.values())).T, model.predict_proba(path))
    with pytest.raises(OptionError, match="--id is for tables"):
        model.write_predictions(ooc_elm.convert(path, like=model).path, id="order_id")


def test_ids_stay_with_their_rows_when_some_are_skipped(tmp_path):
    frame = pd.DataFrame({"x": np.arange(40_000) % 100, "key": np.arange(40_000)})
    model = trained(frame[:100].assign(late=frame["x"] * 0.5), task="regression", C=1e6)
    frame = frame.astype({"x": object})
    frame.loc[::1000, "x"] = "wrong"
    model.write_predictions(frame, tmp_path / "out.parquet", id="key", skip_bad_lines=True)
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written["key"].tolist() == [key for key in range(40_000) if key % 1000]
    np.testing.assert_allclose(written["prediction"], written["key"] % 100 * 0.5, atol=0.3)


def test_the_commands_do_the_whole_job(cli, model, tmp_path):
    saved(tmp_path, as_csv(ROWS), "a.csv"), saved(tmp_path, as_csv(NEW_ROWS, delimiter=";"), "b")
    done = cli("train", "a.csv", "--target", "late", "--test", "b", *FLAGS.split(), "--json")
    assert "left out 'order_id'" in done.stderr
    assert json.loads(done.stdout)["test"]["accuracy"] == model.evaluate(NEW)["accuracy"]
    assert "category, 4 values (New York, Oslo" in cli("info", "a.model.h5").stdout
    piped = cli("predict", "a.model.h5", "-", "--id", "order_id", input=as_csv(NEW_ROWS)).stdout
    assert piped.split()[1:] == list(NEW["order_id"] + "," + model.predict(NEW))
    cli("convert", "b", "--like", "a.model.h5")
    assert ooc_elm.open_dataset(tmp_path / "b.h5").schema == model.schema


def test_a_model_of_a_frame_of_numbers_knows_its_columns(tmp_path):
    X, y = blobs(90, 4)
    for names in ([450, 550, 650, 850], list("abcd"), range(4)):
        frame = pd.DataFrame(X, columns=names)
        model = fit(frame, y)
        assert_close(model.decision_function(frame.iloc[0]), model.decision_function(X[:1]))
        assert_close(model.decision_function(pd.DataFrame(X)), model.decision_function(X))
        assert_close(model.decision_function(frame.iloc[:, ::-1]), model.decision_function(X))
        assert_close(model.decision_function(frame.iloc[0][::-1]), model.decision_function(X[:1]))
    model = fit(pd.DataFrame(X, columns=list("abcd")), y)
    wider = pd.DataFrame(np.c_[y, X], columns=list("zabcd"))
    assert_close(model.decision_function(wider), model.decision_function(X))
    with pytest.raises(DataError, match="lacks columns that the model learned: 'b'"):
        model.predict(wider.drop(columns="b"))
    path = saved(tmp_path, as_csv(np.c_[y, X[:, ::-1]].tolist(), "ydcba"))
    assert_close(model.decision_function(path), model.decision_function(X), 1e-4)


def test_genes_meet_a_model_by_name(tmp_path):
    anndata, (X, y) = pytest.importorskip("anndata"), blobs(90, 6)
    obs = pd.DataFrame({"kind": y}, index=list(map(str, range(90))))
    cells = anndata.AnnData(X, obs, pd.DataFrame(index=list("abcdef")))
    for name, genes in {"train": "abcde", "other": "fedcba", "few": "abcf"}.items():
        cells[:, list(genes)].copy().write_h5ad(tmp_path / f"{name}.h5ad")
    store = ooc_elm.convert(tmp_path / "train.h5ad", labels="kind", dtype="float64")
    other = ooc_elm.convert(tmp_path / "other.h5ad", labels="kind", dtype="float64")
    for model in (fit(tmp_path / "train.h5ad", labels="kind"), fit(store)):
        expected = model.decision_function(X[:, :5])
        assert_close(model.decision_function(tmp_path / "other.h5ad"), expected)
        assert_close(model.decision_function(other), expected)
        with pytest.raises(DataError, match="lacks columns that the model learned: 'd', 'e'"):
            model.predict(tmp_path / "few.h5ad")
    assert_close(ooc_elm.train(other, like=model).decision_function(other), expected, 1e-4)
    with pytest.raises(DataError, match="differ from those of"):
        fit([store.path, other.path])


def test_estimators_and_online_learning_take_tables():
    estimators = pytest.importorskip("ooc_elm.sklearn")
    X, y = FRAME[["city", "price"]], FRAME["late"]
    learners = [estimators.ELMClassifier(hidden=100).fit(X, y)]
    for online in (estimators.ELMClassifier(hidden=100), ooc_elm.OnlineELM(hidden=100)):
        for span in (slice(60), slice(60, 200), slice(200, None)):
            online.partial_fit(X[span], y[span]).predict(NEW)
        learners.append(online)
    for learner in learners:
        assert np.mean(learner.predict(NEW[NAMES[::-1]]) == NEW["late"]) > 0.75
    fitted = estimators.ELMRegressor(hidden=50).fit(pl.from_pandas(X), FRAME["n_items"])
    assert fitted.feature_names_in_.tolist() == list(X)
    assert_close(fitted.model_.predict(NEW), fitted.predict(NEW))
    assert estimators.ELMTransformer(hidden=20).fit(X).transform(NEW).shape == (60, 20)


def test_bins_are_categories(tmp_path):
    binned = FRAME[["late"]].assign(band=pd.cut(FRAME["n_items"], [1, 3, 100]))
    with ooc_elm.sample(binned, tmp_path / "a.h5", rows=9, target="late") as store:
        assert set(store.schema.columns[0].values) == {"(1, 3]", "(3, 100]"}


def test_slips_with_frames_get_their_remedy(model, tmp_path):
    with pytest.raises(OptionError, match="target='late'"):
        trained(FRAME, "late")
    with pytest.raises(DataError, match=r"X\.collect"):
        model.predict(pl.from_pandas(NEW).lazy())
    with pytest.raises(DataError, match=r"pandas\.Series"):
        model.evaluate(NEW.iloc[0].to_dict(), ["no"])
    with pytest.raises(DataError, match=r"X\.collect"):
        trained(pl.from_pandas(NEW).lazy(), target="late")
    with pytest.raises(OptionError, match="would be a store, not a table"):
        ooc_elm.sample(NEW, tmp_path / "few.csv", rows=9, target="late")


@pytest.mark.parametrize("columns", [["city", "n_items", "price"], ["n_items", "price"]])
def test_a_target_that_is_left_among_the_columns_is_no_feature(columns):
    frame = NEW[columns].dropna()
    assert list(trained(frame, frame["price"], hidden=10).schema.features) == columns[:-1]
