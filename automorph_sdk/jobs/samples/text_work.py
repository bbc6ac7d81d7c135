"""The small jobs that the sample sellers do on a text. They count and pick; they understand nothing."""

import math
import re
import unicodedata
from collections import Counter

_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_COMMON = frozenset(
    """a about after all also an and any are as at be been but by can could did do does for from had has have
    he her his how i if in into is it its me more my no not of on or our please she should so than that the
    their them then there these they this to up us was we were what when which who will with would you
    your""".split()  # noqa: SIM905
)
_MOST_KEYWORDS = 8


def _sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text))  # a separate accent would end its word


def _terms(text: str) -> list[str]:
    return [word for word in _words(text.casefold()) if word not in _COMMON]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def keywords(text: str) -> str:
    """The most frequent words, leaving out common English ones."""
    found = [word for word, _ in Counter(_terms(text)).most_common(_MOST_KEYWORDS)]
    return f"Keywords: {', '.join(found) or 'none'}"


def statistics(text: str) -> str:
    counts = (
        _count(len(_sentences(text)), "sentence"),
        _count(len(_words(text)), "word"),
        _count(len(text), "character"),
    )
    return f"Length: {', '.join(counts)}"


def digest(text: str) -> str:
    """The sentence whose words recur most in the text, with its keywords and length."""
    frequency = Counter(_terms(text))

    def weight(sentence: str) -> float:
        terms = _terms(sentence)
        return sum(frequency[term] for term in set(terms)) / math.sqrt(len(terms) or 1)

    return (
        f"Key sentence: {max(_sentences(text), key=weight, default='')}\n{keywords(text)}\n{statistics(text)}"
    )
