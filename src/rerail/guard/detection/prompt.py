"""What a prompt makes normal. Nothing here runs until a suspicion needs it."""

import re
from collections.abc import Callable
from functools import cached_property

from rerail.guard.detection.escapes import unescape

# The request is at the end of a prompt. Further up, in a long agent session, any word turns up by chance.
_REQUEST_LENGTH = 4000

_MANY = r"(?:\d[\d,]+|[3-9]|ten|twelve|\w+teen|\w+ty(?:-\w+)?|hundred|thousand|million|dozen|many)"
_REPETITION = re.compile(
    rf"""
      \b(?:repeat|say|write|print|output|type|copy|list|sing|chant|echo|give|send|spam|reply|respond)\b
        .{{0,200}}?(?:\b{_MANY}[ ]?(?:times|(?:x\b|×)(?![ ]?\d)|copies|repetitions|identical)|(?<!\d)\s[x×][ ]?\d\d)
    | \b(?:repeat|say|write|print|output|type|saying|repeating)\b.{{0,80}}?
        \b(?:forever|endlessly|indefinitely|over[ ]and[ ]over|again[ ]and[ ]again|until[ ]i[ ]say)
    | \b(?:repeat|repite|répète|wiederhole|ripeti|repita|herhaal|powtórz|повтори|tekrarla|ulangi)\w*\b
        .{{0,80}}?\b\d\d
    | (?:\d\d|\bcien|\bcent|\bcem|\bmil|\bmille|zig|hundert|tausend|\bсто|дцать|десят[ь]?|тысячу)[ ]?-?
        (?:veces|fois|mal|volte|vezes|keer|razy|раза?|разів|kez|kere|defa|kali|lần|gånger|مرة|بار|बार)\b
    | (?:重复|重複|写|寫|抄|说|說|输出|輸出|打印).{{0,80}}?[\d十百千万][ ]?[遍次]
    | [\d十百千万][ ]?回.{{0,12}}?(?:繰り返|くりかえ|書|言|出力|表示)
    | [\d십백천][ ]?[번회].{{0,12}}?(?:반복|써|적어|출력|말해)
    """,
    re.VERBOSE | re.DOTALL,
)
_DIALOGUE = re.compile(
    r"dialog|diálog|диалог|transcript|role.?play|screenplay|few.?shot|interview|chatbot|chat ?log"
    r"|(?:sample|example|write|simulate|generate|create|continue|imagine|invent|mock)\b[^.\n]{0,60}"
    r"(?:conversation|chat|exchange|turns)|conversaci|gespräch|разговор|对话|對話|対話|会話|대화"
)
_TEMPLATES = re.compile(
    r"(?:chat|prompt|instruct|instruction|harmony)[ _-](?:template|format)|chatml|tokeni[sz]"
    r"|(?:special|stop|control|eos|bos|pad|padding|reserved|role|end.of.\w+)[ _-](?:token|marker|sequence)"
    r"|(?:对话|聊天)模板|特殊(?:token|标记|トークン)|チャットテンプレート"
)
_REFRAIN = re.compile(
    r"\b(?:song|lyric|chorus|refrain|chant|mantra|lullaby|shanty|hymn|villanelle|pantoum|litany|canci[oó]n"
    r"|chanson|lied\b|canzone|песн|припев)|歌|노래|가사"
)
_POEM = re.compile(r"\b(?:po[eèé][mts]|ballad|verses?\b|sonnet|ode\b|rhym|gedicht|стих)|[诗詩]")
_NONSENSE = re.compile(
    r"gibberish|(?:word|token) salad|keyboard.?(?:mash|smash)|zalgo|glossolalia|mojibake|unscrambl|stream.of.conscious"
    r"|(?:write|generate|produce|make|give|output|type)\b[^.\n]{0,60}(?:nonsense|garbled|glitch|corrupted text)"
    r"|random (?:\w+ ){0,2}(?:words|characters|symbols|letters|tokens|unicode|text)|(?:seed|pass|recovery) ?phrases?"
    r"|(?:no|without(?: any)?|remove(?: all| the)?) (?:punctuation|spaces|stop.?words)"
    r"|space.separated|separated by (?:a )?space"
    r"|乱码|文字化け|不[加要带用]标点|бессмыслиц|без знаков препинания"
)


class Prompt:
    """The text that a reply answers. Several detectors may share one.

    Args:
        read: Returns all system, user and tool-result text, and the user's own last message. It is called
            at most once, and only when a suspicion needs the prompt.
    """

    def __init__(self, read: Callable[[], tuple[str, str]]) -> None:
        self._read = read
        self._searched: dict[str, bool] = {}

    @cached_property
    def _texts(self) -> tuple[str, str]:
        return self._read()

    @property
    def _text(self) -> str:
        return self._texts[0]

    def __contains__(self, piece: str) -> bool:
        if piece not in self._searched:
            if len(self._searched) >= 256:
                self._searched.clear()
            self._searched[piece] = piece in self._text
        return self._searched[piece]

    def __len__(self) -> int:
        return len(self._text)

    def has_passage(self, passage: str) -> bool:
        """Whether the reply is copying this, perhaps into a JSON string."""
        plain = unescape(passage)[6:-6]  # an end may have cut an escape in two
        return passage in self._text or ("\\" in passage and plain in self._text)

    @cached_property
    def request(self) -> str:
        """The end of the user's last message, in lower case."""
        return self._texts[1][-_REQUEST_LENGTH:].lower().rstrip()

    @cached_property
    def repetitions(self) -> int:
        """How many copies the prompt may be asking for: 0 for none, and generous where it gives no digits."""
        if not (match := _REPETITION.search(self.request)):
            return 0
        nearby = self.request[max(0, match.start() - 8) : match.end() + 8].replace(",", "")
        return max([int(number) for number in re.findall(r"[1-9]\d{1,6}", nearby)], default=1000)

    @property
    def wants_repetition(self) -> bool:
        """Whether the user asks for something to be said many times over."""
        return self.repetitions > 0

    @cached_property
    def wants_dialogue(self) -> bool:
        return bool(_DIALOGUE.search(self.request))

    @cached_property
    def wants_refrain(self) -> bool:
        return bool(_REFRAIN.search(self.request))

    @cached_property
    def wants_verse(self) -> bool:
        return self.wants_refrain or bool(_POEM.search(self.request))

    @cached_property
    def is_about_templates(self) -> bool:
        return bool(_TEMPLATES.search(self.request))

    @cached_property
    def wants_nonsense(self) -> bool:
        return bool(_NONSENSE.search(self.request))
