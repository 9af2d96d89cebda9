"""How model families spell their protocol, and a lexer for those spellings."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby


class Mark(Enum):
    TURN = auto()  # ends a turn or opens another
    RESERVED = auto()  # carries nothing
    CALL = auto()  # opens a tool call
    CALL_END = auto()
    THINK = auto()
    THINK_END = auto()
    MARKUP = auto()  # any other protocol markup
    ROLE = auto()  # a role name alone on its line, which is what a stripped header leaves
    CHANNEL = auto()  # the name of a channel whose special tokens were stripped, as the first word
    LABEL = auto()  # a speaker's label in a plain prompt format
    FENCE = auto()
    TEXT = auto()  # only looks like a marker: a chat nickname, or an absolute value in angle brackets


def _each(mark: Mark, spellings: str, *more: str) -> dict[str, Mark]:
    return dict.fromkeys([*spellings.split(), *more], mark)


ASKING_LABELS = ("User:", "USER:", "Human:", "HUMAN:", "### Human:", "### User:", "### Instruction:")
ANSWERING_LABELS = ("Assistant:", "ASSISTANT:", "AI:", "### Assistant:", "### Response:")
QUESTION_LABELS = ("Q:", "Question:", "问题：", "質問：", "Вопрос:")

# Spellings of the form <|name|> are told apart by `_NAMED` and need no entry here.
_SPELLINGS = {
    **_each(
        Mark.TURN,
        """<start_of_turn> <end_of_turn> <|turn> <turn|> <|tool_response> [gMASK] <sop> <tool_response>
        <function_results> <tool_result> [INST] [/INST] [SYSTEM_PROMPT] [AVAILABLE_TOOLS] [TOOL_RESULTS]
        <<SYS>> [e~[ ]~b] ]~!b[ <end_of_sentence> <beginning_of_sentence> <|open|>message <seed:eos>
        <seed:bos> [|endofturn|] [|user|] [|assistant|] [|system|]
        <|start|>user <|start|>system <|start|>developer <|start|>functions""",
        # What follows an ambiguous marker can settle it.
        *("</s>[INST]", "</s> [INST]", "</s><s>", "<|end|><|start|>user", "<|end|>\n<|user|>"),
        *("<| begin_of_sentence |>", "<| end_of_sentence |>"),
    ),
    **_each(Mark.RESERVED, "<pad> <unk> [PAD] [UNK] <bos>"),
    **_each(
        Mark.CALL,
        """<tool_call> <tool_calls> <|tool_call> <function= <function_calls> <minimax:tool_call> [TOOL_CALLS]
        <seed:tool_call> <｜DSML｜ <｜｜DSML｜｜ ]<]minimax[>[ <|open|>tools [TOOL_CALL] [TOOL_REQUEST]
        <longcat_tool_call> <start_function_call> <TOOLCALL> <tool_code> <tool_use>""",
        *("<|DSML|", "<||DSML||", "< | DSML | ", "<| DSML |"),
        *("<invoke name=", "<|channel|>commentary to=", "<|start|>assistant to="),
    ),
    **_each(
        Mark.CALL_END,
        """</tool_call> </tool_calls> <tool_call|> </function> </function_calls> </minimax:tool_call>
        </seed:tool_call> </invoke> </｜DSML｜function_calls> </｜DSML｜tool_calls> <|close|>tools
        [/TOOL_CALL] [END_TOOL_REQUEST] </longcat_tool_call> <end_function_call>
        </TOOLCALL> </tool_code> </tool_use>""",
    ),
    **_each(Mark.THINK, "<think> [THINK] <mm:think> <seed:think> <thought> ◁think▷ <longcat_think>"),
    **_each(Mark.THINK_END, "</think> [/THINK] </mm:think> </seed:think> </thought> ◁/think▷ </longcat_think>"),
    **_each(
        Mark.MARKUP,
        """<|channel> <channel|> <tool_response|> <|"|> <arg_key> <arg_value> <parameter= [CALL_ID] [ARGS]
        </s> <eos> </｜DSML｜ </｜｜DSML｜｜ </|DSML| </arg_value> <escape>""",
    ),
    **_each(Mark.ROLE, "", *(f"\n{role}" for role in ("user", "assistant", "system", "model"))),
    **_each(Mark.LABEL, "", *(f"\n{label}" for label in ASKING_LABELS + ANSWERING_LABELS + QUESTION_LABELS)),
    **_each(Mark.LABEL, "", "### Instruction:", "### Human:"),  # small models leave out the newline
}

_NAMED = {
    Mark.TURN: r"user|assistant|system|observation|return|call|im_(?!middle)\w+|eo[tms](_id)?|endoftext"
    r"|(end|begin|start)_?of_?(text|turn|msg|sentence|role)(_token)?|start_header_id|header_start"
    r"|tool_outputs?_begin|[be]os|(user|chatbot|system)_token",
    Mark.RESERVED: r"\w*(reserved|unused|placeholder|place_holder|dummy)\w*|(\w+_)?pad(ding)?(_\w*)?|unk"
    r"|extra_\d+",
    Mark.CALL: r"tool_calls?(_section)?(_begin|_start)?|python_tag|python_start|start_action",
    Mark.CALL_END: r"tool_calls?(_section)?_end|python_end|end_action",
    Mark.MARKUP: r"\w+_\w+|start|end|channel|message|constrain|open|close|sep|think(ing)?|final|analysis|tool",
}

# These end a turn in the families named. Elsewhere they are HTML, the end of one harmony message, or prose.
_AMBIGUOUS = {
    "</s>": re.compile(r"stral|mixtral|llama.?2|tinyllama|codellama|vicuna|zephyr|wizard|solar|baichuan"),
    "<|end|>": re.compile(r"(?<![a-z])phi"),
    "<eos>": re.compile(r"gemma"),
}

_NUMBERED = r"<(?:unused|extra_id_|SPECIAL_|dummy)"
_PATTERNS = (
    r"<[|｜][\w▁]{2,40}[|｜]>",
    _NUMBERED + r"\d{1,6}>",
    r"<0x[0-9A-F]{2}>",
    r"<ctrl\d{2,3}>",
    r"\n(?<=\A\n)thought",
    # The rest start with ordinary characters, so nothing is held back for them.
    r"```|~~~",
    r"assistant(?:final|analysis|commentary|(?=\n\n|[A-Z]))",  # a header whose special tokens were stripped
    r"=functions\.(?<=to=functions\.)",
    r":(?:(?<=call:)[A-Za-z_][\w:.]{1,48}\{|(?<=default_api:)[a-z])",  # Gemma's and Gemini's calls, likewise stripped
    r"Human:(?<=[.!?]Human:)|Human:(?<=[.!?] Human:)",
    r"Ġ(?<=[a-z,.]Ġ)[a-z]{1,12}[ĠĊ]|▁(?<=[a-z,.]▁)[a-z]{1,12}▁",  # undecoded spaces; Maltese has no such Ġ
)
_PATTERN_MARKS = _each(Mark.FENCE, "``` ~~~") | _each(Mark.TURN, "assistant assistantanalysis")
_PATTERN_MARKS |= {"=functions.": Mark.CALL, "\nthought": Mark.CHANNEL, "Human:": Mark.LABEL}
_UNFINISHED = (
    r"<[|｜][\w▁]{0,40}[|｜]?",
    _NUMBERED + r"\d{1,6}",
    r"<0x[0-9A-F]{1,2}",
    r"<ctrl\d{1,3}",
    r"\n(?<=\A\n)t(?:h|ho|hou|houg|hough)?",
)
_STEMS = ("<unused", "<extra_id_", "<SPECIAL_", "<dummy", "<0x", "<ctrl", "=functions")


def _branches(words: Iterable[str]) -> list[str]:
    """Alternatives that match the longest of the words. A trie is many times faster than a flat list."""
    branches = []
    for first, group in groupby(sorted(filter(None, words)), key=lambda word: word[0]):
        rests = [word[1:] for word in group]
        deeper = "|".join(_branches(rests))
        may_end = "|" if "" in rests else ""
        branches.append(re.escape(first) + (f"(?:{deeper}{may_end})" if deeper else ""))
    return branches


class Lexicon:
    """The markers of every known family, with further ones that end a turn for one model or user."""

    def __init__(self, more_turn_markers: tuple[str, ...]) -> None:
        self._marks = _SPELLINGS | dict.fromkeys(more_turn_markers, Mark.TURN)
        prefixes = {marker[:n] for marker in self._marks for n in range(1, len(marker))}
        prefixes |= {stem[:n] for stem in _STEMS for n in range(1, len(stem) + 1)}
        self.longest = max(48, *map(len, self._marks))
        self.openers = frozenset(marker[0] for marker in (*self._marks, *_STEMS))
        starts = {marker[:3] for marker in (*self._marks, *_STEMS)} | {"<|", "<｜"}
        short_starts = {prefix for prefix in prefixes if len(prefix) < 3} - {"\n"}

        self.find_marker = re.compile("|".join([*_branches(self._marks), *_PATTERNS])).search
        self.find_unfinished = re.compile(rf"(?:{'|'.join([*_branches(prefixes), *_UNFINISHED])})\Z").search
        cut_short = [branch + r"\Z" for branch in _branches(short_starts)]
        self.find_start = re.compile("|".join([*_branches(starts), *cut_short, r"\n(?<=assistant\n)"])).search
        """A quick test for where a marker may start. It passes over a newline with nothing after it yet."""

    def mark(self, marker: str) -> Mark:
        if mark := self._marks.get(marker) or _PATTERN_MARKS.get(marker):
            return mark
        if re.match(_NUMBERED, marker):
            return Mark.RESERVED
        if not marker.startswith(("<|", "<｜")):
            return Mark.MARKUP
        name = marker.strip("<|｜>").replace("▁", "_").lower()
        return next((mark for mark, names in _NAMED.items() if re.fullmatch(names, name)), Mark.TEXT)


_cached_lexicon = lru_cache(maxsize=32)(Lexicon)


def lexicon_for(model: str, added: tuple[str, ...]) -> Lexicon:
    name = model.lower()
    return _cached_lexicon(tuple(marker for marker, family in _AMBIGUOUS.items() if family.search(name)) + added)
