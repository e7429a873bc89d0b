"""Write the archives in release-0.4.0. This script calls the API of that release (commit d41685f), not today's.

    PYTHONPATH=CHECKOUT_OF_0.4.0/src python tests/fusion/make_release_fixtures.py

models.tar.xz holds simulated data sets in `data/`, and in `models/NAME/` a model, the name of its data set and its
outputs. extracted.tar.xz holds clips, the data set extracted from them, a model of it and its predictions.
"""

import json
import os
import shutil
import string
import tarfile
import tempfile
from pathlib import Path

import av
import numpy as np
import polars as pl
import torch
import transformers

from lacunary import fusion
from lacunary.fusion.extraction.simulate import hum, portrait, write_clip
from lacunary.fusion.models import MODELS
from lacunary.fusion.storage import FORMAT

OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "release-0.4.0"
SAMPLE_COUNT = 60
KEPT_SAMPLE_COUNT = 8
TRANSFORMER_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def simulate_tables():
    """Return tables by modality, with every kind of input and both alignments."""
    rng = np.random.default_rng(0)
    ids = np.array([f"s{index}" for index in range(SAMPLE_COUNT)])
    sign = np.arange(SAMPLE_COUNT) % 3 - 1
    labels = np.array(["negative", "neutral", "positive"])[sign + 1]

    def simulate_modality(step_count, feature_count, missing_fraction=0.0):
        values = rng.normal(size=(SAMPLE_COUNT * step_count, feature_count)) + sign.repeat(step_count)[:, None]
        values[rng.random(values.shape) < missing_fraction] = np.nan
        columns = {f"f{index}": column for index, column in enumerate(values.round(2).T)}
        return pl.DataFrame({"id": ids.repeat(step_count)} | columns).fill_nan(None)

    return {
        "samples": pl.DataFrame({"id": ids, "label": labels, "score": (sign * rng.uniform(1, 3, len(ids))).round(2)}),
        "timed": simulate_modality(24, 3).with_columns(time=np.tile(np.arange(24) / 4, SAMPLE_COUNT)),
        "untimed": simulate_modality(6, 34),
        "irregular": simulate_modality(6, 3, 0.5).with_columns(time_ms=np.tile(np.arange(6) * 1_000, SAMPLE_COUNT)),
        "static": simulate_modality(1, 3, 0.1).with_columns(colour=np.array(["red", "green", "blue"])[sign + 1]),
    }


def write_tables(name, tables):
    """Write the first samples only. `s1` lacks the first modality."""
    directory = Path("data", name)
    directory.mkdir(parents=True, exist_ok=True)
    kept_ids = tables["samples"]["id"][:KEPT_SAMPLE_COUNT].to_list()
    for index, (table_name, table) in enumerate(tables.items()):
        is_kept = pl.col("id").is_in(kept_ids) & ((pl.col("id") != "s1") | (index != 1))
        table.filter(is_kept).write_csv(directory / f"{table_name}.csv")
    return directory


def write_model(name, training_data, data_path, explain=False, **options):
    directory = Path("models", name)
    directory.mkdir(parents=True)
    model = fusion.fit(training_data, **({"slots": 10, "epochs": 2, "replicas": 1, "device": "cpu"} | options))
    for member in model.ensemble.members:
        for parameter in member.network.parameters():
            parameter.data = parameter.data.bfloat16().float()  # Halves the size of the archive.
    model.save(directory / "model")
    model = fusion.load(directory / "model")
    (directory / "data_path.txt").write_text(data_path.as_posix())
    model.predict(data_path).write_parquet(directory / "predictions.parquet")
    if explain:
        explanation = model.explain(data_path, ids=["s0", "s1"])
        for table_name in ("modalities", "evidence", "features", "effects", "routing"):
            if not (table := getattr(explanation, table_name)).is_empty():
                table.write_parquet(directory / f"{table_name}.parquet")
        (directory / "provenance.json").write_text(json.dumps(explanation.provenance))


def write_text_encoder():
    letters = string.ascii_lowercase
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained("encoder")
    config = transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.2, **TRANSFORMER_SIZES)
    transformers.BertModel(config).save_pretrained("encoder")


def write_models():
    tables = simulate_tables()
    pair = {name: tables[name] for name in ("samples", "timed", "static")}
    full_path, pair_path = write_tables("full", tables), write_tables("pair", pair)
    for name in MODELS:
        if name in ("linear", "lasso", "kernel", "forest", "boosted", "concat-gru"):
            write_model(name, tables, full_path, model=name)
        else:
            write_model(name, pair, pair_path, explain=name in ("anchored", "experts"), model=name)

    rng = np.random.default_rng(1)
    values = rng.normal(size=(200, 3)).round(2)
    wide = pl.DataFrame(values, ["lab_a", "lab_b", "age"]).with_columns(
        region=rng.choice(["north", "south"], len(values)),
        price=np.exp(1.5 * values[:, 0] + values[:, 2]).round(3) + 0.001,
        outcome=np.where(values[:, 1] > 0, "yes", "no"),
    )
    wide_path = Path("data/wide.csv")
    wide.head(KEPT_SAMPLE_COUNT).write_csv(wide_path)
    options = {"modality": {"labs": "lab_*"}, "replicas": 2}
    write_model("wide-log-score", wide.drop("outcome"), wide_path, score="price", budget=8, **options)
    write_model("wide-label", wide.drop("price"), wide_path, label="outcome", model="boosted", **options)

    texts = {"samples": tables["samples"].with_columns(text="it is " + pl.col("label"))}
    write_model("text", texts, write_tables("text", texts), model="linear", text_encoder="encoder")


def write_extracted():
    open_container = av.open
    av.open = lambda *arguments, metadata_errors=None, **options: open_container(*arguments, **options)
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    Path("vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer("vocab.json").save_pretrained("speech")
    speech_config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, **TRANSFORMER_SIZES)
    transformers.Wav2Vec2ForCTC(speech_config).save_pretrained("speech")
    transformers.ViTModel(transformers.ViTConfig(**TRANSFORMER_SIZES)).save_pretrained("faces")
    Path("faces/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    Path("clips").mkdir()
    rows = []
    for index in range(10):
        label, pitch = (("low", 110), ("high", 220))[index % 2]
        write_clip(Path(f"clips/clip{index}.mp4"), portrait(0.3), hum(pitch + index, 0.3))
        rows.append({"id": f"clip{index}", "file": f"clip{index}.mp4", "label": label, "text": "a hum"})
    pl.DataFrame(rows).write_csv("clips/clips.csv")
    fusion.extract("clips/clips.csv", "extracted", text_encoder="encoder", speech_model="speech", face_encoder="faces")
    fusion.fit("extracted", "model", model="linear", slots=10, replicas=1)
    fusion.predict("model", "extracted").write_parquet("predictions.parquet")


def write_archive(name, paths):
    def remove_owner(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(OUTPUT_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
        for path in paths:
            archive.add(path, filter=remove_owner)


if __name__ == "__main__":
    assert FORMAT == 4, "Put release 0.4.0 on PYTHONPATH."
    torch.set_num_threads(1)
    torch.manual_seed(0)
    working_directory = tempfile.mkdtemp()
    os.chdir(working_directory)
    os.environ["LACUNARY_CACHE"] = str(Path("cache").resolve())
    write_text_encoder()
    write_models()
    write_archive("models", ["data", "encoder", "models"])
    write_extracted()
    write_archive("extracted", ["clips", "extracted", "model", "predictions.parquet"])
    shutil.rmtree(working_directory)
