"""The public functions of `lacunary.fusion`, and the model that they return."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import DataSource
from lacunary.fusion.evaluation.alignments import AlignmentComparison, rank_alignments
from lacunary.fusion.evaluation.evaluate import DEFAULT_MODELS, FusionEvaluation, evaluate_models
from lacunary.fusion.explanation.explain import FusionExplanation, explain_samples
from lacunary.fusion.extraction.batch import extract_dataset
from lacunary.fusion.extraction.extractor import ExtractSettings
from lacunary.fusion.model import FusionState
from lacunary.fusion.prediction import predict_samples, reject_overwriting_input
from lacunary.fusion.settings import SettingsSource, merge_settings, split_options
from lacunary.fusion.storage import KIND, load_model, save_model
from lacunary.fusion.training.fit import fit_model, resolve_device
from lacunary.io.output import (
    check_output_directory,
    check_output_table,
    write_table,
)
from lacunary.io.tables import TableSource
from lacunary.runtime.extras import require_extras


class Model(FusionState):
    """What `fit` and `load` return.

    Example:
        >>> model = fusion.fit("data")
        >>> model.predict("new")
        >>> model.explain("data", split="test").features
    """

    def predict(self, data: DataSource, output: str | Path | None = None, **options: Any) -> pl.DataFrame:
        """Predict every sample, including those with missing values or modalities.

        Args:
            data: Data in any form that `fit` takes, or clips for a model fitted on extracted data.
            output: A .csv or .parquet file to write the result to.
            **options: How to read a wide table, as for `fusion.predict`.

        Returns:
            A row for each sample, as `fusion.predict` describes it.

        Example:
            >>> model.predict("new.csv").select("id", "score", "score_low", "score_high")
        """
        return predict(self, data, output, **options)

    def explain(self, data: DataSource, **options: Any) -> FusionExplanation:
        """Attribute each prediction to modalities, time segments and features.

        Args:
            data: As for `predict`.
            **options: `split`, `ids`, `seed` and the rest of `fusion.explain`'s keywords.

        Returns:
            The tables of the explanation.

        Example:
            >>> model.explain("data", split="test").features.sort("value")
        """
        return explain(self, data, **options)

    def save(self, path: str | Path) -> None:
        """Write the model's directory, atomically.

        Args:
            path: A new directory, or that of an earlier fusion model.

        Example:
            >>> model.save("model")
        """
        save_model(self, path)


def fit(
    data: DataSource, output: str | Path | None = None, *, settings: SettingsSource = None, **options: Any
) -> Model:
    """Fit a model of the label, the score or both, on the labelled samples outside the test split.

    Args:
        data: A directory, a pickle, one wide table, or the directory's tables by name.
        output: A directory to save the model in.
        settings: `FitSettings`, their fields by name, or a TOML file of those.
        **options: Fields of `FitSettings`, which override `settings`; and for a wide table, those of `DataOptions`.

    Returns:
        The model. Its `validation` holds its scores on the held-out samples.

    Example:
        >>> model = fusion.fit("patients.csv", label="outcome", modality={"labs": "lab_*"})
    """
    settings, reading = split_options(settings, options)
    if settings.device == "cuda":
        resolve_device(settings)
    if output is not None:
        check_output_directory(output, KIND)
    model = Model(**vars(fit_model(data, settings, reading)))
    if output is not None:
        model.save(output)
    return model


def load(source: Model | str | Path) -> Model:
    """Open a saved model, of this release or an earlier one. Loading runs no code.

    Args:
        source: The directory that `fit` or `Model.save` wrote. A model is returned as it is.

    Returns:
        The model, which treats data by the rules that it was fitted with.

    Example:
        >>> fusion.load("model").predict("new.csv")
    """
    return source if isinstance(source, Model) else Model(**vars(load_model(source)))


def predict(
    model: Model | str | Path, data: DataSource, output: str | Path | None = None, **options: Any
) -> pl.DataFrame:
    """Predict every sample, including those with missing values or modalities.

    Args:
        model: A model, or its directory.
        data: Data in any form that `fit` takes, or clips for a model fitted on extracted data.
        output: A .csv or .parquet file to write the result to.
        **options: For a wide table, fields of `DataOptions` such as `separator`.

    Returns:
        A row for each sample, in order: `id`; `label` and a `p_CLASS` for each class; `score` with `score_low` and
        `score_high`, a 90% interval; and `prior_only`, true where it has no modality that the model uses.

    Example:
        >>> fusion.predict("model", "new.csv", "predictions.csv")
    """
    reading = DataOptions.parse(options, "options")
    if output is not None:
        check_output_table(output, data)
        reject_overwriting_input(data, Path(output))
    predictions = predict_samples(load(model), data, reading)
    if output is not None:
        write_table(predictions, output)
    return predictions


def explain(
    model: Model | str | Path,
    data: DataSource,
    *,
    split: str | None = None,
    ids: TableSource | None = None,
    seed: int = 0,
    **options: Any,
) -> FusionExplanation:
    """Attribute each prediction to modalities, time segments and features.

    Args:
        model: A model, or its directory.
        data: As for `predict`.
        split: Explain only the samples of `train`, `valid` or `test`.
        ids: Explain only the samples in this table or list.
        seed: Of the sampled permutations.
        **options: For a wide table, fields of `DataOptions` such as `separator`.

    Returns:
        The tables of the explanation. `lacunary.report.fusion_explanation.write_explanation` makes a page of them.

    Example:
        >>> fusion.explain("model", "data", split="test").features.sort("value")
    """
    return explain_samples(load(model), data, DataOptions.parse(options, "options"), split, ids, seed)


def evaluate(
    data: DataSource,
    models: str | Sequence[str] = DEFAULT_MODELS,
    seeds: int = 3,
    *,
    settings: SettingsSource = None,
    **options: Any,
) -> FusionEvaluation:
    """Compare models under a fixed suite of gaps, on the labelled test split, or else by cross-validation.

    Args:
        data: As for `fit`.
        models: Their names, as a list or with commas between; or "all".
        seeds: How many times to fit each.
        settings: As for `fit`.
        **options: As for `fit`.

    Returns:
        The tables of the comparison. `lacunary.report.fusion.write_evaluation` makes a report of them.

    Example:
        >>> fusion.evaluate("data", ["auto", "linear"], seeds=1).scores.aurc
    """
    return evaluate_models(data, models, seeds, *split_options(settings, options))


def compare_alignments(data: DataSource, *, settings: SettingsSource = None, **options: Any) -> AlignmentComparison:
    """Cross-validate a ridge probe of each alignment. Test rows stay out, since this is for making a choice.

    Args:
        data: As for `fit`.
        settings: As for `fit`.
        **options: As for `fit`.

    Returns:
        The ranking. `lacunary.report.fusion.write_alignments` makes a report of it.

    Example:
        >>> fusion.compare_alignments("data").ranking
    """
    return rank_alignments(data, *split_options(settings, options))


def extract(
    clips: TableSource,
    output: str | Path,
    *,
    openface: str | Path | None = None,
    prune: bool = False,
    cluster: str | None = None,
    settings: SettingsSource = None,
    **options: Any,
) -> pl.DataFrame:
    """Turn videos, sound files or images into a data set. A rerun redoes only what failed or changed.

    Args:
        clips: A table with a `file` column, a directory of files, or one file.
        output: The directory to write.
        openface: A directory of OpenFace's CSV files, to take vision from.
        prune: Drop the output's clips that `clips` no longer has.
        cluster: A Dask scheduler's address, or "local".
        settings: `ExtractSettings`, their fields by name, or a TOML file of those.
        **options: Fields of `ExtractSettings`, which override `settings`.

    Returns:
        A row for each clip: `id`, `status`, `reason`, `seconds`, and the fraction of it that each modality covers.

    Example:
        >>> fusion.extract("clips.csv", "data").filter(status="failed")
    """
    require_extras("neural", "media")
    return extract_dataset(clips, output, merge_settings(ExtractSettings, settings, options), openface, prune, cluster)
