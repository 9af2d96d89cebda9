"""Who holds which page of the KV cache, and which pages hold a prefix that others can share."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator

from rerail.lab.engine.ledger import Event, Ledger
from rerail.lab.engine.sequence import Sequence

PAGE = 16  # tokens


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Pages:
    def __init__(self, count: int, ledger: Ledger | None = None) -> None:
        self.count = count
        self.holders: list[set[Sequence]] = [set() for _ in range(count)]
        self._free = OrderedDict.fromkeys(range(count))  # a page here stays in the prefix cache until it is taken
        self._by_digest: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}
        self._note = ledger.note if ledger else lambda *event: None

    @property
    def free(self) -> int:
        return len(self._free)

    def admit(self, sequence: Sequence) -> None:
        """Gives it its longest cached prefix, and new pages for all that it may write, so that it never has to wait."""
        # The last token of the prompt is always computed, for its logits.
        # Prompt logprobs need the logits of every token, so as in vLLM such a request reads no cached prefix.
        for digest in _digests(sequence, len(sequence.prompt) - 1 if sequence.prompt_top is None else 0):
            if (page := self._by_digest.get(digest)) is None:
                break
            self._free.pop(page, None)
            self.holders[page].add(sequence)
            self._note(page, Event.SHARED, sequence.name)
            sequence.pages.append(page)
            sequence.digests.append(digest)
        sequence.cached = sequence.computed = sequence.settled = len(sequence.pages) * PAGE
        sequence.pages += [self.take(sequence) for _ in range(pages_for(sequence.limit) - len(sequence.pages))]

    def take(self, sequence: Sequence) -> int:
        page, _ = self._free.popitem(last=False)
        self._forget(page)
        self.holders[page].add(sequence)
        self._note(page, Event.GIVEN, sequence.name)
        return page

    def publish(self, sequence: Sequence) -> None:
        """Offers its newly filled pages to later prompts."""
        for digest in _digests(sequence, sequence.settled):
            page = sequence.pages[len(sequence.digests)]
            if digest not in self._by_digest:
                self._by_digest[digest], self._digest_of[page] = page, digest
            sequence.digests.append(digest)

    def release(self, page: int, sequence: Sequence) -> None:
        self.holders[page].discard(sequence)
        self._note(page, Event.RELEASED, sequence.name)
        if not self.holders[page]:
            self._free[page] = None
            self._free.move_to_end(page, last=page in self._digest_of)

    def evict(self, page: int) -> None:
        """Makes it the next to be taken, without asking who holds it."""
        self._forget(page)
        self._free[page] = None
        self._free.move_to_end(page, last=False)
        self._note(page, Event.EVICTED, "")

    def _forget(self, page: int) -> None:
        if digest := self._digest_of.pop(page, None):
            del self._by_digest[digest]


def _digests(sequence: Sequence, tokens: int) -> Iterator[bytes]:
    """Hashes a sequence's next whole pages, up to a length. Each covers the salt and every token so far."""
    digest = sequence.digests[-1] if sequence.digests else ascii(sequence.salt).encode()
    for start in range(len(sequence.digests) * PAGE, tokens - PAGE + 1, PAGE):
        digest = hashlib.sha256(digest + repr(sequence.tokens[start : start + PAGE]).encode()).digest()
        yield digest
