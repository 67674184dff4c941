"""The YAML that people write settings in, for hosts that have no YAML library. Anchors and tags are refused.

Errors name a line and never quote it, since it may hold a key.
"""

from __future__ import annotations

import json
import re
import textwrap

from .._core.files import Json

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""
_ENTRY = re.compile(rf"({_QUOTED}|[^\s'\"\[{{#][^#]*?)\s*:(?:\s+(.*))?")
_ITEM = re.compile(r"-(\s+|$)")
_NOTHING = re.compile(r"\s*(#.*)?|(---|\.\.\.)(\s+#.*|\s*)|%.*")
_BLOCK = re.compile(r"([|>])([+-]?)\s*(#.*)?")
_COMMENT = re.compile(r"(^|\s)#.*")
_TOKEN = re.compile(rf"\s+|#.*|({_QUOTED}|[\[\]{{}},:]|(?:[^\s\[\]{{}},:]|:(?=[^\s\[\]{{}},])| +(?=[^\s#]))+)")
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", ""), None),
}
_Lines = list[tuple[int, str]]


def load(data: bytes) -> Json:
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    lines = re.split(r"\r\n|\r|\n", data.decode(encoding, errors="replace"))
    document = _node([(number, line.rstrip()) for number, line in enumerate(lines, 1)])
    if not isinstance(document, dict) and document is not None:
        raise ValueError("it is not a mapping of names to values")
    return document or {}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _node(lines: _Lines) -> object:
    filled = [(number, line) for number, line in lines if not _NOTHING.fullmatch(line)]
    if not filled:
        return None
    number, first = filled[0]
    is_list = bool(_ITEM.match(first.lstrip()))
    if not is_list and not _ENTRY.fullmatch(first.lstrip()):
        return _inline(number, "\n".join(line.strip() for _, line in filled))
    groups: list[_Lines] = []
    for each in lines[lines.index(filled[0]) :]:
        line = each[1]
        # A list may stand level with its name, and so may the bracket that closes a value.
        belongs = _indent(line) > _indent(first) or line.lstrip()[:1] in "]}" or _NOTHING.fullmatch(line)
        if groups and (belongs or (not is_list and _ITEM.match(line.lstrip()))):
            groups[-1].append(each)
        else:
            groups.append([each])
    return [_item(group) for group in groups] if is_list else dict(map(_entry, groups))


def _item(group: _Lines) -> object:
    number, line = group[0]
    if not _ITEM.match(line.lstrip()):
        raise ValueError(f"line {number} is not an item of the list above it")
    return _node([(number, line.replace("-", " ", 1)), *group[1:]])


def _entry(group: _Lines) -> tuple[str, object]:
    (number, line), rest = group[0], group[1:]
    entry = _ENTRY.fullmatch(line.lstrip())
    if entry is None:
        raise ValueError(f"line {number} is not `name: value`")
    name, text = _unquoted(entry[1]), entry[2] or ""
    if block := _BLOCK.fullmatch(text):
        body = "\n".join(each for _, each in rest if not each or _indent(each) > _indent(line))
        body = textwrap.dedent(body).strip("\n")
        return name, body if block[1] == "|" else body.replace("\n", " ")
    if not text or text.startswith("#"):
        return name, _node(rest)
    return name, _inline(number, "\n".join([text, *(each.strip() for _, each in rest if not _NOTHING.fullmatch(each))]))


def _inline(number: int, text: str) -> object:
    if text[0] in "&*!":
        raise ValueError(f"line {number} has an anchor, an alias or a tag")
    if text[0] not in "[{'\"":
        plain = " ".join(_COMMENT.sub("", text).split("\n")).strip()
        if ": " in plain:
            raise ValueError(f"the value on line {number} runs into another name")
        return _scalar(plain)
    tokens = [token[1].strip() for token in _TOKEN.finditer(text) if token[1]]
    try:
        value = _flow(tokens)
        if not tokens:
            return value
    except (IndexError, ValueError):
        pass
    raise ValueError(f"the quotes or brackets on line {number} do not match")


def _flow(tokens: list[str]) -> object:
    token = tokens.pop(0)
    if token not in ("[", "{"):
        return _scalar(token)
    items, entries = [], {}
    while tokens[0] != {"[": "]", "{": "}"}[token]:
        if token == "[":
            items.append(_flow(tokens))
        else:
            name, colon = _unquoted(tokens.pop(0)), tokens.pop(0)
            if colon != ":":
                raise ValueError
            entries[name] = _flow(tokens)
        if tokens[0] == ",":
            del tokens[0]
    del tokens[0]
    return items if token == "[" else entries


def _unquoted(text: str) -> str:
    if text[:1] not in ("'", '"'):
        return text
    if not re.fullmatch(_QUOTED, text):
        raise ValueError
    text = text.replace("\n", " ")
    return text[1:-1].replace("''", "'") if text[0] == "'" else str(json.loads(text, strict=False))


def _scalar(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9][\d_]*)", text, re.ASCII):
        return int(text.replace("_", ""))
    if re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d+)?", text, re.ASCII):
        return float(text)
    return _unquoted(text)
