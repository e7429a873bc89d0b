"""Validated settings, from keywords or a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lacunary.errors import InputError
from lacunary.runtime.process import is_cli_process

_REMEDIES = {
    "extra_forbidden": "no such setting; check its spelling",
    "missing": "must be given",
    "tuple_type": "must be a list, even of one; in TOML, head each table of a list with [[double brackets]]",
    "model_type": "must be one table of settings; in TOML, head it with [single brackets]",
}


class Settings(BaseModel):
    """Base class of immutable settings with documented fields. Unknown names are rejected."""

    # The fields' docs are read from the source, which takes a while and serves only `help`.
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=not is_cli_process(), defer_build=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Append the fields to the class docstring, for `help`."""
        fields = (
            f"{name} = {field.default!r}\n    {field.description or ''}" for name, field in cls.model_fields.items()
        )
        cls.__doc__ = "\n".join([cls.__doc__ or "", *fields])

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str = "settings") -> Self:
        """Validate `values`. Raise one InputError that names each invalid setting, prefixed with `origin`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # Pydantic also reports a list as too short when only its items are invalid.
            locations = [detail["loc"] for detail in error.errors()]
            parents = {location[:depth] for location in locations for depth in range(len(location))}
            messages = (
                f"{'.'.join(map(str, detail['loc']))}: {_REMEDIES.get(detail['type'], detail['msg'])}"
                for detail in error.errors()
                if detail["loc"] not in parents
            )
            raise InputError(f"{origin}: {'; '.join(messages)}.") from None

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read and validate a TOML file."""
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        return cls.parse(values, str(path))
