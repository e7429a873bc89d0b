"""Writes and reads a link model's directory."""

from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from lacunary.errors import InputError
from lacunary.graph.content import ContentEncoder
from lacunary.graph.serialization import deserialize_graph, from_npz, serialize_graph, to_npz
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.view import View
from lacunary.links.inference.candidates import CandidateGenerator, Retriever
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.scorer import Scorer
from lacunary.links.model import KIND, BatchRecord, ModelSource, ModelState
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import get_signal_class
from lacunary.links.split_kind import SplitKind
from lacunary.links.storage import records
from lacunary.links.storage.format_1 import migrate_format_1
from lacunary.links.storage.format_2 import migrate_format_2
from lacunary.links.summary import Summary
from lacunary.runtime.forks import reject_forked_child
from lacunary.storage.model_directory import MANIFEST, build_damage_error, read_model, write_model
from lacunary.storage.records import decode_record, encode_record

FORMAT = 3


def save_model[Model: ModelState](model: Model, path: str | Path) -> Model:
    """Write the model to the directory `path`, and return it with that `directory`."""
    engine = model.engine
    description, files = serialize_graph(model.graph)
    arrays = {"newcomers.npy": engine.cold_start_targets}
    learned = {}
    for index, (operator, operator_arrays) in enumerate(engine.extractor.learned.items()):
        learned[operator] = {
            name: f"learned-{index}-{array_index}.npy" for array_index, name in enumerate(operator_arrays)
        }
        arrays |= {file: operator_arrays[name] for name, file in learned[operator].items()}
    retrievers = [encode_record(retriever, records.RETRIEVER_KEYS) for retriever in engine.generator.retrievers]
    details = {
        "settings": model.settings.model_dump(),
        "graph": description,
        "plan": records.encode_plan(engine.extractor.plan),
        "learned": learned,
        "encoders": list(model.encoders),
        "generator": encode_record(engine.generator, records.GENERATOR_KEYS) | {"retrievers": retrievers},
        "fallback": engine.fallback,
        "summary": encode_record(model.summary, records.SUMMARY_KEYS),
        "turnover": model.turnover,
        "batches": [encode_record(record, records.BATCH_KEYS) for record in model.batches],
    }
    files |= {
        f"encoder-{index}.npz": to_npz(encoder.to_arrays()) for index, encoder in enumerate(model.encoders.values())
    }
    for role, scorer in (("classifier", engine.classifier), ("ranker", engine.ranker)):
        boosters = {f"{role}-{index}.txt": text.encode() for index, text in enumerate(scorer.boosters)}
        details[role] = encode_record(scorer, records.SCORER_KEYS) | {"boosters": list(boosters)}
        files |= boosters
    with write_model(path, KIND, FORMAT, details) as directory:
        for name, contents in files.items():
            (directory / name).write_bytes(contents)
        for name, values in arrays.items():
            np.save(directory / name, values)
    return replace(model, directory=Path(path).resolve())


def load_model(source: ModelSource) -> ModelState:
    """Read a model directory of any released format. A model that is already loaded is returned as it is."""
    reject_forked_child()
    if isinstance(source, ModelState):
        return source
    path = Path(source)
    stored = read_model(path, KIND, FORMAT)
    try:
        details = migrate_format_1(stored.details, stored.files) if stored.format == 1 else stored.details
        if stored.format < 3:
            details = migrate_format_2(details)
        return replace(_build_model(details, stored.files), fingerprint=stored.fingerprint, directory=path.resolve())
    except InputError:
        raise
    except KeyError, TypeError, ValueError:
        raise build_damage_error(path, MANIFEST) from None


def _build_model(details: dict[str, Any], files: Mapping[str, bytes]) -> ModelState:
    def read_array(name: str) -> np.ndarray:
        return np.load(BytesIO(files[name]))

    def build_scorer(fields: dict[str, Any]) -> Scorer:
        boosters = tuple(files[name].decode().replace("\r\n", "\n") for name in fields["boosters"])
        return Scorer(tuple(fields["features"]), boosters, fields["scale"], fields["weights"], fields["bias"])

    settings = LinkSettings.parse(details["settings"])
    view = View.from_graph(deserialize_graph(details["graph"], files), str(settings.relation))
    plan = records.decode_plan(details["plan"])
    for operator in plan.operators.values():
        get_signal_class(operator)
    learned = {
        operator: {name: read_array(file) for name, file in operator_arrays.items()}
        for operator, operator_arrays in details["learned"].items()
    }
    retrievers = tuple(
        decode_record(Retriever, records.RETRIEVER_KEYS, fields) for fields in details["generator"]["retrievers"]
    )
    engine = Engine(
        FeatureExtractor(view, plan, learned),
        decode_record(CandidateGenerator, records.GENERATOR_KEYS, details["generator"] | {"retrievers": retrievers}),
        build_scorer(details["classifier"]),
        build_scorer(details["ranker"]),
        tuple(details["fallback"]),
        settings.repeats,
        read_array("newcomers.npy") if "newcomers.npy" in files else np.zeros(0, np.int32),
    )
    named = enumerate(details["encoders"])
    encoders = {
        node_type: ContentEncoder.from_arrays(from_npz(files[f"encoder-{index}.npz"])) for index, node_type in named
    }
    batches = tuple(BatchRecord(record["id"], tuple(record["digests"])) for record in details["batches"])
    return ModelState(
        engine,
        settings,
        decode_record(
            Summary, records.SUMMARY_KEYS, details["summary"] | {"split": SplitKind(details["summary"]["split"])}
        ),
        encoders,
        details["turnover"],
        batches,
    )
