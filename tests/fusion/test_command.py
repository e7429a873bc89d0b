import hashlib
import json
import pickle

import polars as pl

from lacunary.fusion import simulate


def test_demo_runs_every_command(lacunary, tmp_path, monkeypatch):
    small = simulate.generate_planted_evidence(40)
    monkeypatch.setattr(simulate, "generate_planted_evidence", lambda: small)
    run = lacunary("demo", "fusion", "-o", tmp_path)
    assert run.status == 0 and "simulated" in run.out and run.out.count("$ lacunary fusion") == 4
    report = tmp_path / "report"
    explanation = tmp_path / "explanation"
    assert "has an AURC of" in run.out and f"Report: {report.resolve() / 'index.html'}" in run.out
    metrics = json.loads((report / "metrics.json").read_text())
    assert set(metrics["models"]["experts"]["aurc"]) >= {"accuracy", "macro_f1", "mae", "rmse", "pearson"}
    assert {"recall", "confusion", "intervals", "parameters", "latency_ms"} < set(metrics["models"]["linear"])
    assert (report / "figures" / "curves_mae.pdf").is_file() and "only 3 groups" in (report / "index.html").read_text()
    hashes = json.loads((explanation / "manifest.json").read_text())["files_sha256"]
    assert set(hashes) == {
        "index.html",
        "predictions.csv",
        "modalities.csv",
        "evidence.csv",
        "features.csv",
        "effects.csv",
    }
    assert all(hashlib.sha256((explanation / name).read_bytes()).hexdigest() == value for name, value in hashes.items())


def test_mmsa_pickle_is_fitted_and_predicted(lacunary, tmp_path):
    content = simulate.generate_mmsa((160, 40, 60), steps=20, text_width=16)
    data = tmp_path / "unaligned_50.pkl"
    data.write_bytes(pickle.dumps(content))
    run = lacunary("fusion", "fit", data, "-o", tmp_path / "model", "--model", "linear")
    assert run.status == 0 and "rows kept beyond the stated length" in run.err
    assert lacunary("fusion", "predict", tmp_path / "model", data, "-o", tmp_path / "out.parquet").status == 0
    scores = pl.read_parquet(tmp_path / "out.parquet")[-60:].with_columns(truth=content["test"]["regression_labels"])
    assert scores.select(pl.corr("score", "truth")).item() > 0.7


def test_user_text_is_html_escaped(lacunary, anchored, planted, write_directory, tmp_path):
    tables = {name: table.filter(id="s00001").with_columns(id=pl.lit("<b>=1+1")) for name, table in planted[0].items()}
    anchored.save(tmp_path / "model")
    assert (
        lacunary("fusion", "explain", tmp_path / "model", write_directory(tables), "-o", tmp_path / "why").status == 0
    )
    assert "&lt;b&gt;=1+1" in (tmp_path / "why" / "index.html").read_text()
    assert pl.read_csv(tmp_path / "why" / "evidence.csv")["id"][0] == "<b>=1+1"


def test_input_files_are_never_overwritten(lacunary, anchored, planted, write_directory, tmp_path):
    data = write_directory(planted[0])
    model = tmp_path / "model"
    anchored.save(model)
    before = (data / "samples.csv").read_bytes()
    for words in (("fit", data, "-o", data), ("predict", model, data, "-o", data / "samples.csv")):
        run = lacunary("fusion", *words)
        assert run.status == 2 and "Traceback" not in run.err
    assert (data / "samples.csv").read_bytes() == before


def test_saved_predictions_are_not_read_as_features(lacunary, anchored, planted, write_directory, tmp_path):
    data = write_directory(planted[0])
    model = tmp_path / "model"
    anchored.save(model)
    assert lacunary("fusion", "predict", model, data, "-o", data / "out.csv").status == 0
    assert "linear on face+room+voice " in lacunary("fusion", "fit", data, "-o", model, "--model", "linear").out


def test_one_wide_table_is_fitted_and_predicted(lacunary, tmp_path):
    frame = simulate.wide_table(200, 4, relevant=2).drop("id", "label").rename({"score": "price", "x3": "score"})
    frame.write_csv(data := tmp_path / "wide.csv", separator="|", decimal_comma=True)
    options = ("--separator", "|", "--decimal", ",")
    run = lacunary("fusion", "fit", data, "-o", tmp_path / "model", "--model", "linear", *options)
    assert run.status == 0 and "Learning `score`" in run.err
    run = lacunary("fusion", "fit", data, "-o", tmp_path / "model", "--score", "cost", *options)
    assert run.status == 2 and "no column 'cost'" in run.err
    words = ("--score", "price", "--modality", "first=x[01]", "--model", "linear")
    assert "linear on first+table" in lacunary("fusion", "fit", data, "-o", tmp_path / "model", *words, *options).out
    assert lacunary("fusion", "predict", tmp_path / "model", data, "-o", tmp_path / "out.csv", *options).status == 0
    assert (pl.read_csv(tmp_path / "out.csv")["score"] - frame["price"]).abs().mean() < 0.4
