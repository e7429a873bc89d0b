"""`lacunary fusion`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from lacunary.cli.options import (
    Cluster,
    ColumnTypes,
    Decimal,
    Encoding,
    MissingValues,
    ModelPath,
    OutDirectory,
    OutTable,
    Seed,
    Separator,
    SkipRows,
    TimeFormat,
    create_command_group,
    expand_option_group,
    print_written,
)
from lacunary.io.option_syntax import use_option_syntax

app = create_command_group("Predict from multimodal data with missing values.")

DataPath = Annotated[Path, Argument(metavar="DATA", help="One wide table, a directory with samples.csv, or a pickle.")]
TextEncoder = Annotated[
    str | None, Option(metavar="NAME", help="A Hugging Face name or a directory.  [default: all-mpnet-base-v2]")
]


@dataclass(frozen=True)
class ReadFlags:
    """Options for reading DATA as one wide table."""

    separator: Separator = None
    encoding: Encoding = None
    skip_rows: SkipRows = None
    decimal: Decimal = None
    time_format: TimeFormat = None
    missing_values: MissingValues = None
    column_types: ColumnTypes = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that were given."""
        return {name: value for name, value in _drop_unset(**asdict(self)).items() if value is not False}


@dataclass(frozen=True)
class FitFlags(ReadFlags):
    """The options that `fit` and `evaluate` share."""

    label: Annotated[str | None, Option(metavar="COLUMN", help="For a wide table: the column of the class target.")] = (
        None
    )
    score: Annotated[
        str | None, Option(metavar="COLUMN", help="For a wide table: the column of the numeric target.")
    ] = None
    modality: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PATTERN", help="For a wide table: group columns into a modality, as labs='lab_*'. Repeatable."
        ),
    ] = None
    settings: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings; flags override it.")] = None
    device: Annotated[
        Literal["auto", "cpu", "cuda"] | None, Option(help="The device for training neural models.  [default: auto]")
    ] = None
    seed: Annotated[int | None, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")] = None
    replicas: Annotated[int | None, Option(metavar="N", help="Training runs to average.  [default: by model]")] = None
    slots: Annotated[int | None, Option(metavar="N", help="Time bins per sequence.  [default: 50]")] = None
    epochs: Annotated[int | None, Option(metavar="N", help="Epochs per neural model.  [default: by data size]")] = None
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Approximate training time for auto.  [default: 300]")
    ] = None
    text_encoder: TextEncoder = None
    embed_text: Annotated[bool, Option("--embed-text", help="Embed raw text even where text features exist.")] = False


@app.command()
def extract(
    clips: Annotated[Path, Argument(metavar="CLIPS", help="A directory, or a table of id, file and optional text.")],
    output: OutDirectory,
    openface: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="Read vision features from OpenFace's CSV files, named like the clips."),
    ] = None,
    text_encoder: TextEncoder = None,
    speech_model: Annotated[str | None, Option(metavar="NAME", help="[default: wav2vec2-base-960h]")] = None,
    face_encoder: Annotated[str | None, Option(metavar="NAME", help="[default: dinov2-small]")] = None,
    frame_rate: Annotated[float | None, Option(help="Face embeddings per second.  [default: 5]")] = None,
    min_confidence: Annotated[
        float | None, Option(help="Minimum confidence of an OpenFace frame.  [default: 0.8]")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Remove extracted clips that are no longer in CLIPS.")] = False,
    cluster: Cluster = None,
) -> None:
    """Extract a data set of features from videos, sound files or images."""
    from lacunary.runtime.extras import require_extras

    require_extras("neural", "media")
    from lacunary import fusion

    options = _drop_unset(text_encoder=text_encoder, speech_model=speech_model, face_encoder=face_encoder)
    options |= _drop_unset(frame_rate=frame_rate, min_confidence=min_confidence)
    statuses = fusion.extract(clips, output, openface=openface, prune=prune, cluster=cluster, **options)["status"]
    counts = (f"{(statuses == status).sum():,} {status}" for status in ("success", "partial", "failed"))
    print(f"Wrote {output}: {', '.join(counts)}.")


@app.command()
@expand_option_group
def fit(
    data: DataPath,
    output: OutDirectory,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="auto (the default), linear, lasso, kernel, forest, boosted, concat-gru, experts, "
            "reliability or anchored.",
        ),
    ] = None,
    *,
    fitting: FitFlags,
) -> None:
    """Fit a model of the label, the score or both."""
    from lacunary import fusion

    with use_option_syntax("flags"):
        fitted = fusion.fit(data, output, **_drop_unset(model=model), **fitting.to_keywords())
    print(f"Wrote {output}: {fitted.describe()}.")


@app.command()
@expand_option_group
def predict(model: ModelPath, data: DataPath, output: OutTable, *, reading: ReadFlags) -> None:
    """Predict every sample, including those with missing data."""
    from lacunary import fusion

    with use_option_syntax("flags"):
        predictions = fusion.predict(model, data, output, **reading.to_keywords())
    print_written(output, predictions.height)


@app.command()
@expand_option_group
def explain(
    model: ModelPath,
    data: DataPath,
    output: OutDirectory,
    split: Annotated[Literal["train", "valid", "test"] | None, Option(help="Explain only this split.")] = None,
    ids: Annotated[Path | None, Option(metavar="FILE", help="Explain only the ids in this table.")] = None,
    seed: Seed = 0,
    *,
    reading: ReadFlags,
) -> None:
    """Attribute each prediction to modalities, time segments and features."""
    from lacunary import fusion
    from lacunary.io.output import check_output_directory
    from lacunary.report.fusion_explanation import KIND, write_explanation

    check_output_directory(output, KIND)
    with use_option_syntax("flags"):
        explanation = fusion.explain(model, data, split=split, ids=ids, seed=seed, **reading.to_keywords())
    page = write_explanation(explanation, output)
    print(f"Report: {page.resolve()}")


@app.command()
@expand_option_group
def evaluate(
    data: DataPath,
    output: OutDirectory,
    models: Annotated[
        str | None,
        Option(metavar="A,B,C", help="Comma-separated model names, or `all`.  [default: auto and five more]"),
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, max=100, help="The number of seeds per model.  [default: 3]")
    ] = None,
    alignments: Annotated[bool, Option("--alignments", help="Compare alignments instead of models.")] = False,
    *,
    fitting: FitFlags,
) -> None:
    """Compare models under a fixed suite of gaps."""
    from lacunary import fusion
    from lacunary.console import print_note
    from lacunary.io.output import check_output_directory
    from lacunary.report import fusion as report
    from lacunary.report.page import KIND

    check_output_directory(output, KIND)
    options = fitting.to_keywords()
    if alignments:
        if models or seeds:
            print_note("--alignments uses a linear probe, so --models and --seeds have no effect.")
        with use_option_syntax("flags"):
            compared = fusion.compare_alignments(data, **options)
        page = report.write_alignments(compared, output)
        verdict = report.summarize_alignments(compared)
    else:
        with use_option_syntax("flags"):
            evaluation = fusion.evaluate(data, **_drop_unset(models=models, seeds=seeds), **options)
        page = report.write_evaluation(evaluation, output)
        verdict = report.summarize_evaluation(evaluation)
    print(*verdict, f"Report: {page.resolve()}", sep="\n")


def write_demo_data(directory: Path) -> None:
    from lacunary.fusion.simulate import generate_planted_evidence

    for name, table in generate_planted_evidence()[0].items():
        table.write_csv(directory / f"{name}.csv", float_precision=3)


def list_demo_commands(directory: Path) -> list[list[object]]:
    """Return the arguments of each demo command."""
    data = directory / "data"
    model = directory / "model"
    return [
        ["fit", data, "-o", model, "--model", "anchored"],
        ["predict", model, data, "-o", directory / "predictions.csv"],
        ["explain", model, data, "-o", directory / "explanation", "--split", "test"],
        ["evaluate", data, "-o", directory / "report", "--models", "linear,experts", "--seeds", 1],
    ]


def _drop_unset(**options: Any) -> dict[str, Any]:
    """Return the options that are not None. Defaults are defined in the settings, which are slow to import."""
    return {name: value for name, value in options.items() if value is not None}
