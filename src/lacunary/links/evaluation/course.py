"""The protocol of the CS3319 course, whose threshold is chosen on the same pairs that it scores."""

import numpy as np

from lacunary.errors import InputError
from lacunary.graph import Graph
from lacunary.links.evaluation.protocols import TEST_FRACTION, make_protocol, sample_test_pairs
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features.content import encode_content, fit_encoders, with_content_edges
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.settings import LinkSettings
from lacunary.links.split_kind import SplitKind
from lacunary.links.training.classifier import FOLD_COUNT, MIN_POSITIVE_COUNT, assign_folds, train_classifier
from lacunary.links.training.examples import EDGE, UNIFORM, build_pair_examples
from lacunary.links.training.holdout import plan_operators
from lacunary.metrics.classification import compute_auc, compute_best_f1
from lacunary.runtime.cluster import map_on_threads


def run_course_protocol(graph: Graph, name: str, settings: LinkSettings) -> dict[str, float]:
    """Hide 10%, add as many uniform non-edges, and take 5-fold out-of-fold F1 at the best threshold."""
    rng = np.random.default_rng(settings.seed)
    settings = settings.model_copy(update={"repeats": False})
    content = encode_content(graph, fit_encoders(graph, graph.relations[name], settings.seed))
    protocol = make_protocol(with_content_edges(graph, content, settings.seed), name, SplitKind.RANDOM, None, rng)
    view = View.from_graph(protocol.visible, name)
    drawn = sample_test_pairs(protocol, view, rng).get("uniform")
    if drawn is None or np.bincount(drawn.labels).min() < MIN_POSITIVE_COUNT:
        raise InputError(
            f"The course protocol needs at least {MIN_POSITIVE_COUNT / TEST_FRACTION:,.0f} edges. Leave it out."
        )
    operators = plan_operators(view, settings)
    extractor = FeatureExtractor.from_operators(
        view, operators, train_signals(view, operators, TrainingContext(content))
    )
    pairs, order = Pairs.group_by_source(drawn.sources, drawn.targets)
    ids = list(extractor.plan.features)
    examples = build_pair_examples(extractor, ids, pairs, np.where(drawn.labels[order], EDGE, UNIFORM), map_on_threads)
    folds = assign_folds(examples, view.relation.is_within_type, settings.seed, FOLD_COUNT)
    scores = train_classifier(ids, examples, folds, {}, settings.seed, uses_every_fold=True).out_of_fold
    return {"optimistic_f1": compute_best_f1(examples.labels, scores), "auc": compute_auc(examples.labels, scores)}
