"""The model directory: a JSON manifest and one safetensors file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load as load_arrays
from safetensors.numpy import save as save_arrays

from lacunary.errors import InputError
from lacunary.estimators.lightgbm_runtime import lightgbm
from lacunary.fusion.alignment.adapter import Adapter
from lacunary.fusion.alignment.clock import Clock
from lacunary.fusion.alignment.inputs import Input
from lacunary.fusion.alignment.scaler import Scaler
from lacunary.fusion.data.dataset import Layout
from lacunary.fusion.intervals import Intervals
from lacunary.fusion.migrations import format_3_to_4, format_4_to_5
from lacunary.fusion.model import FusionState
from lacunary.fusion.models import MODELS
from lacunary.fusion.models.base import ModelShape, add_key_prefix
from lacunary.fusion.models.ensemble import Member, ModelEnsemble
from lacunary.fusion.pretrained import PRETRAINED_KEYS, Pretrained
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.task import TargetSpec
from lacunary.storage.model_directory import MANIFEST, build_damage_error, read_model, write_model
from lacunary.storage.records import decode_record, encode_record

KIND = "fusion model"
FORMAT = 5
_WEIGHTS = "weights.safetensors"

# The stored key of each field of a dataclass, in the order of its fields. A field may be renamed; a key may not.
_TASK_KEYS = ("classes", "prior", "score_mean", "score_spread", "score_range")
_CLOCK_KEYS = ("steps", "window", "from_zero", "usual", "consecutive")
_INPUT_KEYS = ("columns", "scaler", "dense", "zero_padding", "kind", "carry", "levels")
_SCALER_KEYS = ("centre", "spread")
_LAYOUT_KEYS = (
    "features",
    "categories",
    "clock",
    "clock_unit",
    "ignored",
    "detects_left_padding",
    "missing_values",
    "empty",
)
_INTERVALS_KEYS = ("knots", "slopes", "factors")


def save_model(model: FusionState, path: str | Path) -> None:
    details = {
        "settings": model.settings.model_dump(),
        "task": encode_record(model.task, _TASK_KEYS),
        "alignment": model.adapter.alignment,
        "clock": encode_record(model.adapter.clock, _CLOCK_KEYS),
        "temperature": model.ensemble.temperature,
        "members": [_encode_member(member) for member in model.ensemble.members],
        "encoder": model.encoder and encode_record(model.encoder, PRETRAINED_KEYS),
        "extractor": model.extractor,
        "audit": model.audit,
        "inputs": {name: _encode_input(spec) for name, spec in model.adapter.inputs.items()},
        "layouts": {name: encode_record(layout, _LAYOUT_KEYS) for name, layout in model.layouts.items()},
        "targets": model.targets,
        "intervals": model.intervals and encode_record(model.intervals, _INTERVALS_KEYS),
        "validation": model.validation,
    }
    with write_model(path, KIND, FORMAT, details) as directory:
        (directory / _WEIGHTS).write_bytes(serialize_weights(model))


def serialize_weights(model: FusionState) -> bytes:
    """Return the scalers and networks as the bytes of a safetensors file."""
    arrays = {
        f"scaler{index}.{part}": array
        for index, spec in enumerate(model.adapter.inputs.values())
        for part, array in encode_record(spec.scaler, _SCALER_KEYS).items()
    }
    for index, member in enumerate(model.ensemble.members):
        arrays |= add_key_prefix(f"member{index}", member.network.get_stored_arrays())
    return save_arrays({key: np.asarray(part, order="C") for key, part in arrays.items()})


def load_model(source: str | Path) -> FusionState:
    """Read a model directory, and migrate it to the current format."""
    stored = read_model(source, KIND, FORMAT)
    try:
        details, arrays = stored.details, load_arrays(stored.files[_WEIGHTS])
        if stored.format < 4:
            details, arrays = format_3_to_4.upgrade_details(details), format_3_to_4.upgrade_arrays(arrays)
        if stored.format < 5:
            details = format_4_to_5.upgrade_details(details)
        return _decode_model(details, arrays)
    except InputError:
        raise
    except LookupError, AttributeError, TypeError, ValueError, RuntimeError, lightgbm.basic.LightGBMError:
        raise build_damage_error(source, MANIFEST) from None


def _encode_member(member: Member) -> dict[str, Any]:
    record = {"name": member.name, "reads": member.modalities, "votes": list(member.subset_weights.items())}
    return record | {"replica": member.replica, "log_score": member.network.log_score}


def _encode_input(spec: Input) -> dict[str, Any]:
    record = encode_record(spec, _INPUT_KEYS)
    del record["scaler"]  # Its arrays are in the weights file.
    return record


def _decode_complete_record[Instance](cls: type[Instance], keys: Sequence[str], record: Mapping[str, Any]) -> Instance:
    """Raise KeyError if `record` lacks one of `keys`, so that a stored model never takes a field's current default."""
    return decode_record(cls, keys, {key: record[key] for key in keys})


def _decode_model(details: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> FusionState:
    def select_arrays(prefix: str) -> dict[str, np.ndarray]:
        return {key.removeprefix(prefix): part for key, part in arrays.items() if key.startswith(prefix)}

    settings = FitSettings(**details["settings"])
    task = _decode_complete_record(TargetSpec, _TASK_KEYS, _convert_lists_to_tuples(details["task"]))
    inputs = {}
    for index, (name, spec) in enumerate(details["inputs"].items()):
        scaler = _decode_complete_record(Scaler, _SCALER_KEYS, select_arrays(f"scaler{index}."))
        inputs[name] = _decode_complete_record(Input, _INPUT_KEYS, _convert_lists_to_tuples(spec) | {"scaler": scaler})
    adapter = Adapter(settings.slots, _decode_complete_record(Clock, _CLOCK_KEYS, details["clock"]), inputs)
    shape = ModelShape.from_adapter(adapter, task)
    members = []
    for index, member in enumerate(details["members"]):
        network = MODELS[member["name"]].build(shape.select_modalities(member["reads"]))
        network.restore_arrays(select_arrays(f"member{index}."))
        network.log_score = member["log_score"]
        votes = {tuple(modalities): weight for modalities, weight in member["votes"]}
        members.append(Member(member["name"], network, tuple(member["reads"]), votes, member["replica"]))
    return FusionState(
        settings,
        task,
        adapter,
        ModelEnsemble(members, details["temperature"]),
        details["encoder"] and _decode_complete_record(Pretrained, PRETRAINED_KEYS, details["encoder"]),
        details["extractor"],
        details["audit"],
        {name: _decode_complete_record(Layout, _LAYOUT_KEYS, layout) for name, layout in details["layouts"].items()},
        details["targets"],
        details["intervals"] and _decode_complete_record(Intervals, _INTERVALS_KEYS, details["intervals"]),
        details["validation"],
    )


def _convert_lists_to_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
