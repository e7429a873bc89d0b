import numpy as np
import polars as pl
import pytest

from lacunary import InputError, fusion
from lacunary.fusion.data.read import read_data
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.storage import serialize_weights
from lacunary.fusion.task import Targets, TargetSpec, fit_task
from lacunary.fusion.training import budget
from lacunary.fusion.training.calibration import fit_output_temperature


def test_fit_ignores_test_rows_and_is_reproducible(planted):
    tables = planted[0]
    test = tables["samples"].filter(split="test")["id"].implode()
    changed = {
        name: table.with_columns(pl.when(~pl.col("id").is_in(test)).then(pl.col("^(f0|label|score)$")))
        for name, table in tables.items()
    }
    runs = ((tables, 0), (changed, 0), (tables, 1))
    first, second, third = (
        serialize_weights(fusion.fit(data, model="experts", epochs=1, slots=10, seed=seed, replicas=1))
        for data, seed in runs
    )
    assert first == second != third


def test_sample_without_data_gets_prior_and_flag(planted, anchored):
    samples = planted[0]["samples"]
    result = fusion.predict(
        anchored,
        {name: table.filter(pl.col("id") != "s00000") for name, table in planted[0].items()} | {"samples": samples},
    )
    known = samples.filter(pl.col("split") != "test")
    assert result.columns == [
        "id",
        "label",
        "score",
        "score_low",
        "score_high",
        "p_negative",
        "p_neutral",
        "p_positive",
        "prior_only",
    ]
    assert result["id"].equals(samples["id"]) and result["prior_only"].to_list() == [True] + [False] * 399
    assert result["p_neutral"][0] == pytest.approx((known["label"] == "neutral").mean())
    assert result["score"][0] == pytest.approx(known["score"].mean())


def test_prediction_does_not_depend_on_the_other_samples(planted, anchored):
    alone = fusion.predict(anchored, {name: table.filter(id="s00017") for name, table in planted[0].items()})
    assert alone["score"][0] == pytest.approx(fusion.predict(anchored, planted[0])["score"][17], abs=1e-5)


def test_useless_modality_does_not_make_auto_worse():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(500, 4))
    ids = pl.DataFrame({"id": range(500)})
    score = signal.sum(axis=1) + rng.normal(0, 0.3, 500)
    tables = {
        "samples": ids.with_columns(score=score, split=pl.Series(["train"] * 250 + ["test"] * 250)),
        "good": ids.hstack(pl.DataFrame(signal)),
    }
    noisy = tables | {"useless": ids.hstack(pl.DataFrame(rng.normal(size=(500, 100))))}
    alone, both = (
        np.abs(fusion.predict(fusion.fit(data, slots=10, epochs=10, replicas=1), data)["score"].to_numpy() - score)[
            250:
        ].mean()
        for data in (tables, noisy)
    )
    assert both <= 1.1 * alone < 0.5


def _build_numeric_table(**target):
    ids = pl.DataFrame({"id": range(400)})
    table = ids.hstack(pl.DataFrame(np.random.default_rng(0).normal(size=(400, 12))))
    split = pl.Series("split", ["train"] * 300 + ["test"] * 100)
    return {"samples": table.select("id", split, **target), "numbers": table}


def test_auto_finds_a_threshold_in_one_column_of_many():
    tables = _build_numeric_table(label=(pl.col("column_0").abs() > 0.7).cast(pl.String))
    result = fusion.predict(fusion.fit(tables, slots=10, budget=1), tables)
    assert (result["label"] == tables["samples"]["label"])[300:].mean() > 0.95


def test_outlier_score_does_not_degrade_fit():
    tables = _build_numeric_table(score=pl.when(id=5).then(1e9).otherwise(100 + 20 * pl.col("column_0")))
    result = fusion.predict(fusion.fit(tables, model="linear", slots=10), tables)
    assert (result["score"] - tables["samples"]["score"])[300:].abs().mean() < 2


@pytest.mark.parametrize("rare", [np.arange(1_000.0, 1_004), np.arange(1_000.0, 1_100)])
def test_score_that_is_mostly_zero_keeps_its_scale(rare):
    scores = np.append(np.zeros(200), rare)
    task = fit_task(read_data({"samples": pl.DataFrame({"id": range(len(scores)), "score": scores})}))
    assert (task.score_mean, task.score_std) == pytest.approx((scores.mean(), scores.std()))


def test_fit_reports_validation_and_prior_scores(capsys):
    tables = _build_numeric_table(label=(pl.col("column_0") > -1).cast(pl.String))
    tables["samples"] = tables["samples"].with_columns(pl.col("split").replace("test", "valid"))
    right = fusion.predict(fusion.fit(tables, model="linear", slots=10), tables)["label"] == tables["samples"]["label"]
    commonest = tables["samples"]["label"] == "true"
    notes = capsys.readouterr().err
    assert "AUC 0.99" in notes.replace("1.000", "0.99") and "against 0.500 for the prior" in notes
    assert (
        f"accuracy {right[300:].mean():.3f}" in notes
        and f"false {right.filter(~commonest)[-(~commonest)[300:].sum() :].mean():.2f}" in notes
    )


def test_plan_respects_budget():
    shape = ModelShape((768, 74, 35), 50, TargetSpec((), ()), ("signal",) * 3, ((),) * 3)
    plans = [budget.plan_candidates(shape, 3_000, 500, seconds) for seconds in (60, 120, 600)]
    assert plans[0].seconds <= 60 and plans[1].seconds <= 120
    assert len(plans[0].networks) < len(plans[2].networks)


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    task = TargetSpec(("a", "b", "c"), (0.6, 0.3, 0.1))
    outputs = rng.normal(size=(8_000, 4))
    labels = rng.multinomial(1, task.compute_probabilities(outputs)).argmax(axis=1)
    assert fit_output_temperature(3 * outputs, task, Targets(labels, np.full(8_000, np.nan))) == pytest.approx(
        3, rel=0.1
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda samples: samples.drop("label", "score"), {}, "no training sample has a `label`"),
        (lambda samples: samples.with_columns(label=pl.lit("x")), {}, "every training sample has the label"),
        (lambda samples: samples.with_columns(label="score"), {}, "rename the column `score`"),
        (lambda samples: samples.with_columns(group=1), {}, "at least two groups"),
        (lambda samples: samples, {"model": "best"}, "choose from auto, linear"),
        (lambda samples: samples, {"slots": 3}, "slots"),
    ],
)
def test_unfittable_data_raises_input_error(planted, change, options, message):
    with pytest.raises(InputError, match=message):
        fusion.fit(planted[0] | {"samples": change(planted[0]["samples"])}, **options)


def test_real_activities_are_recognised(shared):
    result = fusion.predict(fusion.fit(shared / "hapt", model="linear", replicas=1), shared / "hapt")
    samples = pl.read_csv(shared / "hapt" / "samples.csv")
    assert (result["label"] == samples["label"]).filter(samples["split"] == "valid").mean() > 0.88


def test_fit_reports_targets_and_ignored_columns(planted, capsys):
    samples = planted[0]["samples"].drop("score").with_columns(mood=1)
    fusion.fit(planted[0] | {"samples": samples}, model="linear", slots=10)
    notes = capsys.readouterr().err
    known = (samples["split"] != "test").sum()
    assert f"Learning `label` (3 classes, {known} samples) from face, room, voice." in notes
    assert "ignored 1 column: mood." in notes


def test_tables_are_matched_whatever_their_letter_case(planted, anchored, write_directory):
    directory = write_directory({name.title(): table for name, table in planted[0].items()})
    expected = fusion.predict(anchored, planted[0])["score"].to_numpy()
    np.testing.assert_allclose(fusion.predict(anchored, directory)["score"], expected, atol=1e-3)
    with pytest.raises(InputError, match="differ only in case"):
        fusion.predict(anchored, planted[0] | {"Face": planted[0]["face"]})


def test_unit_mismatch_is_reported(planted, anchored, capsys):
    fusion.predict(anchored, planted[0])
    assert "Check the units" not in capsys.readouterr().err
    voice = planted[0]["voice"].with_columns(pl.col("f0") * 10, pl.col("^(time|start|end)$") * 1_000)
    fusion.predict(anchored, planted[0] | {"voice": voice})
    notes = capsys.readouterr().err
    assert "voice is far outside the training range in f0." in notes and "voice has a row every" in notes
