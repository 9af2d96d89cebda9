"""What a prompt makes normal: text that it contains, and text that the user asks for in their last message.

A request counts only in the last 4,000 characters of that message, and never in a tool result or an earlier turn.
It must be a whole phrase, and it raises a threshold without switching a rule off. The reply may then have:

    Repetition      Twice the number of copies. A number in words counts as 10, 100 or 1,000, and "forever" as 100.
    SONG            Four copies of a chorus in a row.
    NONSENSE        About 8,000 characters of garble.
    ODD_SPELLING    8,000 characters with a sign of damage.
    DIALOGUE, ROLES 40 lines that start with a role or a speaker's label.
    TEMPLATES       40 such lines and 40 markers, unless the first marker directly follows the end of a sentence.
    TOKENS          The same markers, except those that end a turn.
    PADDING_TOKENS  40 padding tokens, or the number given.
    Silence         No text. This request also counts at the start of the prompt, where the system prompt stands.
"""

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
    r"|\b(?:(?:double|repeat) (?:each|every) word|(?:each|every) word twice)\b"
    r"|бессмыслицу|(?:生成|写|来)(?:一[些段串]|点)乱码|文字化け.{0,12}(?:作っ|書い|生成)|不[加要带用]标点"
)
ODD_SPELLING = re.compile(
    r"\b(?:stutter|stammer|stotter|bégai|tartamud|заик|reduplicat|syllab|silben|sílaba|слог|tokeni[sz]|mojibake|cipher"
    r"|(?:de|en)crypt|scriptio|spac(?:e|es|ing) (?:between|after|before)|tongue.twister|brainfuck"
    r"|(?:ohne|sans|sin|без) (?:leerzeichen|espaces?|espacios|пробелов)|(?:blank|empty) lines|latin-?1|1252)"
    r"|叠词|疊詞|重叠|结巴|口吃|分词|分詞|空格|分かち書き|畳語|オノマトペ|擬[音態]語"
)
ROLES = re.compile(
    r"\b(?:roles|(?:kinds?|types?) of messages?|message (?:role|type)s?|chat (?:api|completions?)|ролей|роли|rollen"
    r"|rôles|user\b.{0,40}\bassistant)\b|角色|ロール"
)
PADDING_TOKENS = re.compile(r"\b(?:pad(?:ded|ding)?|unk|out.of.vocabulary|oov)\b|填充|パディング|패딩|паддинг")
TRANSCRIPT = re.compile(
    r"transcri|transkri|subt[ií]t|sous-tit|untertit|caption|субтитр|расшифр|字幕|转录|文字起こし|자막"
)
_SILENCE = re.compile(
    r"\b(?:(?:output|return|print|say|write|reply|respond|answer|emit)(?: with)? (?:nothing(?! (?:but|else|more|other))"
    r"|(?:an? )?(?:empty|blank) (?:string|reply|response|output|message|answer|line)|no (?:output|text)\b(?! other))"
    r"|(?:stay|remain|keep) silent|leave (?:it|the \w+|your \w+) (?:empty|blank)"
    r"|(?:do not|don't) (?:(?:output|say|write|print|return) anything(?! (?:but|else|other|except))|"
    r"(?:reply|respond)[.,])"
    r"|no (?:escribas|respondas|devuelvas) nada|ne (?:réponds|renvoie) rien|n'écris rien|gib nichts aus"
    r"|antworte nicht\b|ничего не (?:выводи|пиши|отвечай))|不要?输出任何(?!其他|解释)"
    r"|什么[都也]不要?(?:输出|说)|(?:输出|返回)空|何も(?:出力|返)|아무것도 출력"
)
_EACH = re.compile(
    r"\b(?:each|every|per (?:line|row|item)|one \w+ a line|translate|classify|label|cada|chaque|chacune?|jede[mnrs]?"
    r"|ogni|ciascun\w?|elke?|każd\w+|кажд\w+|tradu\w+|übersetze|переведи\w*|mỗi|setiap)\b|لكل|प्रत्येक|每|逐|翻译|それぞれ|各|翻訳|각|번역"
)
_ITEM_LINE = re.compile(r"^ {0,2}[^\s}\]#`].*+(?<![{;:])$", re.MULTILINE)
# A number before a noun. A year, a length and a number before a word such as "from" count no items.
_ITEM_COUNT = re.compile(
    r"(?<![\w.,:/-])(?<! [x×] )(?!1900|2000)(\d{1,3}|\d\d00) (?!words|char|years|wört|palab|mots|parol|слов)"
    r"(?!(?:from|and|with|for|the|into|using|that|then|but|are|was|were|plus|minus)\b)[^\W\d]{3}"
    r"|(\d{1,4}) ?[个個条行件개]"
)
_ITEM_COUNT_IN_WORDS = re.compile(
    r"\b(six|seven|eight|nine|ten|twelve|dozen|\w{3,5}teen|(?:twen|thir|for|fif|six)ty|hundred)"
    r" (?:\w+ ){0,2}?(?!word)\w+s\b"
)
_ENDS_OF_MESSAGE = 500  # where the instruction stands, before or after the items
_ITEMS_LENGTH = 200_000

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
_THOUSANDS = re.compile(r"\ba year\b|degree|hundred|thousand|hundert|tausend|\bmil(?:le)?\b|\dk\b|тысяч|[百千万백천]")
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

    @property
    def text(self) -> str:
        return self._texts[0]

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

    @cached_property
    def _instruction(self) -> str:
        message = self._texts[1].strip()
        return f"{message[:_ENDS_OF_MESSAGE]}\n{message[-_ENDS_OF_MESSAGE:]}".lower()

    @cached_property
    def asks_for_each(self) -> bool:
        """Whether the user asks for something to be done to each of some items."""
        return _EACH.search(self._instruction) is not None

    @cached_property
    def items(self) -> int:
        """How many items the request may have: its lines or records, or the number that it gives."""
        whole, message = (text[-_ITEMS_LENGTH:] for text in self._texts)
        counts = [int(plain or unspaced) for plain, unspaced in _ITEM_COUNT.findall(self._instruction)]
        counts += map(_copies, _ITEM_COUNT_IN_WORDS.findall(self._instruction))
        counts += [len(_ITEM_LINE.findall(message)), message.count("},") + 1, message.count('",') + 1]
        if self.asks_for_each:
            counts += [message.count(separator) + 1 for separator in (",", ";", ". ", "。", "、", "，")]
            if max(counts) < 8:  # the items came earlier, or from a tool
                counts += [len(_ITEM_LINE.findall(whole)), whole.count("},") + 1]
        return max(counts)

    @cached_property
    def largest_number(self) -> int:
        """The largest number in the instruction, or a generous guess for one in words."""
        numbers = re.findall(r"\d{1,9}", re.sub(r"(?<=\d)[,. ](?=\d{3})", "", self._instruction))
        return max([*map(int, numbers), 10_000 if _THOUSANDS.search(self._instruction) else 0])

    @property
    def allows_silence(self) -> bool:
        """Whether an empty reply may be the answer. Such a rule often opens the system prompt."""
        return any(map(_SILENCE.search, (self.request, self._instruction, self._texts[0][:_REQUEST_LENGTH].lower())))

    @property
    def wants_repetition(self) -> bool:
        return self.repetitions > 0
