"""Hold-outs and cross-validation folds of rows. Splits of a graph's edges are in `links.training.splits`."""

from lacunary.splitting.folds import assign_group_folds, assign_stratified_folds, sample_holdout

__all__ = ["assign_group_folds", "assign_stratified_folds", "sample_holdout"]
