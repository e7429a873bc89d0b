"""Formats options in the caller's syntax (flags, keywords or graph.toml), for the remedies in error messages."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

type OptionSyntax = Literal["flags", "keywords", "graph.toml"]

_syntax: ContextVar[OptionSyntax | None] = ContextVar("terms", default=None)
_NEGATIONS = {"header": "--no-header", "directed": "--undirected", "same_type": "--two-types"}


@contextmanager
def use_option_syntax(syntax: OptionSyntax | None) -> Iterator[None]:
    """Format options in `syntax` inside this block. "keywords" does not override the syntax of an outer block."""
    token = _syntax.set((_syntax.get() or syntax) if syntax == "keywords" else syntax)
    try:
        yield
    finally:
        _syntax.reset(token)


def format_options(**options: object) -> str:
    """Return `--weight n`, `weight="n"` or `weight = "n" in graph.toml`, by the current syntax."""
    if _syntax.get() == "flags":
        return " ".join(_format_flag(name, value) for name, value in options.items())
    if _syntax.get() == "graph.toml":
        return ", ".join(f"{name} = {_format_literal(value)}" for name, value in options.items()) + " in graph.toml"
    values = (value if isinstance(value, bool) else _format_literal(value) for value in options.values())
    return ", ".join(f"{name}={value}" for name, value in zip(options, values, strict=True))


def format_alternative(**options: object) -> str:
    """Return ", or set OPTIONS", or "" when the table being read takes no options, as with pairs and id lists."""
    return f", or set {format_options(**options)}" if _syntax.get() else ""


def _format_literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool):
        return flag if value else _NEGATIONS[name]
    text = ",".join(value) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {_format_literal(text) if set(text) & set(' ;|&()*') else text}"
