"""Repetition that may be the right answer: one line for each item of the request, or the entries of a table.

A real loop does not end by itself. So such text is only held, until it outgrows its account or is cut off.

- If the user asks for something for each item, or for a translation, 1.2 copies for each item pass, up to 64,000
  characters, even in a reply that is cut off.
- If the message merely has items, and the reply is little but one line for each, as many pass, up to 4,096 characters.
- Entries of a table (JSON records, or lines of HTML, assembly or YAML) pass up to 128 copies and 4,096 characters.

The items are the lines or records of the user's last message, or the number that it gives. A reply is cut off if it
meets a token limit, or stops in the middle of a line or a list.
"""

import re
from collections import Counter

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.loop.wording import NUMBER
from rerail.guard.detection.prompt import Prompt

_SAMPLE = 2048
_TABLE_ENTRIES = 128
_INTRODUCTION = 400
# In characters, so that a long prompt cannot excuse a loop for ever.
_LONGEST_ASKED, _LONGEST_UNASKED = 64_000, 4096

_ENTRY_END = re.compile(r'\n|[}\]"], ?|> ')
_ANY_END = re.compile(r"\n|[,;.>] |[,，、。]")
# A field of a record, a line of HTML, or an indented word or two, as in assembly. Statements do not come in runs.
_TABLE_ENTRY = re.compile(
    r'\s*[{\[]?"[^"]+": ?\S.*|\s*<\w+[ >].*|\s+(?:- )?\.?\w+:?(?:[ \t]+[\w$#]+,?){0,2}(?:;?\s+(?:[;@#]|/[/*]).*)?'
)


def is_accounted_for(text: str, onset: int, end: int, prompt: Prompt, *, is_cut_off: bool) -> bool:
    """Whether the repetition from `onset` to `end` of a reply that ends in `text` may still be a right answer."""
    length = end - onset
    sample = text[-min(length, _SAMPLE) :]
    ends = _ANY_END if prompt.asks_for_each else _ENTRY_END
    entries = Counter(filter(str.strip, ends.split(NUMBER.sub("0", unescape(sample)))[1:-1]))
    if not entries:
        return False
    entry = max(entries, key=lambda each: len(each) * entries[each])
    copies = entries[entry] * length / len(sample)
    is_echo = len(entry) > 16 and entry in prompt
    fits_request = prompt.items > 3 and copies <= 1.2 * prompt.items + 1 and not is_echo
    if prompt.asks_for_each and fits_request:
        return length <= _LONGEST_ASKED
    # If the user did not say so, the whole reply has to look like one answer for each item.
    fits_request = fits_request and end <= _INTRODUCTION + 1.5 * prompt.items * length / copies
    fits_table = copies <= _TABLE_ENTRIES and _TABLE_ENTRY.fullmatch(entry) is not None
    return not is_cut_off and length <= _LONGEST_UNASKED and (fits_request or fits_table)


def is_unfinished(text: str) -> bool:
    """Whether a reply stops in the middle of something: a sentence, a list, or a line that it had whole before."""
    text = text.rstrip()
    before, _, last = NUMBER.sub("0", text[-_SAMPLE:]).rpartition("\n")
    if last.endswith((",", ":", "{", "[")) or last.count('"') % 2:
        return True
    if f"\n{last}\n" in f"{before}\n":
        return False
    if f"\n{last}" in before:
        return last.strip() not in ("}", "]")
    return last[-1:].isalnum() and f", {last.rpartition(', ')[2]}, " not in last
