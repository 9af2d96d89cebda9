"""Loops: text that has stopped saying anything new.

Six rules look for one. Each says how much repetition it sees, and how much it would take to be sure.
They run every 256 characters, or every 64 while something is suspect. The onset is the start of the second copy.

    Cycle              An exact period of up to about 8,000 characters. cycle.py has its thresholds.
    RepeatedSentences  400 characters of sentences that come twice, with nothing new in between.
    LowEntropy         384 characters or more that compress to almost nothing.
    NoNewWords         1,024 characters of prose that compress to a fifth and bring no new words.
    RepeatedLines      About 3,000 characters in which every line is on its third use.
    Counting           20 subtitles with the same words, or 400 rounds of a count (100 if the reply is cut off).

A reply that stops inside a loop needs less evidence, unless the text may be data: see `EndFactors`. Repetition that
the prompt contains is excused until the reply outgrows it.

The figures in the rules' comments are from the tuning half of the corpus (docs/detection.md).
"""

from rerail.guard.detection.finding import Finding
from rerail.guard.detection.loop.account import is_accounted_for, is_unfinished
from rerail.guard.detection.loop.counting import Counting
from rerail.guard.detection.loop.cycle import Cycle
from rerail.guard.detection.loop.low_entropy import LowEntropy
from rerail.guard.detection.loop.no_new_words import NoNewWords
from rerail.guard.detection.loop.repeated_lines import RepeatedLines
from rerail.guard.detection.loop.repeated_sentences import RepeatedSentences
from rerail.guard.detection.loop.suspicion import DATA, Suspicion
from rerail.guard.detection.prompt import VERSE, Prompt

_WINDOW = 8192  # the longest exact period; longer ones are left to the sentences
_STRICT = 0.6  # from this factor on the evidence down, loose circling counts too
_LOWERED = 0.5  # the share of the usual evidence that is enough after `lower_threshold`


def _has_recurring_phrases(text: str) -> bool:
    """Whether two of three recent phrases are on their third use. Only an exact cycle is suspect sooner."""
    middle, first = text[-56:-40], text[-96:-80]
    if middle.isspace() and first.isspace():
        return True
    if text.count(text[-16:]) > 2:
        return text.count(middle) > 2 or text.count(first) > 2
    # The last phrase may have a counter in it. Only a short period is urgent enough to allow for that.
    return text.count(middle, -1024) > 2 and text.count(first, -1024) > 2


class Loop:
    """Runs the six rules, and reports a loop when one of them has enough evidence."""

    def __init__(self, prompt: Prompt, threshold_factor: float) -> None:
        self.suspect_from: int | None = None
        self._prompt, self._threshold_factor = prompt, threshold_factor
        self._cycle = Cycle(prompt)
        self._counting = Counting(prompt)
        self._is_strict = threshold_factor <= _STRICT
        low_entropy = LowEntropy(prompt, is_strict=self._is_strict)
        self._inexact_rules = (RepeatedSentences(prompt), low_entropy, NoNewWords(prompt), RepeatedLines())
        self._text = ""
        self._end = 0
        self._suspicions: list[Suspicion] = []
        self._is_repeating = False  # perhaps at the user's request, and so without suspicion
        self._is_lowered = False
        self._copied = 0  # how far the repetition had come when it was last found in the prompt
        self._is_original = False  # the prompt does not have it

    def step(self, chunk: str) -> Finding | None:
        text = self._text = self._text[-_WINDOW:] + chunk
        end = self._end = self._end + len(chunk)
        cycle = self._cycle.step(text, chunk, end)
        count = self._counting.step(text, end)
        if not (cycle or count or self._is_repeating or self._is_strict or _has_recurring_phrases(text)):
            return None
        found = [cycle, count, *(rule.step(text, chunk, end) for rule in self._inexact_rules)]
        self._is_repeating = any(found)
        self._suspicions = [each for each in found if each and end - each.onset >= self._requested(each)]
        if not self._suspicions:
            self.suspect_from, self._is_lowered, self._is_original = None, False, False
            return None
        onset = min(suspicion.onset for suspicion in self._suspicions)
        if self._is_copy(end - onset):
            self.suspect_from, self._suspicions, self._is_lowered = None, [], False
            return None
        self.suspect_from = onset
        shares = [_LOWERED if self._is_lowered and each.end_factors != DATA else 1 for each in self._suspicions]
        return self._confirm(shares, is_cut_off=False)

    def lower_threshold(self) -> None:
        self._is_lowered = self.suspect_from is not None

    def finish(self, *, truncated: bool) -> Finding | None:
        if not self._suspicions:
            return None
        is_cut_off = truncated or is_unfinished(self._text)
        is_in_sentence = self._text.rstrip(" ,")[-1:].isalnum()
        factors = [suspicion.end_factors for suspicion in self._suspicions]
        if truncated:
            shares = [each.cut_off for each in factors]
        elif self._prompt.asks_for(VERSE):  # its last line may well come again, and need have no full stop
            shares = [each.ended if is_in_sentence else 1 for each in factors]
        else:
            shares = [each.unfinished if is_cut_off or is_in_sentence else each.ended for each in factors]
        return self._confirm(shares, is_cut_off=is_cut_off)

    def _requested(self, suspicion: Suspicion) -> int:
        """How many characters of this repetition the user has asked for. Twice as many make it a loop."""
        return self._prompt.repetitions * suspicion.unit

    def _is_copy(self, length: int) -> bool:
        """Whether the prompt has this repetition too. A long prompt is searched only now and then."""
        if self._end < self._copied:
            return True
        if not self._is_original:
            piece = self._text[-length:]
            self._is_original = length > len(self._prompt) or not self._prompt.has_passage(piece)
            if not self._is_original:
                self._copied = self._end + length  # a copy is seldom exact in its count
        return not self._is_original

    def _confirm(self, shares: list[float], *, is_cut_off: bool) -> Finding | None:
        """Report the first suspicion that has its share of the usual evidence, and that nothing accounts for."""
        for suspicion, share in zip(self._suspicions, shares, strict=True):
            needed = max(suspicion.needed, 2 * self._requested(suspicion))
            if suspicion.evidence < needed * self._threshold_factor * share:
                continue
            if not is_accounted_for(self._text, suspicion.onset, self._end, self._prompt, is_cut_off=is_cut_off):
                return Finding("loop", suspicion.onset, self._end, suspicion.reason)
        return None
