"""One look for every figure: print sizes, embedded fonts, and colours that colour-blind readers can tell apart."""

import textwrap
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib import font_manager
from matplotlib.figure import Figure

NARROW, WIDE = 3.25, 6.75
"""Inches: one column of a paper, and two."""
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#666666",
)
"""Okabe and Ito's palette."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_CJK_FONTS = ["WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Microsoft YaHei", "SimHei"]
_CJK_FONTS += ["Arial Unicode MS", "PingFang SC", "Noto Sans CJK SC", "Noto Sans CJK JP"]


@contextmanager
def use_report_style() -> Iterator[None]:
    """Draw and save figures inside this block. A `$` in a user's name stays a dollar sign."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    settings: dict[Any, Any] = {
        "font.family": ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]],
        "font.size": 7.5,
        "axes.titlesize": 8,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "grid.color": "#E4E4E4",
        "grid.linewidth": 0.5,
        "legend.frameon": False,
        "legend.fontsize": 7,
        "lines.linewidth": 1.3,
        "lines.markersize": 3.5,
        "text.parse_math": False,
        "pdf.fonttype": 42,
        "svg.hashsalt": "lacunary",
        "savefig.dpi": 300,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_figure(
    width: float = NARROW, height: float = 2.3, rows: int = 1, columns: int = 1, **subplot_options: Any
) -> Any:
    """Return a figure and its axes, like `pyplot.subplots` but without global state. Sizes are in inches."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **subplot_options)


def format_label(text: str, width: int = 24, lines: int = 2) -> str:
    """Return `text` wrapped to `width` narrow characters and truncated after `lines` lines.

    Characters that no installed font can draw are written as code points, rather than as empty boxes.
    """
    fonts = [font_manager.get_font(font_manager.findfont(name)) for name in matplotlib.rcParams["font.family"]]
    text = "".join(
        letter if any(font.get_char_index(ord(letter)) for font in fonts) else f"U+{ord(letter):04X} "
        for letter in " ".join(text.split())
    )
    wide_count = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    wrapped = textwrap.wrap(text, max(2, width * len(text) // max(1, len(text) + wide_count)))
    return "\n".join(wrapped[:lines]) + ("…" if len(wrapped) > lines else "")
