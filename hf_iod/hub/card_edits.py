"""A model card is a generated block, and what a person wrote around it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from hf_iod.errors import ModelError, first_line

START = "<!-- hf-iod writes from here to its end mark. Put your own text before or after. -->"
END = "<!-- hf-iod's end mark -->"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass
class CardEdits:
    metadata: dict[str, Any] = field(default_factory=dict)
    before: list[str] = field(default_factory=list)  # paragraphs
    after: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.metadata or self.before or self.after)

    def with_those_of(self, other: "CardEdits") -> "CardEdits":
        """It only adds, so it can lose nothing of these."""
        own = {*self.before, *self.after}
        return CardEdits(
            other.metadata | self.metadata,
            self.before + [each for each in other.before if each not in own],
            self.after + [each for each in other.after if each not in own],
        )


def edits_in(card: bytes, generated: Iterable[bytes], source: object) -> CardEdits:
    """What none of the `generated` cards has is kept even from inside the block."""
    try:
        metadata, text = _parse(card.decode("utf-8-sig"))
        originals = [_parse(each.decode()) for each in generated]
    except (ValueError, yaml.YAMLError) as error:
        raise ModelError(f"Cannot read the model card {source} ({first_line(error)}).") from None
    before, _, rest = text.rpartition(START)
    block, _, after = rest.partition(END)
    known = {paragraph for _, each in originals for paragraph in _paragraphs(each)}
    inside = [paragraph for paragraph in _paragraphs(block) if paragraph not in known]
    own = {k: v for k, v in metadata.items() if all(v != each.get(k) for each, _ in originals)}
    return CardEdits(own, _paragraphs(before), inside + _paragraphs(after))


def with_edits(generated: str, edits: CardEdits) -> str:
    metadata, text = _parse(generated)
    front = yaml.safe_dump(metadata | edits.metadata, sort_keys=False, allow_unicode=True)
    parts = [*edits.before, START, text.strip(), END, *edits.after]
    return f"---\n{front}---\n\n" + "\n\n".join(parts) + "\n"


def _parse(card: str) -> tuple[dict[str, Any], str]:
    card = card.replace("\r\n", "\n")
    front = _FRONT_MATTER.match(card)
    metadata = (front and yaml.safe_load(front[1])) or {}
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is not a list of `key: value`")
    return {str(key): value for key, value in metadata.items()}, card[front.end() if front else 0 :]


def _paragraphs(text: str) -> list[str]:
    """A fenced block of code is one, whatever blank lines it has."""
    parts: list[str] = []
    for part in text.strip("\n").split("\n\n"):
        if parts and parts[-1].count("```") % 2:
            parts[-1] += f"\n\n{part}"
        elif part.strip():
            parts.append(part.strip("\n"))
    return parts
