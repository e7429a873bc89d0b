"""Filling the columns of real tables, beside the imputers that people use. Times are CPU seconds."""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from common import parse_arguments, print_table
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from lacunary import attrs
from lacunary.graph import Graph, read_graph
from lacunary.metrics.classification import compute_calibration_error

LOGGED = {"views"}


@dataclass(frozen=True)
class Case:
    source: Graph | pl.DataFrame
    observed: pl.DataFrame
    truth: pl.DataFrame
    degrees: np.ndarray
    """Rows x 1, or x 0 for one table."""

    @property
    def masked(self) -> list[str]:
        return [column.name for column in self.observed if column.has_nulls()]

    def compute_errors(self, filled: pl.DataFrame) -> dict[str, float]:
        """The root mean square for numbers, and the share that is wrong for categories."""
        column_errors = {}
        for name in self.masked:
            is_missing = self.observed[name].is_null() & self.truth[name].is_not_null()
            ours, truth = filled[name].filter(is_missing), self.truth[name].filter(is_missing)
            numeric = truth.dtype.is_numeric()
            column_errors[name] = (
                float(np.sqrt(np.mean((to_error_scale(ours) - to_error_scale(truth)) ** 2)))
                if numeric
                else (ours != truth).mean()
            )
        return column_errors


def to_error_scale(column: pl.Series) -> np.ndarray:
    values = column.cast(pl.Float64).to_numpy()
    return np.log1p(values.clip(min=0)) if column.name in LOGGED else values


def load_graph_case(directory: Path) -> Case:
    graph = read_graph(directory)
    ((node_type, features),) = graph.features.items()
    truth = pl.read_csv(directory / "test.csv", infer_schema=False)
    truth = truth[np.argsort(graph.find_indices(node_type, truth.to_series()))].select(features.frame.columns)
    relation = graph.get_relation()
    degrees = np.log1p(np.asarray((relation.matrix > 0).sum(axis=int(relation.source == node_type))))
    return Case(graph, features.frame, truth.cast(features.frame.schema), degrees[:, None])


def build_diamonds_case(data: Path, seed: int = 0) -> Case:
    truth = pl.read_csv(data / "diamonds" / "stone.csv").drop("id")
    rng = np.random.default_rng(seed)
    inputs = pl.DataFrame([column.set(pl.Series(rng.random(len(column)) < 0.2), None) for column in truth])
    return Case(inputs, inputs, truth, np.zeros((truth.height, 0)))


def impute_with_sklearn(imputer: IterativeImputer | KNNImputer, max_indicators: int, case: Case) -> pl.DataFrame:
    """On z-scores and indicators. A category of two values, or of more than `max_indicators`, enters as its code."""
    parts, decoders = [], []
    for column in case.observed:
        if column.dtype.is_numeric():
            values = to_error_scale(column)
            mean, spread = np.nanmean(values), np.nanstd(values)
            parts.append((values[:, None] - mean) / spread)
            undo = np.expm1 if column.name in LOGGED else np.asarray
            decoders.append(lambda part, mean=mean, spread=spread, undo=undo: undo(part[:, 0] * spread + mean))
            continue
        levels = column.drop_nulls().unique().sort()
        codes = column.rank("dense").cast(pl.Float64).to_numpy()[:, None] - 1
        if not 2 < len(levels) <= max_indicators:
            parts.append(codes / (len(levels) - 1))
            decoders.append(
                lambda part, levels=levels: levels.gather(
                    (part[:, 0] * (len(levels) - 1)).round().clip(0, len(levels) - 1).astype(int)
                )
            )
        else:
            parts.append(np.where(np.isnan(codes), np.nan, codes == np.arange(len(levels))))
            decoders.append(lambda part, levels=levels: levels.gather(part.argmax(axis=1)))
    filled = np.hsplit(
        imputer.fit_transform(np.hstack([*parts, case.degrees])), np.cumsum([part.shape[1] for part in parts])
    )
    return pl.DataFrame(
        {name: decode(part) for name, decode, part in zip(case.observed.columns, decoders, filled, strict=False)}
    )


def impute_with_lightgbm(case: Case) -> pl.DataFrame:
    """A model for each column on the row and the degree, with LightGBM's defaults; fewer rounds for many classes."""
    filled = {}
    for name in case.masked:
        others = list(case.observed.drop(name))
        inputs = [
            to_error_scale(each) if each.dtype.is_numeric() else each.rank("dense").cast(pl.Float64).to_numpy()
            for each in others
        ]
        rows = np.column_stack([*inputs, case.degrees])
        target = case.observed[name]
        known = target.is_not_null().to_numpy()
        options = {"categorical_feature": [index for index, each in enumerate(others) if not each.dtype.is_numeric()]}
        if target.dtype.is_numeric():
            model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(
                rows[known], to_error_scale(target)[known], **options
            )
            filled[name] = np.expm1(model.predict(rows)) if name in LOGGED else model.predict(rows)
        else:
            many = {"n_estimators": 30, "reg_lambda": 1} if target.n_unique() > 10 else {}
            model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **many)
            filled[name] = model.fit(rows[known], target.drop_nulls().to_list(), **options).predict(rows)
    return pl.DataFrame(filled)


def impute_by_group(case: Case) -> pl.DataFrame:
    """The commonest value among products of the same type; failing that, of the same category, or of all."""

    def get_mode(name: str, key: str | None) -> pl.Expr:
        mode = pl.col(name).drop_nulls().mode().sort().first()
        return mode if key is None else pl.when(pl.col(key).is_not_null()).then(mode.over(key))

    keys = ("product_type", "product_category", "department", None)
    return case.observed.select(pl.coalesce(name, *(get_mode(name, key) for key in keys)) for name in case.masked)


def compare(case: Case, peers: dict[str, Callable[[Case], pl.DataFrame]]) -> None:
    started = time.process_time()
    done = attrs.complete(case.source)
    rows = [
        {"method": "lacunary", **case.compute_errors(done.table()), "seconds": f"{time.process_time() - started:.1f}"}
    ]
    print(*done.summary, sep="\n", end="\n\n")
    for name, peer in peers.items():
        started = time.process_time()
        rows.append(
            {"method": name, **case.compute_errors(peer(case)), "seconds": f"{time.process_time() - started:.1f}"}
        )
    print_table(rows)
    print_table([measure_calibration(case, done, name) for name in case.masked])


def measure_calibration(case: Case, done: attrs.Completion, name: str) -> dict[str, object]:
    is_missing = case.observed[name].is_null() & case.truth[name].is_not_null()
    truth = case.truth[name]
    if truth.dtype.is_numeric():
        low, high = done.interval()
        return {
            "column": name,
            "in the 90% interval": ((low[name] <= truth) & (truth <= high[name])).filter(is_missing).mean(),
        }
    confidence = next(iter(done.confidence.values()))[
        is_missing.to_numpy(), case.observed.get_column_index(name)
    ].astype(float)
    right = (done.table()[name] == truth).filter(is_missing).to_numpy()
    return {
        "column": name,
        "right": right.mean(),
        "mean confidence": confidence.mean(),
        "ECE": compute_calibration_error(right, confidence),
    }


FEW_TREES = IterativeImputer(ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0), max_iter=5, random_state=0)
DEFAULT_TREES = IterativeImputer(ExtraTreesRegressor(random_state=0), random_state=0)
# Trees get codes: given indicators, they would learn each from the others of its category, which are missing with it.
PEERS = {
    "IterativeImputer": partial(impute_with_sklearn, IterativeImputer(random_state=0), 30),
    "IterativeImputer, 30 trees": partial(impute_with_sklearn, FEW_TREES, 0),
    "IterativeImputer, 100 trees": partial(impute_with_sklearn, DEFAULT_TREES, 0),
    "KNNImputer": partial(impute_with_sklearn, KNNImputer(), 30),
    "LightGBM": impute_with_lightgbm,
}


def run_twitch(data: Path) -> None:
    compare(load_graph_case(data / "twitch"), PEERS)


def run_catalog(data: Path) -> None:
    compare(load_graph_case(data / "catalog"), PEERS | {"group-by": impute_by_group})


def run_diamonds(data: Path) -> None:
    compare(build_diamonds_case(data), PEERS)


def run_draws(data: Path) -> None:
    """The diamonds with four draws of the holes, as a few odd stones decide a single one. Mean errors."""
    cases = [build_diamonds_case(data, seed) for seed in range(4)]
    methods = {"lacunary": lambda case: attrs.complete(case.source).table()}
    methods |= {name: PEERS[name] for name in ("IterativeImputer, 30 trees", "LightGBM")}
    errors = {name: pl.DataFrame([case.compute_errors(fill(case)) for case in cases]) for name, fill in methods.items()}
    print_table([{"method": name, **each.mean().row(0, named=True)} for name, each in errors.items()])


def run_later(data: Path) -> None:
    """A model saved on the first 80% of the diamonds, and a refit on all, both scored on the last 20%."""
    case = build_diamonds_case(data)
    cut = int(0.8 * case.observed.height)
    last = replace(case, observed=case.observed[cut:], truth=case.truth[cut:])
    with tempfile.TemporaryDirectory() as directory:
        attrs.complete(case.observed[:cut], save=Path(directory, "model"))
        saved = last.compute_errors(attrs.complete(last.observed, model=Path(directory, "model")).table())
    refit = last.compute_errors(attrs.complete(case.observed).table()[cut:])
    print_table([{"model": "saved", **saved}, {"model": "refit", **refit}])
    print(f"Mean ratio of the errors: {np.mean([saved[name] / refit[name] for name in saved]):.3f}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_twitch, run_catalog, run_diamonds, run_draws, run_later)
    }
    options = parse_arguments(__doc__, list(parts))
    for part in options.parts:
        parts[part](options.data)
