"""The registry of signals. A new signal is a file in this package and a line here."""

from lacunary.errors import InputError
from lacunary.links.features.plan import Operator
from lacunary.links.signals.als import ALS
from lacunary.links.signals.autoencoder import Autoencoder
from lacunary.links.signals.base import Signal
from lacunary.links.signals.content import ContentSimilarity
from lacunary.links.signals.conversions import Conversions
from lacunary.links.signals.degrees import Degrees
from lacunary.links.signals.ease import EASE
from lacunary.links.signals.ensemble import BPRSignal, LightGCNEnsemble
from lacunary.links.signals.item_knn import ItemKNN
from lacunary.links.signals.low_rank import LowRank
from lacunary.links.signals.mixture import PathMixture
from lacunary.links.signals.neighbours import Neighbours
from lacunary.links.signals.opinions import Opinions
from lacunary.links.signals.paths import MetaPaths
from lacunary.links.signals.recency import Recency
from lacunary.links.signals.repeats import Repeats
from lacunary.links.signals.sequence import NextItem
from lacunary.links.signals.transitions import Transitions
from lacunary.links.signals.trends import Trends
from lacunary.links.signals.user_knn import UserKNN
from lacunary.links.signals.walks import WalkEmbeddings

STANDARD: dict[str, type[Signal]] = {
    "degrees": Degrees,
    "paths": MetaPaths,
    "mixture": PathMixture,
    "user-knn": UserKNN,
    "item-knn": ItemKNN,
    "neighbours": Neighbours,
    "ease": EASE,
    "low-rank": LowRank,
    "als": ALS,
    "content": ContentSimilarity,
    "recency": Recency,
    "trends": Trends,
    "transitions": Transitions,
    "sequence": NextItem,
    "repeats": Repeats,
    "opinions": Opinions,
    "conversions": Conversions,
}
TRAINED: dict[str, type[Signal]] = {
    "autoencoder": Autoencoder,
    "bpr": BPRSignal,
    "lightgcn": LightGCNEnsemble,
    "walks": WalkEmbeddings,
}
"""The signals that the preset `full` adds."""
RETIRED: dict[tuple[str, int], type[Signal]] = {}
"""By name and version, signals that no new fit plans and that stored models still use."""


def get_preset_signals(preset: str) -> dict[str, type[Signal]]:
    return STANDARD | TRAINED if preset == "full" else STANDARD


def get_signal_class(operator: Operator) -> type[Signal]:
    current = {(name, candidate.version): candidate for name, candidate in get_preset_signals("full").items()}
    signal_type = (RETIRED | current).get((operator.signal, operator.version))
    if signal_type is None:
        raise InputError(
            f"This model uses version {operator.version} of the signal {operator.signal!r}, which this lacunary lacks. "
            "Upgrade lacunary, or add that signal to its table."
        )
    return signal_type
