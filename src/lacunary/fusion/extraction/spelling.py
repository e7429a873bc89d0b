"""Normalizes written English to its spoken form, in the letters of a CTC model."""

import re
import unicodedata

_ONES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"]
_ONES += ["twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
_TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_SCALES = {10**9: "billion", 10**6: "million", 1_000: "thousand", 100: "hundred"}
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth"}
_ORDINALS |= {"nine": "ninth", "twelve": "twelfth"}
_SIGNS = {"%": " percent ", "&": " and ", "+": " plus ", "@": " at ", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
_CURRENCIES = {"$": "dollars", "£": "pounds", "€": "euros"}
_NUMBER = re.compile(r"([$£€]?)([0-9]+(?:,[0-9]{3})*)(?:\.([0-9]+))?(st|nd|rd|th)?")


def normalize_word(word: str) -> str:
    """Return lower-case letters, apostrophes and single spaces. Empty for bare punctuation."""
    text = _NUMBER.sub(_spell_number, unicodedata.normalize("NFKC", word).casefold())
    parts = re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", text.translate(str.maketrans(_SIGNS)))
    return " ".join(parts)


def _spell_number(match: re.Match[str]) -> str:
    currency, written, fraction, ordinal = match.groups()
    digits = written.replace(",", "")
    if len(digits) > 12 or (digits[0] == "0" and len(digits) > 1):
        words = [_ONES[int(digit)] for digit in digits]
    elif re.fullmatch(r"(1[1-9]|20)[1-9][0-9]", match[0]):
        words = _spell_cardinal(int(digits[:2])) + _spell_cardinal(int(digits[2:]))
    else:
        words = _spell_cardinal(int(digits))
    if ordinal:
        words[-1] = _ORDINALS.get(words[-1], re.sub("y$", "ie", words[-1]) + "th")
    if fraction:
        words += ["point", *(_ONES[int(digit)] for digit in fraction)]
    return f" {' '.join(words)} {_CURRENCIES.get(currency, '')} "


def _spell_cardinal(number: int) -> list[str]:
    if number < 20:
        return [_ONES[number]]
    if number < 100:
        head = [_TENS[number // 10]]
        rest = number % 10
    else:
        scale = next(scale for scale in _SCALES if number >= scale)
        head = [*_spell_cardinal(number // scale), _SCALES[scale]]
        rest = number % scale
    return head + _spell_cardinal(rest) if rest else head
