"""Checks on columns of class labels and categories."""

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.tables.cells import is_missing_word

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("valid", "val", "validation", "dev"), "valid")
_MAX_TYPICAL_CLASS_COUNT = 20


def check_classes(labels: pl.Series, origin: str, remedy: str) -> None:
    """Raise InputError if the labels look like measurements. Print a note for labels that may mean "missing"."""
    present = labels.filter(~is_missing_word(labels)).drop_nulls()
    numbers = present.str.replace_all(",", ".").cast(pl.Float64, strict=False)
    if not numbers.has_nulls():
        distinct_count, has_fractions = numbers.n_unique(), (numbers != numbers.round()).any()
        has_many_values, is_mostly_unique = (
            distinct_count > _MAX_TYPICAL_CLASS_COUNT,
            distinct_count > max(len(numbers) / 2, 5),
        )
        # Each condition alone also holds for real classes: half-star ratings, a hundred numbered topics, a handful of
        # labels.
        if sum([has_fractions, has_many_values, is_mostly_unique]) >= 2:
            raise InputError(
                f"{origin}: the labels are {distinct_count:,} different numbers, and each would become a class. "
                f"{remedy} If they are classes, prefix each with a letter."
            )
    warn_missing_words(labels, origin)


def warn_missing_words(text: pl.Series, origin: str) -> None:
    """Print a note if a text column has cells such as NA. They are kept, since NA may be North America."""
    if len(missing_words := text.filter(is_missing_word(text))):
        spellings = ", ".join(map(repr, missing_words.unique().sort()))
        print_note(
            f"{origin}, column {text.name!r}: treated {spellings} as a value. If it means missing, empty those cells."
        )


def warn_similar_labels(labels: pl.Series, origin: str) -> None:
    """Print a note for labels that differ only in case or Unicode form. They remain separate classes."""
    classes = labels.drop_nulls().unique().sort()
    similar = classes.filter(classes.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".").is_duplicated())
    if len(similar):
        names = ", ".join(map(repr, similar[:10]))
        print_note(
            f"{origin}: the labels {names} are treated as separate classes. "
            "If they are the same class, use one spelling."
        )


def strip_float_suffix(labels: pl.Series) -> pl.Series:
    """Turn the labels 0.0, 1.0, 2.0 back into 0, 1, 2. pandas writes them so once a cell is empty."""
    return labels.str.head(-2) if labels.str.contains(r"^-?\d+[.,]0$").all() else labels
