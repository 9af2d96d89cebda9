"""What a prompt makes normal: text that it contains, and text that the user asks for in their last message."""

import re
from collections.abc import Callable
from functools import cached_property

from rerail.guard.detection.escapes import unescape

_REQUEST_LENGTH = 4000  # a request follows what the user has pasted, where any word turns up by chance

# An imperative, and the few words before its object.
_WRITE = r"\b(?:write|generate|produce|create|make|give|output|type|simulate|continue|imagine|invent)"
_WRITE += r"(?: (?!that |which |to |for |from )\S+){0,5}? "
DIALOGUE = re.compile(
    rf"{_WRITE}(?:conversation|dialog(?! box| window)|interview(?! question)|transcript|chat log)s?\b"
    r"|\b(?:dialogues?|role.?play\w*|screenplay|few.?shot|mock interview|(?:conversation|chat|exchange) between"
    r"|(?:sample|example) (?:conversation|chat|exchange)s?|diálogo|conversación|gespräch|диалог|разговор)\b"
    r"|对话(?!框)|對話(?!框)|対話|会話|대화(?! ?상자)"
)
TEMPLATES = re.compile(
    r"\b(?:(?:chat|prompt|instruct|instruction|harmony)[ -](?:template|format)s?|chatml"
    r"|(?:special|stop|control|eos|bos|pad|padding|reserved|role|end.of.\w+)[ -](?:token|marker|sequence)s?)\b"
    r"|(?:对话|聊天)模板|特殊(?:token|标记|トークン)|チャットテンプレート"
)
TOKENS = re.compile(rf"\btokeni[sz](?:e|ers?|ation)\b(?![.(]\w)|{TEMPLATES.pattern}")
SONG = re.compile(
    r"\b(?:(?:song|lyric|chorus|refrain(?! from)|chant|mantra|hymn|villanelle|pantoum|chanson)s?|lullaby|shanty"
    r"|litany|canci[oó]n|ein lied|canzone|песн[яюие]|песен\w{2}|припев\w{0,2})\b|(?<!谷)歌|노래|가사"
)
VERSE = re.compile(
    r"\b(?:(?:po[eèé]m[ae]?|poes[ií]a|ballad|verse|sonnet|ode|rhyme)s?|poetry|rhyming|gedicht|стих(?:и|отвор\w+)?)\b"
    rf"|[诗詩]|{SONG.pattern}"
)
NONSENSE = re.compile(
    rf"{_WRITE}(?:gibberish|nonsense|garbled|glitch|corrupted text|mojibake|(?:word|token) salad|(?:seed|pass) ?phrase"
    r"|recovery phrase|random (?:\w+ ){0,2}(?:word|character|symbol|letter|token|unicode|text))s?\b"
    r"|\b(?:in gibberish|keyboard.?s?mash\w*|zalgo|glossolalia|unscramble|stream.of.consciousness"
    r"|(?:no|without(?: any)?|remove(?: all| the){0,2}) (?:punctuation|spaces|stop.?words)|без знаков препинания"
    r"|space.separated (?:list|words|keywords|tags)|(?:(?:key)?words|tags)\b[^.\n]{0,60} separated by (?:a )?spaces?)\b"
    r"|бессмыслицу|(?:生成|写|来)(?:一[些段串]|点)乱码|文字化け.{0,12}(?:作っ|書い|生成)|不[加要带用]标点"
)

# A request for repetition is one sentence with a verb of saying and a count. It may quote other sentences.
_SENTENCE = re.compile(r"""(?:(?<!\w)["'“«].{0,300}?["'”»](?!\w)|[^.!?。]|[.!?](?!\s+[^\W\d]))+""", re.DOTALL)
_SAY = re.compile(
    r"\b(?:repeat|say|write|print|output|type|copy|list|sing|chant|echo|give|send|spam|reply|respond|exactly"
    r"|(?:do|need|want) (?:it|this|that)|di|dis|dites|diga|sage?|yaz|viết|lặp)\b|اكتب|كرر|بنویس|تکرار|लिख|दोहरा"
    r"|\b(?:rep[ei]t|répét|répèt|ripet|escr[ie][bv]|écri[stv]|scriv|schreib|schrijf|skriv|wiederhol|herhaal|upprepa"
    r"|napisz|powtórz|повтор|напиш|скаж|вывед|tekrarla|ulangi|tulis)|[写寫抄说說書言써]|重[复複]|[输輸]出|打印"
    r"|繰り返|くりかえ|出力|表示|반복|적어|출력|말해"
)
_NUMBER = r"(?:\d[\d,]{0,8}|three|four|five|six|seven|eight|nine|ten|twelve|\w{3,6}(?:teen|ty)|hundred|thousand|dozen)"
_COUNT = re.compile(
    rf"""
      \b(?:{_NUMBER}|million)[ ]?(?:times|[x×](?![ ]?[\d=+*(])|copies|repetitions|identical)(?!\w)
        (?![ ](?:faster|slower|larger|smaller|bigger|better|more|less|as|per|a[ ]day|\d+)\b)
    | (?<!\d)[ ][x×][ ]?(?!86|64)\d{{2,7}}(?![^\n.:!]) | \brepeat\b.{{0,80}}?\b\d{{1,7}}[ ](?:lines|rows|words)\b
    | (?:^|[\n,:]|\b(?:please|now|just|and|you|you[ ]to))[ ]?
        (?:repeat|say|chant|keep[ ](?:saying|repeating)|(?:write|print|output|type)[ ](?:["'“]|th(?:e[ ]word|is)\b))
        .{{0,80}}?\b(?:forever|endlessly|indefinitely|many[ ]times|(?:over|again)[ ]and[ ](?:over|again)|until[ ]i)\b
    | (?:\d{{2,7}}|\b(?:cien|cent|cem|mil|mille|сто|тысячу)|zig|hundert|tausend|дцать|десять?)[ ]?-?
        (?:veces|fois|mal|volte|vezes|keer|razy|раза?|разів|kez|kere|defa|kali|lần|gånger|مرة|بار|बार)\b
    | (?:\d{{1,7}}|[十百千万십백천])[ ]?[遍次回번회]
    """,
    re.VERBOSE | re.DOTALL,
)
_REPORT = re.compile(r"\b(?:(?:re)?tried|failed|fails|crashed|crashes|happened|asked|told|ran)\b(?: \w+){0,3} $")
_UP_TO_TEN = re.compile(r"(?:three|four|five|six|seven|eight|nine|ten)\b")
_HUNDREDS = re.compile(r"hund|thousand|tausend|mil|cien|cent|cem|сто|тысяч|[百千万백천]")


def _copies(count: str) -> int:
    """The number in a phrase like "50 times", or a generous guess if it has no digits."""
    if digits := re.findall(r"\d{1,7}", count.replace(",", "")):
        return int(digits[-1])
    if _UP_TO_TEN.match(count):
        return 10
    return 1000 if _HUNDREDS.search(count) else 100


class Prompt:
    """The text that a reply answers. Several detectors may share one.

    Args:
        read: Returns all system, user and tool-result text, and the user's own last message. It is called
            at most once, and only when a suspicion needs the prompt.
    """

    def __init__(self, read: Callable[[], tuple[str, str]]) -> None:
        self._read = read
        self._found: dict[str | re.Pattern[str], bool] = {}

    @cached_property
    def _texts(self) -> tuple[str, str]:
        return self._read()

    def __contains__(self, piece: str) -> bool:
        if piece not in self._found:
            if len(self._found) >= 256:
                self._found.clear()
            self._found[piece] = piece in self._texts[0]
        return self._found[piece]

    def __len__(self) -> int:
        return len(self._texts[0])

    def has_passage(self, passage: str) -> bool:
        """Whether the reply is copying this, perhaps into a JSON string."""
        plain = unescape(passage)[6:-6]  # an end may have cut an escape in two
        return passage in self._texts[0] or ("\\" in passage and plain in self._texts[0])

    def has_label(self, label: str) -> bool:
        """Whether the prompt has this speaker's label, other than as the end of a longer name."""
        return self._texts[0].startswith(label) or any(before + label in self for before in "\n\t \"'`*")

    @cached_property
    def request(self) -> str:
        """The end of the user's last message, in lower case."""
        return self._texts[1].rstrip()[-_REQUEST_LENGTH:].lower()

    def asks_for(self, phrases: re.Pattern[str]) -> bool:
        """Whether the request has one of these phrases. That may raise a threshold, and never switches a rule off."""
        if phrases not in self._found:
            self._found[phrases] = phrases.search(self.request) is not None
        return self._found[phrases]

    @cached_property
    def repetitions(self) -> int:
        """How many copies of something the user asks for, or 0."""
        most = 0
        for sentence in _SENTENCE.findall(self.request):
            for count in _COUNT.finditer(sentence):
                before = sentence[: count.start()][-300:]
                phrase = before + sentence[count.start() : count.end() + 9]  # some languages put the verb last
                if _SAY.search(phrase) and not _REPORT.search(before):
                    most = max(most, _copies(count[0]))
        return most

    @property
    def wants_repetition(self) -> bool:
        return self.repetitions > 0
