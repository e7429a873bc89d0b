"""The validation figures that a fit reports."""

from dataclasses import dataclass

from lacunary.links.split_kind import SplitKind

_MIN_RELIABLE_SOURCES = 100


@dataclass(frozen=True)
class Summary:
    """Metrics on edges that were hidden from the signals, for sources that the trees were not trained on."""

    hidden_edges: int
    pairs: dict[str, dict[str, float]]
    """AUC and F1 against as many uniform non-edges, for `model` and `popularity`; empty if untrained."""
    ranker: str
    lists: dict[str, float]
    """NDCG@20 of the `model` and of cheap baselines."""
    split: SplitKind = SplitKind.RANDOM
    listed_sources: int = 0
    base_rate: float = 0.0
    """With `repeats`, the fraction of all pairs of active nodes that occurred in the hold-out period."""

    def __str__(self) -> str:
        if not self.pairs:
            return (
                "This graph is too small or too full to train on. Scores are a fixed blend of paths, peers, "
                "content and a little popularity: they order pairs, but are not calibrated."
            )
        lines = []
        if self.lists:
            among = f", for {self.listed_sources:,} sources" if self.listed_sources else ""
            lines.append(f"Top-20 lists, against the {self.split.description}{among}:")
            baselines = sorted(set(self.lists) - {"model"}, key=lambda name: (-self.lists[name], name))
            lines += [f"  {name:<22} NDCG@20 {self.lists[name]:.4f}" for name in ["model", *baselines[:1]]]
            if 0 < self.listed_sources < _MIN_RELIABLE_SOURCES:
                lines.append("  So few sources give only rough figures. `evaluate` gives intervals.")
        lines.append(f"Pairs: {self.hidden_edges:,} hidden edges, against as many uniform non-edges:")
        lines += [f"  {name:<22} AUC {row['auc']:.4f}   F1 {row['f1']:.4f}" for name, row in self.pairs.items()]
        if self.split is SplitKind.TIME:
            lines.append("The trees learned from this same period. `evaluate` tests on a later one, and may find less.")
        else:
            lines.append("These are from the fit's own hold-out. `evaluate` draws another, and tunes its baselines.")
        return "\n".join(lines)
