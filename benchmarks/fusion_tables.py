"""Measure `lacunary fusion` on tables, beside LightGBM and a linear model. Only this script reads test labels."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lacunary import fusion
from lacunary.fusion import simulate
from lacunary.fusion.explanation.checks import measure_agreement

Tables = Mapping[str, pl.DataFrame]


def run_diamonds(data: Path) -> None:
    tables = read_tables(data / "diamonds")
    hidden = tables | {"stone": mask_numbers(tables["stone"], 0.2)}
    model = compare("diamonds", tables)
    compare("diamonds, a fifth of the numbers hidden", hidden)
    print_table(
        [
            {"hidden only at prediction": score_predictions(hidden, model.predict(hidden))}
            | measure_coverage(model, hidden)
        ]
    )


def run_coupon(data: Path) -> None:
    compare("coupon", read_tables(data / "coupon"))


def run_icu(data: Path) -> None:
    compare("icu", read_tables(data / "icu"))


def run_wide(data: Path) -> None:
    for seed, target in enumerate(("label", "score", "label", "score")):
        shape = "curved" if seed > 1 else "linear"
        frame = simulate.wide_table(2_300, 400, curved=seed > 1, seed=seed)
        split = pl.Series("split", ["train"] * 300 + ["test"] * 2_000)
        tables = {"samples": frame.select("id", split, target), "table": frame.drop("label", "score")}
        compare(f"300 x 400, {shape}, {target}", tables)


def run_speed(data: Path) -> None:
    tables = {name: frame[:5_000] for name, frame in read_tables(data / "diamonds").items()}
    tables["samples"] = tables["samples"].drop("split")
    tables["stone"] = tables["stone"].to_dummies(["cut", "color", "clarity"])
    started = time.process_time()
    fusion.fit(tables)
    print_table([{"CPU seconds for 5,000 rows": round(time.process_time() - started)}])


def run_intervals(data: Path) -> None:
    tables = read_tables(data / "diamonds")
    frame = tables["samples"].join(tables["stone"], "id")
    model = fusion.fit(frame, modality={"grades": "cut,color,clarity", "size": "*"})
    gone = {"complete": [], "no grades": ["cut", "color", "clarity"], "no size": ["carat", "depth", "table", *"xyz"]}
    print_table(
        [{"data": name} | measure_coverage(model, frame.drop(columns), frame) for name, columns in gone.items()]
    )


def run_features(data: Path) -> None:
    """One column of 100 decides the class."""
    frame = simulate.wide_table(700, 100, relevant=1).drop("score")
    rows = []
    for name in ("auto", "anchored"):
        result, refit = (fusion.fit(frame[:500], model=name, seed=seed).explain(frame[500:]) for seed in (0, 1))
        top = result.features.sort(pl.col("value").abs()).group_by("id").last()
        stated = result.stability.row(0, named=True)
        actual = measure_agreement(
            *(explanation.features["value"].to_numpy().reshape(top.height, -1) for explanation in (result, refit))
        )
        row = {"model": name, "planted feature first": (top["feature"] == "x0").mean()}
        for measure in ("rank_correlation", "top_5_overlap"):
            row[f"{measure}: stated / with a refit"] = f"{stated[measure]:.2f} / {np.nanmean(actual[measure]):.2f}"
        rows.append(row)
    print_table(rows)


def read_tables(directory: Path) -> dict[str, pl.DataFrame]:
    frames = {
        path.stem: (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path) for path in directory.iterdir()
    }
    return {name: frame.with_columns(pl.col("id").cast(pl.String)) for name, frame in frames.items()}


def mask_numbers(frame: pl.DataFrame, fraction: float) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    numbers = [column for column in frame if column.dtype.is_numeric()]
    return frame.with_columns(column.set(pl.Series(rng.random(len(column)) < fraction), None) for column in numbers)


def compare(name: str, tables: Tables) -> fusion.Model:
    """AUC for a label, MAE for a score."""
    started = time.process_time()
    model = fusion.fit(tables)
    spent = time.process_time() - started
    row = {"data": name, "lacunary": score_predictions(tables, model.predict(tables)), "CPU seconds": round(spent)}
    row |= score_baselines(tables) | (measure_coverage(model, tables) if model.intervals else {})
    print_table([row | {"members": model.describe()}])
    return model


def score_baselines(tables: Tables) -> dict[str, object]:
    samples = tables["samples"]
    test = (samples["split"] == "test").to_numpy()
    points = build_feature_matrix(tables)
    classes = "label" in samples.columns
    target = samples["label" if classes else "score"].to_numpy()
    trees = LGBMClassifier if classes else LGBMRegressor
    linear = (
        LogisticRegressionCV(scoring="neg_log_loss", max_iter=1_000) if classes else RidgeCV(np.logspace(-2, 4, 13))
    )
    models = {
        "LightGBM": trees(verbosity=-1, n_jobs=1),
        "LightGBM, slow": trees(n_estimators=400, learning_rate=0.03, colsample_bytree=0.5, verbosity=-1, n_jobs=1),
        "linear": make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), linear),
    }
    scores: dict[str, object] = {}
    for name, model in models.items():
        started = time.process_time()
        model.fit(points[~test], target[~test])
        if classes:
            value = roc_auc_score(target[test], model.predict_proba(points[test])[:, 1])
        else:
            value = mean_absolute_error(target[test], model.predict(points[test]))
        scores[name] = f"{value:.4g} ({time.process_time() - started:.1f} s)"
    return scores


def build_feature_matrix(tables: Tables) -> np.ndarray:
    """All columns side by side: categories one-hot, and sequences as seven statistics of each feature."""
    joined = tables["samples"].select("id")
    for frame in (frame for name, frame in sorted(tables.items()) if name != "samples"):
        if "time" in frame.columns:
            cells = pl.exclude("id", "time").drop_nulls()
            names = ("mean", "min", "max", "first", "last", "std", "count")
            frame = frame.sort("time").group_by("id").agg(getattr(cells, n)().name.suffix(f"_{n}") for n in names)
        joined = joined.join(frame, "id", "left", maintain_order="left")
    joined = joined.drop("id")
    return joined.to_dummies(pl.selectors.string()).cast(pl.Float64).to_numpy()


def score_predictions(tables: Tables, predictions: pl.DataFrame) -> float:
    test = tables["samples"]["split"] == "test"
    truth, test_predictions = tables["samples"].filter(test), predictions.filter(test)
    if "label" not in truth.columns:
        return float(mean_absolute_error(truth["score"], test_predictions["score"]))
    return float(roc_auc_score(truth["label"], test_predictions[f"p_{truth['label'].max()}"]))


def measure_coverage(
    model: fusion.Model, data: Tables | pl.DataFrame, samples: pl.DataFrame | None = None
) -> dict[str, object]:
    samples = data["samples"] if samples is None else samples
    predictions = model.predict(data).with_columns(truth=samples["score"]).filter(samples["split"] == "test")
    inside = predictions["truth"].is_between(predictions["score_low"], predictions["score_high"])
    return {"covered": inside.mean(), "mean width": (predictions["score_high"] - predictions["score_low"]).mean()}


PARTS = {
    part.__name__.removeprefix("run_"): part
    for part in (run_diamonds, run_coupon, run_icu, run_wide, run_speed, run_intervals, run_features)
}

if __name__ == "__main__":
    parsed = parse_arguments(__doc__, list(PARTS))
    for part in parsed.parts:
        print(f"## {part}\n", flush=True)
        PARTS[part](parsed.data)
