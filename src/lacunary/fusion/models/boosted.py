"""Gradient-boosted trees on pooled statistics. LightGBM handles missing values natively."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lacunary.errors import InputError
from lacunary.estimators.boosting import BoostingResult, EarlyStopping, build_dataset, train_booster
from lacunary.estimators.lightgbm_runtime import get_thread_count, lightgbm, load_booster
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import build_fixed_views
from lacunary.fusion.models.base import FusionModel, ModelShape
from lacunary.fusion.models.forest import MAX_TREE_CLASSES
from lacunary.fusion.models.statistics import compute_statistics
from lacunary.fusion.task import Targets
from lacunary.runtime.threads import get_core_count

COPY_COUNT = 2
MAX_ROUNDS = 1_000
ROUNDS_WITHOUT_VALIDATION = 100
EARLY_STOPPING_ROUNDS = 30
SCREENED_FEATURES = 10
_MIN_ROWS_PER_FEATURE = 5


class Boosted(FusionModel):
    """One booster for the classes, and another for the score. `random_splits` makes smoother trees."""

    def __init__(self, shape: ModelShape, random_splits: bool = False) -> None:
        super().__init__(shape)
        if len(shape.task.classes) > MAX_TREE_CLASSES:
            raise InputError(f"`boosted` supports at most {MAX_TREE_CLASSES} classes. Choose another model.")
        self.random_splits = random_splits
        self.classes = _Booster()
        self.score = _Booster()

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        return {key: np.frombuffer(booster.text, np.uint8) for key, booster in self._get_boosters().items()}

    def restore_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        for key, booster in self._get_boosters().items():
            booster.restore(arrays[key].tobytes())

    def count_parameters(self) -> int:
        return sum(
            int(leaves)
            for booster in (self.classes, self.score)
            for leaves in re.findall(rb"num_leaves=(\d+)", booster.text)
        )

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        # Round, or a tree would split on floating-point error, which depends on the other samples in the batch.
        return compute_statistics(values, masks, self.shape.kinds[modality]).round(decimals=4)

    def fuse(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        features = _concatenate_codes(codes, present)
        outputs = np.zeros((len(present), self.shape.task.output_count), np.float32)
        if self.classes.booster is not None:
            # Of two classes, only the second has a logit.
            logits = self.classes(features)
            outputs[:, -1 - logits.shape[1] : -1] = logits
        if self.score.booster is not None:
            outputs[:, -1:] = self.score(features)
        return outputs

    def fit(
        self,
        train: tuple[Slots, Targets],
        valid: tuple[Slots, Targets],
        valid_masks: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Train on complete and masked copies, with early stopping on `valid` under `valid_masks`."""
        slots, targets = train
        views = build_fixed_views(slots.masks, COPY_COUNT)
        copies = [slots, *(self.shape.mask_features(slots, rng, probability=1) for _ in range(COPY_COUNT - 1))]
        features = np.vstack(
            [self.map_batches(_concatenate_codes, copy, views[:, :, index, None]) for index, copy in enumerate(copies)]
        )
        valid_features = self.map_batches(_concatenate_codes, valid[0], valid_masks)
        truth = valid[1].repeat(valid_masks.shape[2])
        settings = self._build_parameters(features, int(rng.integers(2**31)))
        if self.shape.task.classes:
            prior = np.log(self.shape.task.prior)
            is_binary = len(prior) == 2
            settings |= {"objective": "binary"} if is_binary else {"objective": "multiclass", "num_class": len(prior)}
            labels = [
                np.where(label >= 0, label, np.nan) for label in (np.tile(targets.label, COPY_COUNT), truth.label)
            ]
            self.classes.fit(settings, (features, valid_features), labels, np.diff(prior) if is_binary else prior)
        if self.shape.task.score_mean is not None:
            settings |= {"objective": "huber", "alpha": 1.0, "metric": "l1", "num_class": 1}
            self.score.fit(
                settings, (features, valid_features), [np.tile(targets.score, COPY_COUNT), truth.score], np.zeros(1)
            )

    def _get_boosters(self) -> dict[str, _Booster]:
        return {"classes._extra_state": self.classes, "score._extra_state": self.score}

    def _build_parameters(self, features: np.ndarray, seed: int) -> dict[str, Any]:
        rows, columns = features.shape
        return {
            "learning_rate": 0.1 if len(self.shape.task.classes) > 2 or rows > 40_000 else 0.05,
            "num_leaves": int(np.clip(rows // 200, 6, 63)),
            "min_data_in_leaf": int(np.clip(rows // 40, 2, 20)),
            "feature_fraction": float(np.clip(50 / columns, 0.25, 0.7)),
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            "max_bin": 255 if columns <= 100 else 63,
            "extra_trees": self.random_splits,
            "seed": seed,
            "num_threads": get_core_count(),
        }


def _concatenate_codes(codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
    return np.concatenate([np.where(present[:, index, None], code, np.nan) for index, code in enumerate(codes)], axis=1)


def _train_booster(
    settings: dict[str, Any], parts: Sequence[tuple[np.ndarray, np.ndarray]], init_score: np.ndarray
) -> BoostingResult:
    (rows, targets), (valid_rows, valid_targets) = parts
    data = build_dataset(rows, targets, settings, init_score=init_score.repeat(len(rows)))
    if not len(valid_rows):
        return train_booster(data, settings, ROUNDS_WITHOUT_VALIDATION)
    valid = build_dataset(
        valid_rows, valid_targets, settings, init_score=init_score.repeat(len(valid_rows)), reference=data
    )
    return train_booster(data, settings, MAX_ROUNDS, EarlyStopping(valid, EARLY_STOPPING_ROUNDS))


class _Booster:
    """LightGBM's trees, stored as the bytes of its text format."""

    def __init__(self) -> None:
        self.booster: lightgbm.Booster | None = None
        self.text = b""

    def fit(
        self,
        settings: dict[str, Any],
        features: Sequence[np.ndarray],
        targets: Sequence[np.ndarray],
        init_score: np.ndarray,
    ) -> None:
        """Train from `init_score`. `features` and `targets` each hold the training part, then the validation part."""
        has_target = [np.isfinite(target) for target in targets]
        parts = [
            (rows[row_mask], target[row_mask])
            for rows, target, row_mask in zip(features, targets, has_target, strict=True)
        ]
        if not has_target[0].any():
            return
        result = _train_booster(settings, parts, init_score)
        columns = features[0].shape[1]
        if (
            has_target[1].any()
            and columns > 2 * SCREENED_FEATURES
            and len(features[0]) < _MIN_ROWS_PER_FEATURE * columns
        ):
            # With few rows for each feature, the remaining features mostly fit noise.
            is_selected = np.isin(
                np.arange(columns),
                np.argsort(-result.booster.feature_importance("gain", result.round_count))[:SCREENED_FEATURES],
            )
            screened = [(np.where(is_selected, rows, 0), target) for rows, target in parts]
            result = min(
                result,
                _train_booster(settings | {"feature_fraction": 0.7}, screened, init_score),
                key=lambda candidate: candidate.validation_loss,
            )
        self.restore(result.to_text().encode())

    def __call__(self, features: np.ndarray) -> np.ndarray:
        assert self.booster is not None
        scores = self.booster.predict(features, raw_score=True, num_threads=get_thread_count(get_core_count()))
        return np.reshape(scores, (len(features), -1))

    def restore(self, text: bytes) -> None:
        self.text = text
        self.booster = load_booster(text.decode()) if text else None
