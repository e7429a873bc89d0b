"""The keys of the records in a link model's manifest, each tuple in the order of its dataclass's fields."""

from typing import Any

from lacunary.links.features.plan import Operator, Plan, PlannedFeature
from lacunary.storage.records import decode_record, encode_record

PLAN_KEYS = ("operators", "features", "probes", "tolerance")
OPERATOR_KEYS = ("signal", "version", "parameters")
FEATURE_KEYS = ("operator", "output", "family", "key", "block", "against", "relative")
GENERATOR_KEYS = ("retrievers", "size", "popular_share", "half_life", "damping", "rank_offset")
RETRIEVER_KEYS = ("operator", "retrieval", "weight")
SCORER_KEYS = ("features", "boosters", "scale", "weights", "bias")
SUMMARY_KEYS = ("hidden_edges", "pairs", "ranker", "lists", "split", "listed_sources", "base_rate")
BATCH_KEYS = ("id", "digests")


def encode_plan(plan: Plan) -> dict[str, Any]:
    return encode_record(plan, PLAN_KEYS) | {
        "operators": {name: encode_record(operator, OPERATOR_KEYS) for name, operator in plan.operators.items()},
        "features": {name: encode_record(feature, FEATURE_KEYS) for name, feature in plan.features.items()},
    }


def decode_plan(record: dict[str, Any]) -> Plan:
    operators = {name: decode_record(Operator, OPERATOR_KEYS, entry) for name, entry in record["operators"].items()}
    features = {name: decode_record(PlannedFeature, FEATURE_KEYS, entry) for name, entry in record["features"].items()}
    return decode_record(Plan, PLAN_KEYS, record | {"operators": operators, "features": features})
