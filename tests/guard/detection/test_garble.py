# ruff: noqa: SIM905  (word lists read better as strings)

import base64
import json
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
