"""Measure `lacunary fusion` on real and simulated data. Only this script reads the labels of test rows."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import Cost, parse_arguments, print_table, run_lacunary, run_python

from lacunary import fusion
from lacunary.fusion import simulate
from lacunary.fusion.data.read import read_data
from lacunary.fusion.explanation import shapley
from lacunary.fusion.explanation.value_function import build_value_function

_WRITE_MMSA = """
import pickle, sys
from lacunary.fusion.simulate import generate_mmsa
with open(sys.argv[1], "wb") as file:
    pickle.dump(generate_mmsa(), file)
"""


def run_hapt(data: Path, work: Path) -> None:
    cost = run_lacunary("fusion", "fit", data / "hapt", "-o", work / "model")
    samples = pl.read_csv(data / "hapt" / "samples.csv").filter(split="test")
    sensors = {
        name: pl.read_parquet(data / "hapt" / f"{name}.parquet").join(samples, "id", "semi", maintain_order="left")
        for name in ("acc", "gyro")
    }
    rng = np.random.default_rng(0)
    conditions = {
        "complete": sensors,
        "half of each sensor cut": {name: _cut_half(rows, rng) for name, rows in sensors.items()},
        "no accelerometer": {"gyro": sensors["gyro"]},
    }
    scores = {
        name: (fusion.predict(work / "model", {"samples": samples} | tables)["label"] == samples["label"]).mean()
        for name, tables in conditions.items()
    }
    print_table([scores | _format_cost(cost)])
    _measure_faithfulness(work / "model", {"samples": samples} | sensors)


def run_mosi(data: Path, work: Path) -> None:
    _measure_sentiment(data / "mosi", work)
    _measure_erasure(work / "model", data / "mosi")
    _measure_faithfulness(work / "model", data / "mosi")


def run_mosei(data: Path, work: Path) -> None:
    _measure_sentiment(data / "mosei", work)


def run_hapt_models(data: Path, work: Path) -> None:
    _compare(data / "hapt", work, "accuracy", "--models", "all", "--seeds", 3, "--epochs", 10, "--budget", 40)


def run_mosi_models(data: Path, work: Path) -> None:
    _compare(data / "mosi", work, "mae", "--models", "all", "--seeds", 3, "--epochs", 6, "--budget", 30)


def run_mmmo(data: Path, work: Path) -> None:
    _compare(
        data / "mmmo",
        work,
        "mae",
        "--models",
        "linear,concat-gru,experts,reliability,anchored",
        "--seeds",
        3,
        "--epochs",
        15,
    )


def run_planted(data: Path, work: Path) -> None:
    tables, truth = simulate.generate_planted_evidence(1_000, seed=1)
    model = fusion.fit(tables, model="anchored")
    result = fusion.explain(model, tables, split="test")
    top = result.evidence.sort("value").group_by("id").last().select(truth.columns)
    feature = result.features.sort("value").group_by("id").last().join(tables["samples"], "id")
    carrier = feature["label"].replace_strict({"negative": "f0", "neutral": "f1", "positive": "f2"})
    sums = result.evidence.group_by("id").agg(pl.sum("value")).join(result.predictions, "id")
    value_function = build_value_function(model.ensemble, model.task, model.adapter(read_data(tables)))
    enumerated = shapley.enumerate_shapley_values(
        value_function.compute_value(shapley.evaluate_coalitions(value_function).reshape(-1, model.task.output_count))
    )
    row = {
        "planted segment first": top.join(truth, truth.columns).height / top.height,
        "planted feature first": (feature["feature"] == carrier).mean(),
        "closed form - enumerated": f"{abs(shapley.compute_closed_form(value_function) - enumerated).max():.1e}",
        "Owen sum - output": f"{(sums['value'] - sums['output'] + sums['baseline']).abs().max():.1e}",
    }
    print_table([row])


def run_mmsa(data: Path, work: Path) -> None:
    # In a process of its own, since a child's peak memory starts from its parent's.
    path = work / "unaligned_50.pkl"
    run_python("-c", _WRITE_MMSA, path)
    cost = run_lacunary("fusion", "fit", path, "-o", work / "model")
    print_table([{"file, GB": f"{path.stat().st_size / 1e9:.1f}"} | _format_cost(cost)])


def run_growth(data: Path, work: Path) -> None:
    rows = []
    for samples in (1_000, 10_000):
        directory = work / str(samples)
        directory.mkdir()
        for name, frame in simulate.generate_planted_evidence(samples)[0].items():
            frame.write_parquet(directory / f"{name}.parquet")
        fit = run_lacunary(
            "fusion", "fit", directory, "-o", work / "model", "--model", "anchored", "--epochs", 10, "--replicas", 1
        )
        predict = run_lacunary("fusion", "predict", work / "model", directory, "-o", work / "predictions.csv")
        rows += [{"samples": samples, "step": "fit"} | _format_cost(fit), {"step": "predict"} | _format_cost(predict)]
    print_table(rows)


def _measure_sentiment(directory: Path, work: Path) -> None:
    cost = run_lacunary("fusion", "fit", directory, "-o", work / "model")
    samples = pl.read_csv(directory / "samples.csv", schema_overrides={"id": pl.String, "group": pl.String})
    predictions = fusion.predict(work / "model", directory).filter(samples["split"] == "test")
    truth = samples.filter(split="test")
    accuracy = {"accuracy": (predictions["label"] == truth["label"]).mean()}
    print_table(
        [_compute_errors(predictions["score"].to_numpy(), truth["score"].to_numpy()) | accuracy | _format_cost(cost)]
    )


def _measure_erasure(model: Path, directory: Path) -> None:
    """Each word, and each utterance's one audio vector, is lost with the same chance. Words go before encoding."""
    samples = pl.read_csv(directory / "samples.csv", schema_overrides={"id": pl.String, "group": pl.String})
    samples = samples.filter(split="test")
    audio = pl.read_parquet(directory / "audio.parquet").join(samples, "id", "semi", maintain_order="left")
    rng = np.random.default_rng(0)
    errors = {}
    for rate in np.arange(10) / 10:
        texts = [" ".join(word for word in text.split() if rng.random() >= rate) for text in samples["text"]]
        tables = {
            "samples": samples.with_columns(text=pl.Series(texts)),
            "audio": audio.filter(rng.random(len(audio)) >= rate),
        }
        errors[f"{rate:.0%}"] = (fusion.predict(model, tables)["score"] - samples["score"]).abs().mean()
    print_table([errors | {"mean MAE": float(np.mean(list(errors.values())))}])


def _measure_faithfulness(model: Path, data: object) -> None:
    ids = read_data(data).samples.filter(split="test").select("id").sample(40, seed=0)
    result = fusion.explain(model, data, ids=ids)
    print_table(result.faithfulness.with_columns(ratio=pl.col("top") / pl.col("random")).to_dicts())
    print_table(result.stability.with_columns(settled=result.predictions["settled"].mean()).to_dicts())


def _compare(directory: Path, work: Path, metric: str, *options: object) -> None:
    cost = run_lacunary("fusion", "evaluate", directory, "-o", work / "report", *options)
    metrics = json.loads((work / "report" / "metrics.json").read_text(encoding="utf-8"))
    paired = {
        row["model"]: row for row in metrics["comparisons"] if (row["quantity"], row["metric"]) == ("aurc", metric)
    }
    rows = []
    for name, model_metrics in metrics["models"].items():
        row = {
            "model": name,
            metric: f"{model_metrics['complete'][metric]['value']:.3f}",
            "AURC": f"{model_metrics['aurc'][metric]['value']:.3f}",
            "its spread over seeds": ""
            if (spread := model_metrics["aurc"][metric]["seed_spread"]) is None
            else f"{spread:.3f}",
        }
        if name in paired:
            row["difference"] = "{value:+.3f} ({low:+.3f}, {high:+.3f})".format(**paired[name])
            row["against"] = paired[name]["against"]
        rows.append(row)
    print_table(rows)
    print_table([_format_cost(cost)])


def _cut_half(rows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Each window loses half its rows in one stretch, at a random place."""
    draws = rows.select("id").unique(maintain_order=True).with_columns(start=rng.random(rows["id"].n_unique()) / 2)
    progress = (pl.int_range(pl.len()) / pl.len()).over("id") - pl.col("start")
    return rows.join(draws, "id", maintain_order="left").filter(~progress.is_between(0, 0.5, "left")).drop("start")


def _compute_errors(scores: np.ndarray, truth: np.ndarray) -> dict[str, object]:
    return {"MAE": float(np.abs(scores - truth).mean()), "Pearson": float(np.corrcoef(scores, truth)[0, 1])}


def _format_cost(cost: Cost) -> dict[str, object]:
    return {"seconds": round(cost.seconds), "CPU seconds": round(cost.cpu_seconds), "GB": f"{cost.gigabytes:.1f}"}


PARTS = {
    part.__name__.removeprefix("run_").replace("_", "-"): part
    for part in (
        run_hapt,
        run_mosi,
        run_mosei,
        run_hapt_models,
        run_mosi_models,
        run_mmmo,
        run_planted,
        run_mmsa,
        run_growth,
    )
}

if __name__ == "__main__":
    parsed = parse_arguments(__doc__, list(PARTS))
    for part in parsed.parts:
        print(f"## {part}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](parsed.data, Path(scratch))
