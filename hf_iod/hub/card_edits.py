"""What a person wrote in a model card: whatever the generated cards of its revisions lack.

Edits are taken out of one card and put into another, so the generated part can be refreshed.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import yaml
from markdown_it import MarkdownIt
from pydantic import BaseModel

from hf_iod.errors import ModelError, first_line

_TITLE = "#"  # the section under the title, whose text differs between a folder and a repo
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


class Passage(NamedTuple):
    text: str  # one Markdown block
    section: str  # the generated heading that it stands under, or "" above the title
    leads: bool  # it stands before that section's generated text, not after


class CardEdits(BaseModel):
    metadata: dict[str, Any] = {}
    passages: list[Passage] = []

    def __bool__(self) -> bool:
        return bool(self.metadata or self.passages)

    def with_changes(self, before: "CardEdits", after: "CardEdits") -> "CardEdits":
        """A three-way merge. Where both sides changed a metadata key, `after` wins."""
        metadata = dict(self.metadata)
        for key in before.metadata.keys() - after.metadata.keys():
            if metadata.get(key) == before.metadata[key]:
                metadata.pop(key, None)
        metadata |= {k: v for k, v in after.metadata.items() if v != before.metadata.get(k)}
        passages = list(self.passages)
        for passage in (Counter(before.passages) - Counter(after.passages)).elements():
            if passage in passages:
                passages.remove(passage)
        # Those that were sent before, and are gone now, were deleted on this side.
        sent, present, position = Counter(before.passages), Counter(passages), None
        for passage in after.passages:
            if not (sent[passage] > 0 or present[passage] > 0):
                position = len(passages) if position is None else position
                passages.insert(position, passage)
                position += 1
            elif passage in passages[position:]:
                position = passages.index(passage, position or 0) + 1
            sent[passage] -= 1
            present[passage] -= 1
        return CardEdits(metadata=metadata, passages=passages)


def edits_in(card: bytes, generated: Iterable[bytes], source: object) -> CardEdits:
    """`generated` are the cards that `card` may have started as. `source` names it in errors."""
    try:
        metadata, blocks = _parse(card.decode("utf-8-sig"))
        originals = [_parse(each.decode()) for each in generated]
    except (ValueError, yaml.YAMLError) as error:
        raise ModelError(f"Cannot read the model card {source} ({first_line(error)}).") from None
    known = {block for _, each in originals for block in each}
    passages, section, leads = [], "", True
    for block in blocks:
        if _is_title(block) and not section:
            section = _TITLE
        elif block in known and block.startswith("#"):
            section, leads = block, True
        elif block in known:
            leads = False
        if block not in known and (text := _own_lines(block, known)):
            leads = leads and text == block
            passages.append(Passage(text, section, leads))
    own = {k: v for k, v in metadata.items() if all(v != each.get(k) for each, _ in originals)}
    return CardEdits(metadata=own, passages=passages)


def with_edits(generated: str, edits: CardEdits) -> str:
    if not edits:
        return generated
    metadata, blocks = _parse(generated)
    sections: dict[str, list[str]] = {"": []}
    for block in blocks:
        if block.startswith("#"):
            sections[_TITLE if _is_title(block) else block] = []
        next(reversed(sections.values())).append(block)
    has_title = any(p.section == _TITLE and _is_title(p.text) for p in edits.passages)
    text = []
    for name, own in sections.items():
        heading = [] if name == _TITLE and has_title else own[:1]
        here = [passage for passage in edits.passages if passage.section == name]
        text += [*heading, *(p.text for p in here if p.leads), *own[1:]]
        text += [p.text for p in here if not p.leads]
    text += [passage.text for passage in edits.passages if passage.section not in sections]
    front = yaml.safe_dump(metadata | edits.metadata, sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n" + "\n\n".join(text) + "\n"


def _parse(card: str) -> tuple[dict[str, Any], list[str]]:
    """The metadata, and the source of each top-level block."""
    card = card.replace("\r\n", "\n").replace("\r", "\n")
    front = _FRONT_MATTER.match(card)
    metadata = (front and yaml.safe_load(front[1])) or {}
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is not a list of `key: value`")
    body = card[front.end() if front else 0 :]
    tokens = MarkdownIt("commonmark", {"inline_definitions": True}).enable("table").parse(body)
    lines = body.split("\n")
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    blocks = ["\n".join(lines[a:b]).rstrip() for a, b in pairwise([*starts, len(lines)])]
    return {str(key): value for key, value in metadata.items()}, blocks


def _is_title(block: str) -> bool:
    return block.startswith("# ")


def _own_lines(block: str, known: set[str]) -> str:
    """Of a generated paragraph or list that was only added to, the addition. Else all of it."""
    for original in sorted(known, key=len, reverse=True):
        if block.startswith(f"{original}\n") and not block.startswith("|"):
            return block.removeprefix(original).strip("\n")
    return block
