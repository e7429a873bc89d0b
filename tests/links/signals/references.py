"""Dense NumPy implementations of the signals, by which their values are checked."""

import numpy as np
from sklearn.linear_model import Ridge

from lacunary import links
from lacunary.links.features.histories import Histories
from lacunary.links.features.snapshot import Hop
from lacunary.links.learned.next_item import ITEMS

from .event_log import SETTINGS, build_log_graph


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def normalize_symmetrically(x):
    return x / np.sqrt(np.outer(x.sum(1), x.sum(0)).clip(1))


def broadcast_to_sources(case, values):
    return np.broadcast_to(values, case.x.shape)


def compute_paths(case, _):
    hops = [
        case.view.snapshot.get_operator(Hop(step)).toarray()
        for step in (case.view.task.step, case.view.task.step.reverse())
    ]
    peers = hops[0] @ hops[1] * (1 - np.eye(len(case.x)))
    return {"reads> <reads reads> [symmetric]": peers @ hops[0] * np.sqrt(case.x.sum(1, keepdims=True).clip(1))}


def compute_user_knn(case, _):
    cosines = normalize_rows(case.x) @ normalize_rows(case.x).T * (1 - np.eye(len(case.x)))
    return {"peers: mean cosine": cosines @ case.x / np.where(case.x.any(0), case.x.sum(0), np.nan)}


def compute_item_knn(case, _):
    cosines = (
        normalize_rows(case.x.T / case.x.sum(1).clip(1) ** 0.25)
        @ normalize_rows(case.x.T / case.x.sum(1).clip(1) ** 0.25).T
    )
    known = np.outer(case.x.any(1), case.x.any(0))
    return {"item-kNN: root of summed squared cosines": np.where(known, np.sqrt(case.x @ cosines**2), np.nan)}


def compute_neighbours(case, _):
    weighted = case.x.T / np.sqrt(case.x.sum(1).clip(1))
    masses = weighted.sum(1).clip(1e-9)
    table = weighted @ case.x / np.outer(masses**0.6, masses**0.4) * (1 - np.eye(len(masses)))
    return {"neighbours of the history": case.x @ table}


def compute_ease(case, learned):
    fields = case.extractor.plan.operators["ease"].parameters
    weights = case.x.sum(1).clip(1) ** -fields["source_power"]
    head = case.x[:, learned["head"]]
    gram = head.T * weights * case.x.sum() / (weights @ case.x.sum(1)) @ head
    precision = np.linalg.inv(gram + np.diag(fields["ridge"] + fields["dropout"] * gram.diagonal()))
    scores = np.full(case.x.shape, np.nan)
    scores[:, learned["head"]] = head @ (np.eye(len(gram)) - precision / precision.diagonal())
    return {"EASE of the history": scores}


def compute_autoencoder(case, learned):
    logits = (
        np.tanh(normalize_rows(case.x) @ learned["inputs"]) @ learned["outputs"][:, :-1].T + learned["outputs"][:, -1]
    )
    return {"autoencoder: dot": logits * case.x.any(1, keepdims=True)}


def compute_recency(case, _):
    times = case.view.relation.times
    ages = (times[None] > times[:, None]).mean(axis=1)
    decayed = np.bincount(case.view.source_matrix.indices, 0.5 ** (ages / 0.1), case.x.shape[1])
    return {"target: faded degree, half-life 10%": broadcast_to_sources(case, decayed)}


def compute_trends(case, _):
    half_life = case.extractor.plan.operators["trends"].parameters["half_lives"][2]
    decayed = np.bincount(
        case.log["target"], 0.5 ** ((case.log["time"].max() - case.log["time"]) / half_life), case.x.shape[1]
    )
    return {"target: share of recent events 3": broadcast_to_sources(case, decayed / decayed.mean())}


def group_baskets(case):
    """Return each source's baskets in time order, as lists of targets."""
    grouped = case.log.group_by("source", "time").agg("target").sort("source", "time")
    return {
        source: part["target"].to_list() for (source,), part in grouped.partition_by("source", as_dict=True).items()
    }


def compute_transitions(case, _):
    size = case.x.shape[1]
    counts, starts, ends, last = np.zeros((size, size)), np.zeros(size), np.zeros(size), np.zeros(case.x.shape)
    for source, source_baskets in group_baskets(case).items():
        vectors = [np.bincount(basket, minlength=size) / len(basket) ** 0.5 for basket in source_baskets]
        for index, basket in enumerate(source_baskets):
            next_vector = vectors[index + 1] if index + 1 < len(source_baskets) else np.zeros(size)
            counts += np.outer(vectors[index], next_vector) / len(basket) ** 0.5
            starts += vectors[index] / len(basket) ** 0.5
            ends += next_vector / len(basket) ** 0.5
        last[source] = np.bincount(source_baskets[-1], minlength=size) * (
            case.view.relation.disliked.toarray()[source] == 0
        )
    table = counts / np.outer(starts.clip(1e-9) ** 0.5, ends.clip(1e-9) ** 0.3) * (1 - np.eye(size))
    return {"next items of the last": last @ table}


def compute_sequence(case, learned):
    def normalize_rms(row):
        return row / np.sqrt((row**2).mean() + 1e-6 / len(row))

    events = Histories(case.view, np.arange(len(case.x))).get_sequences()
    logits = np.zeros(case.x.shape)
    for source in np.unique(events.groups):
        memory = 0
        for target in events.targets[events.groups == source]:
            row = normalize_rms(learned[ITEMS][target, :-1])
            keep = 1 / (1 + np.exp(-row @ learned["0-keep"] - learned["0-keep-bias"][0]))
            memory = keep * memory + (1 - keep) * (row @ learned["0-in"])
        row = normalize_rms(row + memory @ learned["0-out"])
        row = normalize_rms(row + (row @ learned["0-up"] + learned["0-up-bias"][0]).clip(0) @ learned["0-down"])
        logits[source] = learned[ITEMS] @ np.append(row, 1)
    return {"sequence model: logit": logits}


def compute_repeats(case, _):
    counts, memory = np.zeros((2, *case.x.shape))
    for source, source_baskets in group_baskets(case).items():
        for basket_age, basket in enumerate(reversed(source_baskets)):
            counts[source, basket] += 1
            memory[source, basket] += 0.9**basket_age
    return {"in reads: baskets": counts, "in reads: long memory": memory}


def compute_opinions(case, _):
    liked, rated = case.x.sum(0), (case.x + case.view.relation.disliked.toarray()).sum(0)
    return {
        "target: share that like it": broadcast_to_sources(case, (liked + 5 * liked.sum() / rated.sum()) / (rated + 5))
    }


def compute_conversions(case, _):
    views = case.view.graph.relations["views"].matrix.toarray()
    both = (views * case.x).sum(0)
    return {"chance after views": views * (both + 3 * both.sum() / views.sum()) / (views.sum(0) + 3)}


def solve_als_side(edges, others, parameters):
    """Solve each row's weighted ridge regression of Hu, Koren and Volinsky exactly."""
    ridge = parameters["regularisation"] * np.eye(others.shape[1])
    confidences = np.where(edges > 0, parameters["confidence"], 1)
    grams = np.einsum("ri,ij,ik->rjk", confidences, others, others) + ridge
    return np.linalg.solve(grams, ((confidences * edges) @ others)[..., None])[..., 0]


def compute_als(case, _):
    parameters = case.extractor.plan.operators["als"].parameters
    sources = 0.01 * np.random.default_rng(parameters["seed"]).random((len(case.x), parameters["factors"]), np.float32)
    for _ in range(parameters["passes"]):
        targets = solve_als_side(case.x.T, sources, parameters)
        sources = solve_als_side(case.x, targets, parameters)
    return {"ALS: dot": sources @ targets.T}


def compute_cosines(sources, targets):
    norms = np.outer(np.linalg.norm(sources, axis=1), np.linalg.norm(targets, axis=1))
    return sources @ targets.T / np.where(norms > 0, norms, np.nan)


def train_standalone(case, signal):
    """Return the source and target vectors of the public model that `signal` wraps, trained on the user's graph."""
    model = {
        "bpr": links.BPR(**SETTINGS["bpr"]),
        "lightgcn": links.LightGCN(**SETTINGS["lightgcn"][0]),
        "walks": links.DeepWalk(**SETTINGS["walks"][0]),
    }[signal]
    vectors = model.fit(build_log_graph(), "reads").vectors
    return vectors["author"], vectors["paper"]


def compute_content(case, learned):
    scores = normalize_rows(case.x @ learned["target-vectors"]) @ learned["target-vectors"].T
    return {"content against the source's profile": np.where(case.x.any(1, keepdims=True), scores, np.nan)}


REFERENCES = {
    "degrees": lambda case, _: {"degree product": np.outer(case.x.sum(1), case.x.sum(0))},
    "paths": compute_paths,
    "user-knn": compute_user_knn,
    "item-knn": compute_item_knn,
    "neighbours": compute_neighbours,
    "ease": compute_ease,
    "low-rank": lambda case, arrays: {
        "low-rank filter: dot": normalize_symmetrically(case.x) @ arrays["basis"] @ arrays["basis"].T
    },
    "als": compute_als,
    "autoencoder": compute_autoencoder,
    "content": compute_content,
    "recency": compute_recency,
    "trends": compute_trends,
    "transitions": compute_transitions,
    "sequence": compute_sequence,
    "repeats": compute_repeats,
    "opinions": compute_opinions,
    "conversions": compute_conversions,
    "bpr": lambda case, _: {"BPR: cosine": compute_cosines(*train_standalone(case, "bpr"))},
    "lightgcn": lambda case, _: {"LightGCN 1: cosine": compute_cosines(*train_standalone(case, "lightgcn"))},
    "walks": lambda case, _: {"walks 1: cosine": compute_cosines(*train_standalone(case, "walks"))},
}


def compute_als_fold_in(case, _):
    targets = case.extractor.learned["als"]["targets"].astype(float)
    source = solve_als_side(case.x[[5]], targets, case.extractor.plan.operators["als"].parameters)
    return {"als/ALS: dot": (source @ targets.T)[0], "als/ALS: cosine": compute_cosines(source, targets)[0]}


def compute_regression_fold_in(case, signal):
    """Predict the source's vector from its history, by a ridge regression on all stored sources."""
    sources, targets = train_standalone(case, signal)
    inputs = case.view.snapshot.get_operator(Hop(case.view.task.step)).toarray() @ targets.astype(float)
    predicted = inputs[[5]] @ Ridge(0.01, fit_intercept=False).fit(inputs, sources).coef_.T
    label = {"bpr": "BPR", "lightgcn": "LightGCN 1", "walks": "walks 1"}[signal]
    return {f"{signal}/{label}: cosine": compute_cosines(predicted, targets)[0]}


FOLD_IN_REFERENCES = {"als": compute_als_fold_in} | dict.fromkeys(
    ["bpr", "lightgcn", "walks"], compute_regression_fold_in
)
