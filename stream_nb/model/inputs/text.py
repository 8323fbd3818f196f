"""Normalizes non-ASCII text for the compiled tokenizer in `event.py`.

The tokenizer splits at ASCII separators only, so the rules for other characters are all here. A
model stores the version of these rules, since its vocabulary depends on them.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import groupby

from stream_nb.definitions.writing_systems import (
    ABUGIDA_RANGES,
    CJK_RANGES,
    EMOJI_RANGES,
    HANGUL_RANGES,
)

TOKENIZER_VERSION = 2
# A word that starts with the control character U+0080 + n yields its n-grams and (n + 1)-grams of
# characters. Every version replaces these controls in the input with spaces.
UNIGRAM_MARKER, BIGRAM_MARKER = "\x81", "\x82"

_FLAG_LETTERS = "\U0001f1e6-\U0001f1ff"  # A flag is a pair of these, and so one bigram.
_EMOJI = re.compile(f"(?![{_FLAG_LETTERS}])[{EMOJI_RANGES}]")
_UNIGRAM_RUN = re.compile(f"([{CJK_RANGES}{HANGUL_RANGES}][{CJK_RANGES}{HANGUL_RANGES}]*)")
_BIGRAM_RUN = re.compile(f"([{ABUGIDA_RANGES}][{ABUGIDA_RANGES}]*)")
_FLAG = re.compile(f"([{_FLAG_LETTERS}][{_FLAG_LETTERS}])")
_NGRAM_CHARACTER = re.compile(f"[{CJK_RANGES}{HANGUL_RANGES}{ABUGIDA_RANGES}{_FLAG_LETTERS}]")
# The blocks whose combining marks are optional in writing: accents, and Semitic vowel points.
_ACCENT_BLOCKS = re.compile("[\u0300-\u08ff\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufb1e-\ufe2f]")
# Variation selectors and skin tones select a glyph, and do not change the meaning.
_GLYPH_MODIFIER = re.compile("[\u034f\ufe00-\ufe0f\U0001f3fb-\U0001f3ff\U000e0100-\U000e01ef]")
_SEPARATORS = re.compile(r"[^\x01-\x7f\w]")


def normalize_text(text: str) -> str:
    """Strips accents, lowercases, replaces non-ASCII separators with spaces, and marks emoji and
    the scripts without spaces for n-grams. Normalizing twice gives the same tokens."""
    if text.isascii():
        return text.replace("\0", " ")
    text = unicodedata.normalize("NFKC", text).translate(_TRANSLATIONS).lower()
    if text.isascii() or not _NGRAM_CHARACTER.search(text):
        return text
    for pattern, marker in (
        (_UNIGRAM_RUN, UNIGRAM_MARKER),
        (_BIGRAM_RUN, BIGRAM_MARKER),
        (_FLAG, BIGRAM_MARKER),
    ):
        text = pattern.sub(f" {marker}\\1 ", text)
    return text


def normalize_text_v1(text: str) -> str:
    """Follows river's `BagOfWords` in every script: no n-grams, no emoji and no marks."""
    if text.isascii():
        return text.replace("\0", " ")
    decomposed = unicodedata.normalize("NFKD", text)
    return _SEPARATORS.sub(" ", _compile_mark_pattern().sub("", decomposed).lower())


NORMALIZERS: dict[int, Callable[[str], str]] = {1: normalize_text_v1, 2: normalize_text}


class _TranslationTable(dict[int, str]):
    """A table for `str.translate` that is filled on demand."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        translation = "".join(map(_translate_character, _strip_accents(character)))
        # Most code points are unassigned or private, and caching them all would take 100 MB.
        if unicodedata.category(character) not in ("Cn", "Co"):
            self[code_point] = translation
        return translation


_TRANSLATIONS = _TranslationTable()


def _strip_accents(character: str) -> str:
    if "\u0400" <= character <= "\u0481":  # In Cyrillic, a letter with a mark is another letter.
        return character
    parts = unicodedata.normalize("NFKD", character)
    retained = [
        part for part in parts if not (unicodedata.combining(part) and _ACCENT_BLOCKS.match(part))
    ]
    return unicodedata.normalize("NFC", "".join(retained))


def _translate_character(character: str) -> str:
    category = unicodedata.category(character)
    if _GLYPH_MODIFIER.match(character):
        return " "
    if category in ("So", "Cn") and _EMOJI.match(character):
        return f" {UNIGRAM_MARKER}{character} "
    is_flag_letter = "\U0001f1e6" <= character <= "\U0001f1ff"
    if category in ("Mn", "Mc") or is_flag_letter or not _SEPARATORS.match(character):
        return character
    return " "


@cache
def _compile_mark_pattern() -> re.Pattern[str]:
    # Unicode assigns combining marks in its first two planes only.
    runs = groupby(map(chr, range(0x20000)), key=lambda mark: unicodedata.combining(mark) > 0)
    marks = [list(run) for combining, run in runs if combining]
    ranges = "".join(f"{run[0]}-{run[-1]}" for run in marks)
    return re.compile(f"[^\\x00-\\u02ff](?<=[{ranges}])")
