"""The streaming detector, which runs the rules of every kind over one text."""

from collections.abc import Collection, Iterable

from rerail.guard.detection.finding import ALL_KINDS, KINDS, Finding
from rerail.guard.detection.garble import Garble
from rerail.guard.detection.garble.damage import Damage
from rerail.guard.detection.loop import Loop
from rerail.guard.detection.markup import Markup
from rerail.guard.detection.markup.leak import ArgumentLeak
from rerail.guard.detection.markup.markers import lexicon_for
from rerail.guard.detection.prompt import Prompt
from rerail.guard.detection.stray import Stray

# Factors on the evidence that a loop or garble needs. A false alarm in tool arguments loses the whole call.
_SENSITIVITY_FACTOR = {"low": 2.0, "normal": 1.0, "high": 0.6}
_CHANNEL_FACTOR = {"content": 1.0, "reasoning": 1.0, "tool_args": 1.5}
SENSITIVITIES = tuple(_SENSITIVITY_FACTOR)

# Loops and garble are judged at positions that the text alone decides, so its split cannot matter.
_CLEAR_STRIDE = 256
_SUSPECT_STRIDE = 64


def _check(name: str, value: str, valid: Collection[str]) -> None:
    if value not in valid:
        raise ValueError(f"unknown {name} {value!r}: use {', '.join(map(repr, valid))}")


class Detector:
    """Watches one channel of one reply as it streams.

    Args:
        channel: `"content"`, `"reasoning"`, or `"tool_args"` for the raw JSON of a tool call.
        prompt: System, user and tool-result text, with the user's request last. Never earlier replies.
        model: The model's name, which settles markers that end a turn in one family only.
        markers: Further strings that end a turn.
        kinds: The kinds of failure to look for. `"stray"` is not among them by default.
        sensitivity: `"low"`, `"normal"` or `"high"`: how soon a loop or garble is confirmed.
    """

    suspect_from: int | None
    """The index from which the text should be held back, or None."""
    _keeps_noise = False  # its spans would make memory grow with the reply

    def __init__(
        self,
        *,
        channel: str = "content",
        prompt: str | Prompt = "",
        model: str = "",
        markers: Iterable[str] = (),
        kinds: Iterable[str] = KINDS,
        sensitivity: str = "normal",
    ) -> None:
        _check("channel", channel, _CHANNEL_FACTOR)
        _check("sensitivity", sensitivity, SENSITIVITIES)
        wanted = frozenset([kinds] if isinstance(kinds, str) else kinds)
        for kind in wanted:
            _check("kind", kind, ALL_KINDS)
        added = (markers,) if isinstance(markers, str) else tuple(markers)
        if not all(isinstance(marker, str) and marker.strip() for marker in added):
            raise ValueError(f"markers must be strings that are not blank, not {added!r}")

        context = prompt if isinstance(prompt, Prompt) else Prompt(lambda: (prompt, prompt))
        lexicon = lexicon_for(model, added)
        threshold_factor = _SENSITIVITY_FACTOR[sensitivity] * _CHANNEL_FACTOR[channel]
        self._loop = Loop(context, threshold_factor)
        self._rules: list[Loop | Garble | Damage | ArgumentLeak | Stray] = [self._loop] if "loop" in wanted else []
        if "garble" in wanted:
            self._rules += [Garble(context, threshold_factor), Damage(context, threshold_factor)]
        if "leak" in wanted and channel == "tool_args":
            self._rules.append(ArgumentLeak(context))
        if "stray" in wanted:
            self._rules.append(Stray(context))
        self._markup = Markup(lexicon, context, channel, wanted, keeps_noise=self._keeps_noise)
        self._reads_markup = channel != "tool_args"  # there, markers are data
        self._openers = lexicon.openers if self._reads_markup else frozenset()
        self._find_start = lexicon.find_start

        self.suspect_from = None
        self._finding: Finding | None = None
        self._finished = False
        self._pending = ""  # the text since the last step
        self._lexed = 0  # how much of it the markup rules have read
        self._stride = _CLEAR_STRIDE
        self._skip_until = 0  # until _pending is this long, a delta that opens no marker costs only the append
        self._stepped_suspect: int | None = None

    def feed(self, delta: str) -> Finding | None:
        """Read the next piece of text. A finding is a loop, garble or runaway: stop reading."""
        self._pending = pending = self._pending + delta
        if len(pending) < self._skip_until and self._openers.isdisjoint(delta):
            return None
        return self._advance(len(delta))

    def finish(self, truncated: bool = False) -> Finding | None:
        """End the text, with `truncated` if a token limit cut it.

        Returns a suspicion that is now confirmed, else the first leak or stray, else None.
        """
        if not self._finished:
            rest = self._pending[self._lexed :] if self._reads_markup else ""
            finding = self._markup.feed(rest, final=True, truncated=truncated) or self._step(self._pending)
            for rule in self._rules:
                finding = finding or rule.finish(truncated=truncated)
            self._finding = self._conclude(finding) or self._markup.leak
        return self._finding

    def _advance(self, fresh: int) -> Finding | None:
        if self._finished:
            self._pending = ""
            return self._finding
        if len(self._pending) >= self._stride and (finding := self._take_steps()):
            return self._conclude(finding)
        self._skip_until = self._stride
        if not self._reads_markup:
            return None
        pending, markup = self._pending, self._markup
        # One character further back, a newline may have been waiting for this delta.
        if markup.is_waiting or self._find_start(pending, len(pending) - fresh - 1):
            if finding := markup.feed(pending[self._lexed :]):
                return self._conclude(finding)
            self._lexed = len(pending)
            held, suspect = markup.held_from, self._stepped_suspect
            self.suspect_from = suspect if held is None else held if suspect is None else min(held, suspect)
        if markup.is_waiting or pending[-1:] == "\n":
            self._skip_until = 0
        return None

    def _take_steps(self) -> Finding | None:
        pending, start = self._pending, 0
        while (stop := start + self._stride) <= len(pending):
            finding = self._markup.feed(pending[self._lexed : stop]) if self._reads_markup else None
            if finding := finding or self._step(pending[start:stop]):
                return finding
            start = self._lexed = stop
        self._pending, self._lexed = pending[start:], 0
        self.suspect_from = self._stepped_suspect
        return None

    def _step(self, chunk: str) -> Finding | None:
        suspect = None
        for rule in self._rules if chunk else ():
            if finding := rule.step(chunk):
                return finding
            if rule.suspect_from is not None and (suspect is None or rule.suspect_from < suspect):
                suspect = rule.suspect_from
        self._stepped_suspect = suspect
        self._stride = _CLEAR_STRIDE if suspect is None else _SUSPECT_STRIDE
        return None

    def _conclude(self, finding: Finding | None) -> Finding | None:
        self._finding, self._finished = finding, True
        self._skip_until = 0
        self.suspect_from = finding.onset if finding else None
        return finding


class Watch(Detector):
    """A detector with the extras that the guard needs."""

    _keeps_noise = True

    @property
    def noise(self) -> list[tuple[int, int]]:
        """Ordered spans that carry nothing and can be dropped. Always the same list, and only appended to."""
        return self._markup.noise

    @property
    def leak(self) -> Finding | None:
        """The first leak so far."""
        return self._markup.leak

    @property
    def call_at(self) -> int | None:
        """The index of the first unquoted tool-call markup."""
        return self._markup.call_at

    @property
    def marker_from(self) -> int | None:
        """The index of text that may be a marker, or of a marker that is not yet settled."""
        return self._markup.held_from

    def lower_threshold(self) -> None:
        """Take outside evidence for a loop that is already suspect, so that less of it is needed."""
        self._loop.lower_threshold()


def detect(
    text: str,
    *,
    channel: str = "content",
    prompt: str | Prompt = "",
    truncated: bool = False,
    model: str = "",
    markers: Iterable[str] = (),
    kinds: Iterable[str] = KINDS,
    sensitivity: str = "normal",
) -> Finding | None:
    """The first failure in a whole text, or None. The keywords are those of `Detector` and its `finish`."""
    detector = Detector(
        channel=channel, prompt=prompt, model=model, markers=markers, kinds=kinds, sensitivity=sensitivity
    )
    return detector.feed(text) or detector.finish(truncated)
