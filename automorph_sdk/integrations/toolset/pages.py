"""Cuts a long list into replies that a host will take."""

import json

from automorph_sdk.signing.jsontext import JsonObject

PAGE_CHARACTERS = 20_000


def paged(answer: JsonObject, offset: int) -> JsonObject:
    """Return `answer` with its longest list cut to the page at `offset`, which has at least one row."""
    lists = [name for name, value in answer.items() if isinstance(value, list)]
    if not lists:
        return answer
    name = max(lists, key=lambda each: len(answer[each]))
    rows, end, room = answer[name], offset, PAGE_CHARACTERS
    while end < len(rows):
        room -= len(json.dumps(rows[end], ensure_ascii=False))
        if room < 0 and end > offset:
            break
        end += 1
    page = {**answer, name: rows[offset:end]}
    if end < len(rows):
        page["next_offset"] = end
        page["next"] = f"{len(rows) - end} more follow. Narrow the search, or repeat it with offset={end}."
    return page
