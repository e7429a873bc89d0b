import pickle

import numpy as np
import polars as pl
import pytest

from lacunary import InputError
from lacunary.fusion import simulate
from lacunary.fusion.alignment.adapter import fit_adapter
from lacunary.fusion.data import dataset as sizes
from lacunary.fusion.data.read import hash_dataset, read_data
from lacunary.fusion.data.splits import build_validation_masks, describe_divided_groups

SAMPLES = "id,group,split,label,score\n007,g,train,a,1.5\nNA,h,valid,b,-1\nc,i,test,a,0\n"
SENSOR = "id,time,x,y\n007,0.0,1.5,2\n007,0.5,2.5,3\nNA,0.0,4.5,5\n"


def test_messy_files_parse_like_clean_ones(write_directory):
    clean = read_data(write_directory({"samples": SAMPLES, "sensor": SENSOR}))
    samples = "\ufeffID;Group;Split;Label;Score\r\n 007 ;g;Train;a;1,5\r\n\r\nNA;h;val;b;-1\r\nc;i;TEST;a;0\r\n"
    sensor = "Id\tTime\tx\ty\nNA\t0\t4.5\t5\n007\t0.5\t2.5\t3\n007\t0\t1.5\t2\n"
    messy = read_data(write_directory({"samples": samples, "sensor": sensor}, "messy"))
    assert clean.samples["id"].to_list() == ["007", "NA", "c"]
    assert hash_dataset(messy) == hash_dataset(clean)
    numbered = "".join(f"{index or 'index'},{line}\n" for index, line in enumerate(SENSOR.splitlines()))
    spaced = {"samples": SAMPLES.replace(",", "  "), "sensor": numbered.replace(",", "  ")}
    assert hash_dataset(read_data(write_directory(spaced, "spaced"))) == hash_dataset(clean)


def test_unsupported_table_format_is_reported(write_directory, capsys):
    directory = write_directory({"samples": SAMPLES})
    (directory / "sensor.txt").write_text(SENSOR)
    assert not read_data(directory).modalities
    assert "sensor.txt was ignored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("draw", "width", "steps", "padding"),
    [
        (lambda rng, size: rng.normal(size=size), 3, 10, True),
        (lambda rng, size: rng.normal(size=size), 12, 1, True),
        (lambda rng, size: rng.lognormal(size=size), 3, 1, False),
        (lambda rng, size: rng.integers(2, size=size), 30, 1, False),
        (lambda rng, size: rng.poisson(40, size), 12, 10, False),
        (lambda rng, size: rng.normal(size=size).clip(0), 12, 10, False),
    ],
)
def test_zero_rows_are_padding_only_where_no_reading_could_be_zero(draw, width, steps, padding):
    values = draw(np.random.default_rng(0), (100 * steps, width)).astype(float)
    values[:steps] = 0
    values[-1, 0] = np.inf
    sensor = pl.DataFrame(values, orient="row").with_columns(id=np.arange(100).repeat(steps))
    data = read_data({"samples": pl.DataFrame({"id": range(100)}), "sensor": sensor})
    adapter = fit_adapter(data, np.ones(100, bool), 10)
    assert adapter(adapter.preprocess(data)).masks.any(axis=(1, 2)).tolist() == [not padding] + [True] * 99
    assert (data.audit["sensor"]["all-zero rows"], data.audit["sensor"]["infinite cells"]) == (steps, 1)


def test_labels_differing_only_in_case_are_reported(write_directory, capsys):
    read_data(write_directory({"samples": SAMPLES.replace("test,a", "test,A")}))
    assert "the labels 'A', 'a' are treated as separate classes" in capsys.readouterr().err


def test_labels_of_other_splits_are_not_even_parsed(write_directory):
    directory = write_directory({"samples": SAMPLES.replace("test,a,0", "test,secret,unknown"), "sensor": SENSOR})
    samples = read_data(directory, labelled=("train", "valid")).samples
    assert samples.select("label", "score").row(2) == (None, None)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"sensor": SENSOR}, "no samples.csv"),
        ({"samples": SAMPLES + "c,i,test,a,0\n"}, "row 4: 'c' is a duplicate id"),
        ({"samples": SAMPLES.replace("valid", "later")}, "'later' is not a split"),
        ({"samples": SAMPLES.replace("1.5", "high")}, "'score'.*'high' is not a number"),
        ({"samples": SAMPLES, "sensor": "id,x\n7,1\n7,2\n"}, "sensor.csv shares no ids"),
        ({"samples": SAMPLES, "sensor": "id,start,x\nc,1,2\n"}, "only one of `start` and `end`"),
        ({"samples": SAMPLES, "sensor": "id,start,end,x\nc,2,1,3\n"}, "before its start"),
        ({"samples": SAMPLES, "sensor": "id,time,x\nc,0,1\nc,,2\n"}, "row 2.*not a time"),
        (
            {"samples": SAMPLES, "sensor": "id,x,y\nc,1,2\nc,1,(3)\nc,1,4\nc,1,(5)\nc,1,6\n"},
            "'y', data row 2.*not a number",
        ),
        ({"samples": SAMPLES, "sensor": "id,x,label\nc,1,0\n"}, "has a column 'label'"),
    ],
)
def test_invalid_directory_raises_input_error(write_directory, tables, message):
    with pytest.raises(InputError, match=message):
        read_data(write_directory(tables))


def test_sizes_past_the_limits_are_rejected():
    samples = pl.DataFrame({"id": ["a"]})
    long = pl.DataFrame({"x": np.ones(sizes.MAX_SEQUENCE + 1)}).with_columns(id=pl.lit("a"))
    wide = pl.DataFrame(np.ones((1, sizes.MAX_FEATURES + 1))).with_columns(id=pl.lit("a"))
    many = {f"m{index}": samples for index in range(sizes.MAX_MODALITIES + 1)}
    for tables, what in (({"m": long}, "rows of one sample"), ({"m": wide}, "features"), (many, "modalities")):
        with pytest.raises(InputError, match=f"{what} is .* exceeds the limit"):
            read_data({"samples": samples} | tables)


def _write_pickle(content, tmp_path):
    (tmp_path / "data.pkl").write_bytes(pickle.dumps(content))
    return tmp_path / "data.pkl"


def test_mmsa_defects_are_corrected_and_counted(tmp_path):
    content = simulate.generate_mmsa((24, 8, 8), steps=30, text_width=12)
    data = read_data(_write_pickle(content, tmp_path))
    whole = {key: np.concatenate([part[key] for part in content.values()]) for key in content["test"]}
    attention = whole["text_bert"][:, 1] > 0
    real = whole["vision"].any(axis=2)
    beyond = real & (np.arange(30) >= whole["vision_lengths"][:, None])
    vision = data.modalities["vision"]
    np.testing.assert_array_equal(data.modalities["text"].values, whole["text"][attention])
    np.testing.assert_array_equal(vision.values[vision.observed], whole["vision"][real].astype(np.float32))
    assert data.audit["text"]["rows outside the attention mask"] == (~attention).sum()
    assert data.audit["vision"]["rows kept beyond the stated length"] == beyond.sum() > 0
    assert data.audit["audio"]["empty or NaN cells"] == np.isnan(whole["audio"]).sum() > 0
    assert data.audit["audio"]["infinite cells"] == np.isinf(whole["audio"]).sum() > 0
    assert data.samples["group"][9] == "train1"
    assert ((data.samples["label"] == "negative") == (data.samples["score"] < 0)).all()


def test_mult_scores_and_transposed_tokens_are_read(tmp_path):
    part = simulate.generate_mmsa((8, 8, 8), steps=10, text_width=4)["train"]
    usual = read_data(_write_pickle({"train": part}, tmp_path))
    part["labels"] = part.pop("regression_labels")[:, None, None]
    part["text_bert"] = part["text_bert"].transpose(0, 2, 1)
    part["id"] = np.array([name.split("$_$") for name in part["id"]], dtype=bytes)
    assert hash_dataset(read_data(_write_pickle({"train": part}, tmp_path))) == hash_dataset(usual)


def test_aligned_mmsa_keeps_each_step_with_its_token(tmp_path):
    part = simulate.generate_mmsa((8, 8, 8), steps=50, text_width=12)["train"]
    del part["audio_lengths"], part["vision_lengths"]
    part["vision"][:] = 0
    part["vision"][:, 1:3] = 1
    data = read_data(_write_pickle({"train": part}, tmp_path))
    np.testing.assert_array_equal(data.modalities["vision"].sample, data.modalities["text"].sample)
    assert data.modalities["vision"].observed.sum() == 16


@pytest.mark.parametrize(
    ("change", "message"),
    [({"audio": np.zeros((3, 5, 74))}, "`audio` has shape"), ({"classification_labels": [7] * 8}, "not 0, 1 or 2")],
)
def test_invalid_mmsa_raises_input_error(tmp_path, change, message):
    part = simulate.generate_mmsa((8, 8, 8), steps=10, text_width=4)["train"]
    with pytest.raises(InputError, match=message):
        read_data(_write_pickle({"train": part | change}, tmp_path))


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_divides_a_group_even_if_the_users_split_does(seed):
    rng = np.random.default_rng(seed)
    columns = {"id": range(60), "group": rng.integers(9, size=60), "split": rng.choice(["train", "valid"], 60)}
    data = read_data({"samples": pl.DataFrame(columns)})
    folds = build_validation_masks(data, seed)
    assert "divides" in describe_divided_groups(data.samples)
    assert (np.sum(folds, axis=0) == 1).all()
    assert all(not set(columns["group"][fold]) & set(columns["group"][~fold]) for fold in folds)


def test_totals_row_is_not_a_sample(write_directory):
    summed = write_directory({"samples": SAMPLES + "Total,,,,0.5\n", "sensor": SENSOR + "Total,,8.5,10\n"}, "summed")
    assert hash_dataset(read_data(summed)) == hash_dataset(
        read_data(write_directory({"samples": SAMPLES, "sensor": SENSOR}))
    )
