"""Text cut into the pieces that are spoken one at a time."""

import re
import unicodedata

# About 12 s of speech. It bounds one pass of a model, whatever the text.
LONGEST = 200
# In pieces of 200, ideographs or digits would take several times as long to say.
_WEIGHTS = {"Lo": 3, "Nd": 3}

_END = re.compile(r"""[.!?…]+["'\u201d\u2019)]*(?= [^a-z])|[\u3002\uff01\uff1f]+[\u201d\u300d]*""")
_ABBREVIATION = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|Prof|St|vs|e\.g|i\.e|[A-HJ-Z])\.$")
_BREAKS = (re.compile(r"[,;:] |[\u3001\uff0c\uff1b]"), re.compile(" "))


def split(text: str) -> list[str]:
    """Pieces with no letter or digit are left out."""
    pieces = [
        piece.strip()
        for line in text.splitlines()
        for sentence in _sentences(_plain(line))
        for piece in _shortened(sentence)
    ]
    return [piece for piece in pieces if any(map(str.isalnum, piece))]


def _plain(line: str) -> str:
    """eSpeak takes commands from control characters, and phonemes from between square brackets."""
    kept = (char for char in line if unicodedata.category(char) != "Cf")
    return " ".join(
        "".join(char if char.isprintable() and char not in "[]" else " " for char in kept).split()
    )


def _sentences(line: str) -> list[str]:
    ends = [it.end() for it in _END.finditer(line) if not _ABBREVIATION.search(line[: it.end()][-8:])]
    return [line[start:end] for start, end in zip([0, *ends], [*ends, len(line)], strict=True)]


def _shortened(sentence: str) -> list[str]:
    pieces = []
    while (fits := _fitting(sentence)) < len(sentence):
        found = ([it.end() for it in pattern.finditer(sentence, fits // 4, fits)] for pattern in _BREAKS)
        cut = next(filter(None, found), [fits])[-1]
        pieces.append(sentence[:cut])
        sentence = sentence[cut:]
    return [*pieces, sentence]


def _fitting(text: str) -> int:
    weight = 0
    for count, char in enumerate(text):
        weight += _WEIGHTS.get(unicodedata.category(char), 1)
        if weight > LONGEST:
            return count
    return len(text)
