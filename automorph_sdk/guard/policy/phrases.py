"""Finds a wallet's recovery phrase in text: in any case, on one line, numbered, or as a list."""

import re
from itertools import groupby

from automorph_sdk.common.credentials import FORMATS
from automorph_sdk.common.scanning import scanner_for
from automorph_sdk.journal.redaction.secrets import has_listed_words, is_seed_phrase, seed_words, words_of

#: Twelve words with no mark between them, or with one in every gap. A match ends three letters into the last.
_TWELVE_WORDS = (
    rb"(?i)(?:[a-z]{3,8}[\s\d,]+){11}[a-z]{3}",
    rb"(?i)(?:[a-z]{3,8}[\s\d,]*[^a-z\s\d,][^a-z]*){11}[a-z]{3}",
)
_RUN = re.compile(rb"(?<![a-z])(?:[a-z]{3,8}+[^a-z]{1,24}+){11,}[a-z]{3,8}(?![a-z])")
_GAP = re.compile(rb"([^a-z]+)")
_THREE_WORDS_BYTES, _AROUND = 96, 512
#: With more clues than one in so many bytes, reading the whole text is quicker.
_BYTES_FOR_A_CLUE = 256
_MOST_STARTS = FORMATS["recoveryPhrase"]["mostWords"] - 11


def has_recovery_phrase(text: bytes) -> bool:
    for part in filter(has_listed_words, _parts_with_listed_words(text)):
        for run in filter(has_listed_words, _RUN.findall(part.lower())):
            # Several phrases, each on a line or in a cell of its own, would pass for one long list.
            if any(map(_holds_phrase, {run, *re.split(rb"[\n\t]", run)})):
                return True
    return False


def _parts_with_listed_words(text: bytes) -> list[bytes]:
    """Return the text around each run of words that may be a phrase, or all of it if it has them all over."""
    places: list[int] = []

    def on_run(_: int, end: int) -> bool:
        places.append(end - 3)
        return len(places) * _BYTES_FOR_A_CLUE > len(text)

    if scanner_for(_TWELVE_WORDS).scan(text, on_run):
        return [text]
    spans: list[list[int]] = []
    for place in places:
        if seed_words().issuperset(words_of(text[max(0, place - _THREE_WORDS_BYTES) : place])[-3:]):
            if not spans or place - _AROUND > spans[-1][1]:
                spans.append([max(0, place - _AROUND), 0])
            spans[-1][1] = place + _AROUND
    return [text[start:end] for start, end in spans]


def _holds_phrase(run: bytes) -> bool:
    """Whether some words pass BIP 39's checksum. In a long stretch of its words, some would by chance.

    Source code is full of those words too, so they count only where the same marks stand between all twelve.
    """
    pieces = _GAP.split(run)
    words = [word.decode() for word in pieces[::2]]
    marks = [gap.translate(None, b"0123456789, \t\r\n") for gap in pieces[1::2]]
    starts = [
        start
        for start in range(len(words) - 11)
        if len(set(marks[start : start + 11])) == 1 and _may_be_phrase(words[start : start + 12])
    ]
    stretches = (list(group) for _, group in groupby(enumerate(starts), lambda each: each[1] - each[0]))
    if not (starts := [start for each in stretches if len(each) <= _MOST_STARTS for _, start in each]):
        return False
    from embit.bip39 import mnemonic_is_valid

    return any(
        mnemonic_is_valid(" ".join(words[start : start + length]))
        for start in starts
        for length in (12, 15, 18, 21, 24)
    )


def _may_be_phrase(words: list[str]) -> bool:
    """Words in alphabetical order are from a glossary, and not from a wallet."""
    return is_seed_phrase([*words]) and words != sorted(words)
