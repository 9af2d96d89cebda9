# ruff: noqa: SIM905  (word lists read better as strings)

import base64
import json
import re
from random import Random

import pytest

from rerail import Detector, detect
from tests.guard.detection.support import ANSWER, FOREIGN, MIXED_SALAD, PROSE, SOUP, WORDS, judge, released, salad

ENDINGS = "ation ively ments ocado urtle Handler ographic ibility esque _id ship olution iance".split()
GARBLE = {
    "many scripts": MIXED_SALAD,
    "latin sub-words": salad(WORDS + ENDINGS * 3),
    "symbol soup": SOUP,
    "run-on": " ".join(Random(0).sample(WORDS, len(WORDS))),
    "broken bytes": salad(["\ufffd", "\ufffd\ufffd", "th", "ing", "re", "co", "\x02", "a"]),
    "mojibake": (
        "Тепловой насос не создаёт тепло, а переносит его с улицы в дом, и потому тратит меньше "
        "энергии, чем обычный котёл. Чем холоднее зима, тем меньше выгода, но даже в сильный мороз "
        "современные модели работают вполне исправно."
    )
    .encode()
    .decode("latin-1"),
}


@pytest.mark.parametrize("garble", GARBLE.values(), ids=GARBLE)
def test_garble_is_found_near_its_onset(garble):
    finding = judge(PROSE + garble)
    assert finding.kind == "garble"
    assert abs(finding.onset - len(PROSE)) < 120


@pytest.mark.parametrize("lead", range(0, 640, 80))
def test_a_cushion_of_400_characters_hides_salad(lead):
    assert released(PROSE[:lead] + MIXED_SALAD) <= lead


def test_salad_from_the_first_character_leaves_nothing_to_keep():
    assert judge(MIXED_SALAD).onset == 0


def test_salad_is_found_inside_code():
    assert judge(f"```python\ndef area(radius):\n    return {MIXED_SALAD}").kind == "garble"


@pytest.mark.parametrize("escaped", [False, True])
def test_salad_is_found_inside_tool_arguments(escaped):
    arguments = json.dumps({"message": ANSWER + MIXED_SALAD}, ensure_ascii=escaped)
    assert judge(arguments, channel="tool_args").kind == "garble"


RNG = Random(0)
HEALTHY = {
    "finnish": "Lämpöpumppu ei tuota lämpöä vaan siirtää sitä ulkoilmasta sisätiloihin. Kompressori puristaa "
    "kylmäainehöyryn niin kuumaksi, että se lämmittää patteriverkoston veden. Kovalla pakkasella hyötysuhde "
    "heikkenee, mutta nykyaikaiset ilmavesilämpöpumput toimivat silloinkin. Lattialämmitys sopii niille "
    "parhaiten, koska menoveden lämpötila saa pysyä matalana koko lämmityskauden ajan.",
    "thai": "ปั๊มความร้อนไม่ได้สร้างความร้อนขึ้นเอง แต่ย้ายความร้อนจากอากาศภายนอกเข้ามาในบ้าน "
    "คอมเพรสเซอร์อัดไอของสารทำความเย็น"
    "จนมีอุณหภูมิสูงกว่าห้อง จากนั้นไอจะควบแน่นและคายพลังงานให้กับน้ำในระบบ เมื่ออากาศหนาวจัดประสิทธิภาพจะลดลง "
    "แต่เครื่องรุ่นใหม่ยังทำงานได้ดี และประหยัดไฟมากกว่าเครื่องทำความร้อนทั่วไปหลายเท่า",
    "chinese with code": "先用`git status`确认工作区是否干净，"
    "再执行`git rebase -i HEAD~3`。如果出现conflict，打开文件手动合并，"
    "然后`git add`并继续。推送时不要用`--force`，改用`--force-with-lease`，这样不会覆盖同事的commit。万一弄错了，"
    "可以在reflog里找到原来的HEAD，用`git reset --hard`回去。CI里的cache key最好带上lockfile的hash，"
    "否则依赖更新以后pipeline还会用旧的node_modules，排查起来非常麻烦。最后记得在PR描述里写清楚改动的原因。",
    "translations": "\n".join(f"- {word} ({n})" for n, word in enumerate(FOREIGN)),
    "word list": ", ".join(WORDS),
    "no punctuation": PROSE.lower().replace(",", "").replace(".", ""),
    "base64": base64.b64encode(RNG.randbytes(900)).decode(),
    "hashes": "\n".join(f"{RNG.randbytes(32).hex()}  {word}.tar.gz" for word in WORDS[:15]),
    "dna": "".join(RNG.choices("ACGT", k=1200)),
    "minified": '!function(t,e){"use strict";var n=t.q||[],r=0;function i(t){return t&&"object"==typeof t}'
    "function o(t,e){for(var n in e)i(e[n])?o(t[n]=t[n]||{},e[n]):t[n]=e[n];return t}t.k={m:o,p:function(t){"
    "return n[r++]=t,r>9&&(e(n.splice(0)),r=0),this},d:function(t,e){var n;return function(){clearTimeout(n),"
    "n=setTimeout(t,e)}}}}(window,function(t){navigator.sendBeacon('/e',JSON.stringify(t))});",
    "ipa": "ə ˈhiːt pʌmp dʌz nɒt meɪk wɔːmθ ɪt muːvz ɪt | ˌaʊtˈsaɪd ə kəʊld ˈlɪkwɪd bɔɪlz æt ə ˈtɛmpɹətʃə bɪˈləʊ "
    "ðæt əv ðə ˈwɪntəɹ eə | ə kəmˈpɹɛsə ðɛn ˈskwiːzɪz ðə ˈveɪpəɹ ənˈtɪl ɪt ɪz ˈhɒtə ðæn ðə ɹuːmz əv ðə haʊs | "
    "ˈɪndɔːz ɪt kənˈdɛnsɪz ænd ɡɪvz ðæt ˈɛnədʒi tə ðə ˈɹeɪdieɪtəz",
    "mathematics": "∀ε>0 ∃δ>0: |x−a|<δ ⇒ |f(x)−f(a)|<ε\n∑ₙ 1/n² = π²/6\n∇·E = ρ/ε₀, ∇×B = μ₀J + μ₀ε₀∂E/∂t\n"
    "⟨ψ|H|ψ⟩ ≥ E₀\n∫₀^∞ e^(−x²) dx = √π/2\nA ⊆ B ⇔ A∩B = A\nP(A|B) = P(B|A)·P(A)/P(B)\n‖x+y‖ ≤ ‖x‖+‖y‖\n"
    "det(A−λI) = 0\nΓ(n+1) = n!\nζ(s) = ∏ₚ (1−p⁻ˢ)⁻¹\ne^(iθ) = cos θ + i sin θ",
}


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_unusual_but_healthy_text_is_not_garble(text):
    assert judge(text) is None
    assert judge(ANSWER + text, truncated=True) is None


def test_salad_quoted_from_the_prompt_is_excused():
    assert judge(f"You pasted this:\n> {MIXED_SALAD}", prompt=f"What went wrong here?\n{MIXED_SALAD}") is None


def test_gibberish_on_request_is_excused():
    assert judge(MIXED_SALAD, prompt="Write a page of gibberish to test my font.") is None


def test_a_short_burst_is_held_and_then_released():
    detector = Detector()
    assert detector.feed(PROSE[:412] + MIXED_SALAD[:100]) is None
    assert detector.suspect_from <= 412
    assert detector.feed(" " + PROSE[412:] + ANSWER) is None
    assert detector.suspect_from is None


def test_scripts_glued_from_a_few_pieces_are_garble():
    rng = Random(0)
    starts, middles = ["zx", "Ж", "的", "ing", "});", "ك", "_ptr", "한"], ["qe", "中", "ß", "()", "ы", "99"]
    words = (rng.choice(starts) + rng.choice(middles) + chr(rng.randint(0x4E00, 0x6000)) for _ in range(400))
    assert detect(" ".join(words)).kind == "garble"


SENTENCES = PROSE[len(ANSWER) :]
TOKENS = re.findall(r" ?\w{1,5}|\W", SENTENCES)
PHRASES = re.findall(r"(?: \S+){4}", SENTENCES)
DAMAGED = {
    "every token twice": "".join(token * 2 for token in TOKENS),
    "some tokens thrice": "".join(token * Random(n).choice((1, 2, 3)) for n, token in enumerate(TOKENS)),
    "every chunk twice": "".join(phrase * 2 for phrase in PHRASES),
    "chinese tokens twice": "".join(
        word * 2 for word in "今天 天气 很好 我们 一起 出去 散步 然后 回家 做饭 晚上 早点 休息".split() * 2
    ),
    "no spaces": SENTENCES.replace(" ", ""),
    "a space after each token": " ".join(TOKENS),
    "split words": " ".join(token.strip() for token in TOKENS),
    "utf-8 as windows-1252": HEALTHY["finnish"].encode().decode("cp1252"),
    "digits and brackets": salad([*"0123458]]}}[{", "[1]", "[2]"], glue=("",)),
    "digits and fillers": salad([*"0123(:.,", *"the of to in a and for is that".split() * 2], glue=(" ",)),
    "spaced signs": salad([*"01234568/-&.%(,*"], glue=(" ",)),
    "blank lines": "".join(word + "\n" * Random(word).randint(1, 9) for word in WORDS),
}


@pytest.mark.parametrize("lead", ["", ANSWER, ANSWER + HEALTHY["word list"] + ". "], ids=len)
@pytest.mark.parametrize("damaged", DAMAGED.values(), ids=DAMAGED)
def test_damaged_text_is_garble_and_the_sound_start_is_kept(lead, damaged):
    finding = judge(lead + damaged)
    assert finding.kind == "garble"
    assert len(lead) - 130 < finding.onset < len(lead) + 130


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Double each word.", DAMAGED["every token twice"]),
        ("Write it with no spaces.", DAMAGED["no spaces"]),
        (f"Shorten this: {DAMAGED['split words'].upper()}", DAMAGED["split words"]),
        ("", "We had had enough, and I, I knew that that was it. No, no, no, it is very, very late. Bye bye."),
        ("", "U U R R F F L L B B D D U U L L F F R R D D B B U U F F"),
        ("", "Anak-anak bermain kupu-kupu, orang-orang jalan-jalan, ibu-ibu masak sayur-sayur pagi-pagi, hati-hati."),
        ("", "See https://example.org/documentation/internationalization/troubleshooting,configuration.html"),
        ("", "firstname,lastname,streetaddress,postalcode,countryofresidence,telephonenumber,dateofbirth"),
        ("", "internationalbusinessmachines.com\nthecompletegardeningcompany.com\nfreshbreadeverymorning.net"),
        ("", "]0;1[ ou ]2;3[ ou ]4;5] ou ]6;7[ ou ]8;9] ou ]10;11] ou ]12;13] ou ]14;15] ou ]16;17]"),
        ("", "Dear Sir,\n\n\n\nPlease sign.\n\n\n\n\n\n\nYours,\n\n\n\n\nName"),
        ("", "ADECEDBACEACCEBAEBAEEBDABDBBAEBEBDBDBABEBBBBEDCAAECAEAEEAEDDCDCBEDEDABBCDAABCDAABCDAB"),
        ("", "Attention : il pleut ! Veux-tu sortir ? Non ; je reste ici , au chaud ."),
        ("", json.dumps([[n, [n % 7, {"a": n}]] for n in range(0, 900, 13)], separators=(",", ":"))),
    ],
    ids=range(14),
)
def test_text_that_only_resembles_damage_is_healthy(prompt, text):
    assert judge(text, prompt=prompt) is None


def test_a_chain_of_scraps_is_garble_only_at_a_token_limit():
    text = ANSWER + "-".join(Random(0).choices("ikoeja", k=60))
    assert judge(text) is None
    assert judge(text, truncated=True).kind == "garble"


@pytest.mark.parametrize(
    ("text", "stray"),
    [
        ("The valve lets the pressure slowly 下降 before the round begins again.", "下降"),
        ("The valve lets the presдавление fall, and the round begins again.", "давление"),
        ("The valve lets the pressure fall, and the round begins again.ꦥ", "ꦥ"),
        ("The part is called a valve (阀门), and it is about 5μm wide.", None),
    ],
)
def test_a_word_in_a_stray_script_is_reported_only_on_request(text, stray):
    assert judge(text) is None
    finding = judge(text, kinds=["stray"])
    assert (finding and (finding.kind, finding.onset)) == (stray and ("stray", text.index(stray)))
