"""Detects the layout of a text file: its encoding, separator, quoting, width, and the lines above the table."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lacunary.errors import EmptyTableError, InputError
from lacunary.io import limits
from lacunary.io.option_syntax import format_alternative
from lacunary.io.tables.header import COLUMN_WORD, TITLE_ROWS
from lacunary.io.tables.table_format import TableFormat

SPACED_CELL = r'"[^"]*"|[^ \t]+'
COMMENT = r"^[#%]+( |$)"

_ENCODINGS = ["utf_16", "utf_16_le", "cp1252", "gb18030", "cp932", "cp1251"]
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 2**16
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class Dialect:
    encoding: str
    separator: str
    width: int
    """The number of cells in a row."""
    skipped_line_count: int
    """The number of lines above the table."""
    has_quoting: bool
    """False if a quote is an ordinary character."""
    is_rewrapped: bool
    """Whether a spreadsheet that expects semicolons has saved each CSV line again as a single cell."""

    def __str__(self) -> str:
        quotes = "" if self.has_quoting or self.separator != "\t" else ", with quotes as plain characters"
        return f"{self.encoding} text separated by {_SEPARATOR_NAMES.get(self.separator, repr(self.separator))}{quotes}"


def detect_encoding(path: Path, origin: str) -> str:
    """Return "utf-8" if the whole file decodes so, else charset-normalizer's result for the first other block."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(limits.LINE_BYTES), b"")
        block = next((block for block in blocks if b"\0" in block or not _can_decode(decoder, block)), None)
    if block is None:
        return "utf-8"
    from charset_normalizer import from_bytes

    block = block[: len(block) // 2 * 2] if b"\0" in block else block
    match = from_bytes(block, steps=1, chunk_size=len(block), threshold=1, cp_isolation=_ENCODINGS).best()
    if match is None or "\0" in str(match):
        raise InputError(
            f"{origin} is neither a supported table format nor text in a known encoding. "
            f"Save it as CSV in UTF-8{format_alternative(encoding='NAME')}."
        )
    return codecs.lookup(match.encoding).name


def read_lines(path: Path, origin: str, encoding: str) -> Iterator[str]:
    """Yield each line, without its line ending or a byte-order mark."""
    for block in read_blocks(path, origin, encoding, _SAMPLE_BYTES):
        yield from block.split("\n")


def read_blocks(path: Path, origin: str, encoding: str, size: int) -> Iterator[str]:
    """Yield blocks of whole lines of about `size` characters, without the last line ending.

    `size` must not exceed the line limit.
    """
    try:
        with path.open(encoding=encoding) as text:
            while start := text.read(size):
                block = (start + text.readline(limits.LINE_BYTES + 2)).removesuffix("\n")
                last = block[block.rfind("\n") + 1 :]
                limits.check_size(origin, "the length of a line", len(last.encode()), limits.LINE_BYTES)
                yield block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    except UnicodeError:
        raise InputError(
            f"{origin} is not {encoding} text. Save it as UTF-8{format_alternative(encoding='NAME')}."
        ) from None


def detect_dialect(path: Path, origin: str, encoding: str, table_format: TableFormat, min_column_count: int) -> Dialect:
    """Detect the dialect. If a table may have one column, spaces separate cells only if `separator` is set to it."""
    numbered = islice(enumerate(read_lines(path, origin, encoding)), table_format.skip_rows, None)
    content_lines = (
        (index, line) for index, line in numbered if line.strip(" \t,;|") and not re.match(COMMENT + "|%%", line)
    )
    sample = dict(islice(content_lines, _SAMPLE_LINES))
    if not sample:
        raise EmptyTableError(f"{origin} is empty. Check that the export finished.")
    is_rewrapped = not table_format.separator and _is_rewrapped([*sample.values()])
    lines = [unwrap_line(line) if is_rewrapped else line for line in sample.values()]
    separator = table_format.separator or _detect_separator(lines, path.suffix.lower(), min_column_count)
    widths = _count_cells(lines, separator)
    width = _find_modal_width(widths) if separator in "".join(lines) or separator == " " else 1
    limits.check_size(origin, "the number of columns", width, limits.COLUMNS)
    skipped = table_format.skip_rows
    if skipped is None:
        title = _count_title_lines(lines, widths, width, separator)
        skipped = list(sample)[title] if title else 0
    has_quoting = len(separator) == 1 and not (
        separator == "\t" and _has_bare_quotes(path, origin, encoding, width, skipped)
    )
    return Dialect(encoding, separator, width, skipped, has_quoting, is_rewrapped)


def split_unquoted(line: str, separator: str) -> list[str]:
    """Split a line at `separator`, with no handling of escaped quotes."""
    return re.findall(SPACED_CELL, line) if separator == " " else line.split(separator)


def unwrap_line(line: str) -> str:
    """Undo a spreadsheet's quoting of a whole CSV line as one cell."""
    line = line.rstrip(";")
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line


def _can_decode(decoder: codecs.IncrementalDecoder, block: bytes) -> bool:
    return decoder.decode(block).count("\ufffd") <= block.count("\ufffd".encode())


def _is_rewrapped(lines: list[str]) -> bool:
    alone = [line.endswith(";") and ";" not in line.rstrip(";") for line in lines]
    return alone[0] and "," in lines[0] and 2 * sum(alone) > len(lines)


def _detect_separator(lines: list[str], suffix: str, min_column_count: int) -> str:
    """Return the separator that splits the most lines into equal widths. The extension breaks a tie."""
    candidates = ["\t", ";", ",", "|", "::"] if suffix == ".csv" else ["\t", "::", ";", "|", ","]
    if all(re.match(r"\d+,[^\d ]", line) for line in lines):
        candidates.sort(
            key=lambda candidate: candidate not in "\t,"
        )  # A comma between a number and a word is a separator.

    def count_regular_lines(candidate: str) -> int:
        widths = _count_cells(lines, candidate)
        split_widths = [width for width in widths if width > 1]
        return (
            split_widths.count(_find_modal_width(split_widths))
            if 2 * len(split_widths) >= len(widths) - widths.count(0)
            else 0
        )

    best = max(candidates, key=count_regular_lines)
    if min_column_count == 1:
        return best if count_regular_lines(best) and not COLUMN_WORD.fullmatch(lines[0].strip()) else "\0"
    if best == ",":
        alternatives = ["|", "::", " "] if suffix != ".csv" or "," not in lines[0] else ["|", "::"]
        for alternative in alternatives:
            if count_regular_lines(alternative) >= count_regular_lines(best) and _has_only_inner_commas(
                lines, alternative
            ):
                return alternative
    if best == "\t" and all(re.fullmatch(r"[-\d.\s]+", line) for line in lines):
        return " " if any(re.match(r"\d+ +\d", line) for line in lines) and suffix != ".tsv" else best
    return best if count_regular_lines(best) or not count_regular_lines(" ") else " "


def _has_only_inner_commas(lines: list[str], separator: str) -> bool:
    """Whether, with this separator, each comma is a decimal mark, is quoted, or has a space after it as in prose."""
    cells = (cell for line in lines for cell in split_unquoted(line, separator))
    return all(re.fullmatch(r'[-+]?[\d.]+,\d+|".*"|([^,]*, )*[^,]*', cell) for cell in cells if "," in cell)


def _count_cells(lines: list[str], separator: str) -> list[int]:
    """Return the number of cells in each line; 0 for a line that continues a quoted cell."""
    if separator == " ":
        return [len(re.findall(SPACED_CELL, line)) for line in lines]
    text = "\n".join(lines)
    escaped = re.escape(separator)
    cut_off = "" if separator == "\t" else r"|\Z"  # The sample may end inside a cell.
    quoted_cell = rf'(?:^|(?<={escaped})) *"(?:[^"]|"")*+(?:"(?= *(?:{escaped}|$)){cut_off})'
    masked = re.sub(quoted_cell, lambda cell: "\r" * cell[0].count("\n"), text, flags=re.MULTILINE)
    return [width for row in masked.split("\n") for width in (row.count(separator) + 1, *[0] * row.count("\r"))]


def _find_modal_width(widths: list[int]) -> int:
    """Return the most frequent width; the larger one in a tie."""
    counts = Counter(filter(None, widths))
    return max(counts, key=lambda width: (counts[width], width))


def _count_title_lines(lines: list[str], widths: list[int], width: int, separator: str) -> int:
    """Count the lines above the first of modal width. Return 0 if they are too many or start with an id."""
    height = widths.index(width) if width in widths else 0
    above = [line.strip() for line in lines[:height] if line[0] not in "#%"]
    starts = [line.split(separator)[0] for line in above if separator in line]
    if len(above) > TITLE_ROWS or any(re.fullmatch(r"[^\s\d]*\d\S*", start) for start in starts):
        return 0
    # A separator may end the header and not the rows, or the rows and not the header.
    if height and lines[height - 1].rstrip(separator).count(separator) == width - 1 > 0:
        return height - 1
    ends_rows = all(
        line.endswith(separator) for line, line_width in zip(lines, widths, strict=True) if line_width == width
    )
    return height - 1 if height and ends_rows and widths[height - 1] == width - 1 else height


def _has_bare_quotes(path: Path, origin: str, encoding: str, width: int, skipped: int) -> bool:
    """Whether every line of a tab file has all its cells, and some quote does not enclose a whole one."""
    if not any('"' in block for block in read_blocks(path, origin, encoding, limits.LINE_BYTES // 4)):
        return False
    bare = False
    for line in islice(read_lines(path, origin, encoding), skipped, None):
        if line.count("\t") != width - 1:
            if line.strip() and (line[0] not in "#%" or line.count('"') % 2):
                return False
        elif not bare and '"' in line:
            bare = any('"' in cell and not re.fullmatch(r' *"([^"]|"")*" *', cell) for cell in line.split("\t"))
    return bare
