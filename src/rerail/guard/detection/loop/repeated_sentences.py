"""Loops of sentences: alternating, shuffled, slightly varied or counted."""

import re

from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import SENTENCES, Suspicion
from rerail.guard.detection.loop.wording import NUMBER, STACK_FRAME, WORD, count_words, is_prose
from rerail.guard.detection.prompt import SONG, VERSE, Prompt

_SENTENCE_END = re.compile(r"\n|。|！|？|।|؟|\.\s|!\s|\?\s|\\n")
_MAX_BACKLOG = 6000
_HEADING = re.compile(r"\W*(?:[^\W\d]++ ?){0,2}\d+\W*")  # a number, with at most a label
_CELLS = re.compile(r"[a-z][,;\t][a-z]", re.IGNORECASE)
_ORDINAL = re.compile(r"\W*(?:[^\W\d]+ )?\d+[.:)、]")


class RepeatedSentences:
    """Sentences that the reply has already said keep coming, in any order, perhaps under a rising number.

    Only a sentence that comes twice with nothing new in between is evidence. So a recap is none, and neither is
    a form letter or a simulation that says the same ten things about each new one.
    """

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._read = 0  # where in the reply the first sentence not yet read starts
        self._numbered = False  # the sentence to come follows a list number
        self._last = ""  # the sentence before, unless a number came in between
        self._seen: dict[str, str] = {}  # from each sentence, with and without its numbers, to its latest wording
        self._counts: dict[str, int] = {}  # the repeats since the last new sentence
        self._evidence = 0.0
        self._credit = 0.0  # repeats earn it and new sentences spend it; an episode lasts while there is some
        self._onset = 0
        self._example = ""  # the latest sentence that was evidence in this episode

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        """Read up to `end`, catching up on any steps that were skipped."""
        piece = text[-min(end - self._read, _MAX_BACKLOG) :]
        *sentences, unfinished = _SENTENCE_END.split(piece)
        self._read = end - min(len(unfinished), 1024)
        seen, stop = self._seen, 0
        for sentence in sentences:
            stop = piece.find(sentence, stop) + len(sentence)
            if len(sentence) < 4:
                self._numbered = sentence.isdigit()
                self._last = "" if self._numbered else self._last
                continue
            key = NUMBER.sub("", sentence)
            previous = seen.get(sentence) or seen.get(key)
            seen[key] = seen[sentence] = sentence
            if previous and previous != sentence and _HEADING.fullmatch(sentence):
                self._numbered = True
            elif previous and (weight := self._weigh(sentence, previous)):
                if not self._credit:
                    self._onset = end - len(piece) + stop - len(sentence)
                self._note_repeat(sentence, sentence if sentence == previous else key, weight)
            elif self._credit:
                self._note_new(sentence, text, len(text) - len(piece) + stop - len(sentence))
            self._last = sentence
        if len(unfinished) > 512:
            self._end_episode()
        if len(seen) > 4096:
            self._seen = dict(list(seen.items())[-2048:])
        return self._suspicion() if self._example and self._credit >= 128 else None

    def _suspicion(self) -> Suspicion | None:
        if self._are_moves() or max(self._counts.values(), default=0) < 2 * self._prompt.repetitions:
            return None
        needed = 640 if self._prompt.asks_for(SONG) else 400  # a chorus sung three times running makes 450
        if self._evidence >= needed / 4 and len(self._counts) > 1 and self._example in self._prompt:
            needed *= 8  # reasoning reads the question again and again
        return Suspicion(self._onset, self._evidence, needed, f"{excerpt(self._example)} keeps coming back", SENTENCES)

    def _are_moves(self) -> bool:
        """Whether the repeats are steps of one form, which a puzzle draws from a small pool for pages."""
        verbs = {key.lstrip(" -*").partition(" ")[0].lower() for key in self._counts}
        if len(self._counts) < 3 or len(verbs) > 1 or self._prompt.asks_for(VERSE):
            return False
        verb = verbs.pop()
        is_terse = self._example.count(" ") < 7 or NUMBER.search(self._example) is not None
        is_requested = self._evidence < 8000 and verb in WORD.findall(self._prompt.request)
        return len(verb) > 3 and verb.isalpha() and (is_terse or is_requested)

    def _weigh(self, sentence: str, previous: str) -> float:
        """How much a repeat counts: nothing if its numbers make it new, little if it is a label or code."""
        if STACK_FRAME.search(sentence):
            return 0
        weight = 1.0
        if sentence != previous:
            now, then = NUMBER.findall(sentence), NUMBER.findall(previous)
            is_ordinal = _ORDINAL.match(sentence)
            if now[1:] != then[1:] or (len(now) > 1 and not is_ordinal):
                return 0
            weight = 0.5 if is_ordinal else 0.2
        words = count_words(sentence)
        fewest = 4 if self._numbered or weight < 1 else 2
        if words < fewest or not is_prose(sentence, words) or _CELLS.search(sentence):
            return 0.1 if weight == 1 and words else 0
        return 2 * weight if sentence == self._last and words > 3 else weight

    def _note_repeat(self, sentence: str, key: str, weight: float) -> None:
        count = self._counts[key] = self._counts.get(key, 0) + 1
        self._credit = min(self._credit + len(key) * weight, 600)
        if count > 1 and (weight > 0.1 or self._example):
            self._evidence += len(key) * weight * (0.5 if count == 2 else 1)
            self._example = sentence.strip()
        elif count == 1:  # a recap moves on, even with the same short verdict after each point
            self._evidence = max(0, self._evidence - len(key))

    def _note_new(self, sentence: str, text: str, start: int) -> None:
        novelty = 1.0
        if self._credit > len(sentence) / 2 and len(words := WORD.findall(sentence, 0, 400)) > 3:
            before = text[max(0, start - 2048) : start]
            if all(number in before for number in NUMBER.findall(sentence)):
                novelty = sum(word not in before for word in words) / len(words)
        # A poem stuck on one line with another last word is no form letter, so there it does not count as new.
        if novelty < 0.3 and self._example and self._prompt.asks_for(VERSE):
            self._credit = max(1, self._credit - len(sentence) / 2)
            return
        cost = max(len(sentence), 40) * min(0.75 + 6 * novelty, 3)
        self._credit -= cost
        self._evidence = max(0, self._evidence - cost)
        if self._credit <= 0 or len(self._counts) > 1024:
            self._end_episode()
        elif novelty:
            self._counts, self._evidence = {}, 0

    def _end_episode(self) -> None:
        self._counts, self._evidence, self._credit, self._example = {}, 0, 0, ""
