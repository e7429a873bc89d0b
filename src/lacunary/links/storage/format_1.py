"""Migrates format 1, which stored no plan: its features followed from the graph and the constants below."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from lacunary.graph.serialization import deserialize_graph
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.plan import Operator, Parameters
from lacunary.links.features.view import View
from lacunary.links.storage.format_1_chains import Format1Planner
from lacunary.links.storage.records import encode_plan

_SIGNALS = {"peers": "user-knn", "companions": "item-knn", "lowrank": "low-rank"}
_HISTORY = {"history": 64, "by_recency": False, "least_spread": 0.0}


def migrate_format_1(old: dict[str, Any], files: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the same model's details in format 2, over the same files. It has no events, attributes or encoders."""
    relations = [fields | {"derived": fields["name"].startswith("content of ")} for fields in old["graph"]["relations"]]
    graph = old["graph"] | {"tables": {}, "relations": relations}
    settings = old["settings"]
    view = View.from_graph(deserialize_graph(graph, files), settings["relation"])
    clocks = ["numbers" if relation.times is not None else None for relation in view.graph.relations.values()]
    learned = {
        _SIGNALS.get(signal, signal): {name: f"{signal}-{name}.npy" for name in names}
        for signal, names in old["learned"].items()
    }
    arrays = {
        signal: {name: np.load(BytesIO(files[file])) for name, file in array_files.items()}
        for signal, array_files in learned.items()
    }
    parameters = _derive_parameters(old, arrays, view.relation.times is not None)
    if settings["preset"] == "full":
        inputs = view.graph.drop_derived_relations().relations
        sides = [name for name, relation in inputs.items() if relation.edge_count and name != settings["relation"]]
        parameters |= _derive_trained_parameters(settings, sides)
    operators = {name: Operator(name, 1, fields) for name, fields in parameters.items()}
    plan = FeatureExtractor.from_operators(view, operators, arrays, probe_count=32, tolerance=0.0).plan
    by_label = {feature.label: name for name, feature in plan.features.items()}
    ids = [by_label[label.replace("companions: ", "item-kNN: ")] for label in old["features"]]

    def convert_scorer(role: str) -> dict[str, Any]:
        boosters = [f"{role}-{index}.txt" for index in range(old[role]["boosters"])]
        weights = {ids[int(row)]: weight for row, weight in old[role]["weights"].items()}
        return old[role] | {"features": ids, "boosters": boosters, "weights": weights}

    summary = old["summary"]
    return {
        "settings": old["settings"],
        "graph": graph
        | {"relations": [fields | {"clock": clock} for fields, clock in zip(graph["relations"], clocks, strict=True)]},
        "plan": encode_plan(plan),
        "learned": {name: array_files for name, array_files in learned.items() if name in operators},
        "encoders": [],
        "generator": {
            "retrievers": [{"operator": "mixture", "retrieval": "all paths", "weight": 1.0}],
            "size": settings["candidates"],
            "popular_share": 0.1,
            "half_life": 0.1,
            "damping": 0,
            "rank_offset": 20,
        },
        "classifier": convert_scorer("stacker"),
        "ranker": convert_scorer("ranker"),
        "fallback": old["fallback"],
        "summary": summary
        | {
            "lists": {"model": summary["lists"][summary["ranker"]]} if summary["lists"] else {},
            "split": "random" if view.relation.times is None else "time",
        },
        "turnover": 0.0,
    }


def _derive_parameters(
    old: dict[str, Any], arrays: dict[str, dict[str, np.ndarray]], has_times: bool
) -> dict[str, Parameters]:
    """Return the parameters that version 1 of each signal needs to compute the features of format 1."""
    settings = old["settings"]
    planner = Format1Planner(old["graph"]["relations"], settings["relation"], has_times)
    ends = {"source": planner.step.start, "target": planner.step.end}
    chains = planner.plan_chains(settings["chains"])
    bounds = {"exact_edges": settings["exact_edges"], "budget": settings["budget"]}
    mixture = [chain | {"weight": old["retrieval"][name]} for name, chain in chains.items() if name in old["retrieval"]]
    peer_steps = [
        list(step)
        for step in planner.list_steps(one_way=True, content=True)
        if step.end == planner.step.end and step != planner.step and not planner.is_two_way_over_directed(step)
    ]
    als = {"factors": arrays["als"]["targets"].shape[1], "passes": 6, "seed": settings["seed"]}
    parameters: dict[str, Parameters] = {
        "degrees": {
            end: [list(step) for step in planner.list_steps(one_way=True) if step.start == node_type][:12]
            for end, node_type in ends.items()
        },
        "paths": {"chains": list(chains.values()), "key_chains": 8, "thin_single_hops": True} | bounds,
        "mixture": {"mixtures": {"all paths": mixture}} | bounds,
        "user-knn": {"sides": peer_steps, "ridge": 4.0, "limit": 1_000, "by_recency": False},
        "item-knn": {"limit": 1_000} | _HISTORY,
        "low-rank": {"rank": arrays["low-rank"]["basis"].shape[1], "seed": settings["seed"]},
        "als": als | {"regularisation": 20.0, "confidence": 20.0, "disliked": False} | _HISTORY,
    }
    if arrays["content"]:
        side_steps = {
            f"{end}_steps": [list(step) for step in planner.list_steps() if step.start == step.end == node_type][:2]
            for end, node_type in ends.items()
        }
        content = {"complete": settings["complete_content"], "axes": 4, "queries": {}, "disliked": False}
        parameters["content"] = content | {"smoothing": None} | side_steps | _HISTORY
    if has_times:
        parameters["recency"] = {"half_lives": [0.02, 0.1]}
    return parameters


def _derive_trained_parameters(settings: dict[str, Any], side_relations: list[str]) -> dict[str, Parameters]:
    """Return the parameters of the signals that the preset `full` adds."""
    seed, predicted = settings["seed"], [settings["relation"]]
    relations = {"predicted": predicted, "sides": side_relations or predicted, "all": predicted + side_relations}
    members = [member | {"seed": seed + member["seed"] + index} for index, member in enumerate(settings["lightgcn"])]
    walks = [
        {key: value for key, value in block.items() if key != "over"}
        | {"relations": relations[block["over"]], "seed": seed + index}
        for index, block in enumerate(settings["walks"])
    ]
    return {
        "bpr": {"models": [settings["bpr"] | {"seed": seed + settings["bpr"]["seed"]}]},
        "lightgcn": {"models": members},
        "walks": {"models": walks} | _HISTORY,
    }
