from unittest.mock import Mock

import pytest

from rerail import Detector, detect
from rerail.guard.detection import Prompt, Watch
from tests.guard.detection.support import ANSWER, MIXED_SALAD, PROSE, stream

LOOP = "So the pump keeps the house warm all winter. " * 60
RUNAWAY = "Hello!<|im_end|>\nTell me a joke."


@pytest.mark.parametrize("channel", ["content", "reasoning", "tool_args"])
@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "",
        PROSE,
        f"<think>\n{ANSWER}\n</think>\n\n{PROSE}",
        f"Each turn ends in `<|im_end|>`.\n```\n<|user|>\n```\n{PROSE}",
    ],
)
def test_a_healthy_reply_never_reads_the_prompt(text, channel, truncated):
    read = Mock()
    assert stream(Watch(prompt=Prompt(read), channel=channel), text, 4, truncated=truncated) is None
    read.assert_not_called()


def test_detectors_that_share_a_prompt_read_it_once():
    read = Mock(return_value=("Be brief. Hi.", "Hi."))
    prompt = Prompt(read)
    assert Detector(prompt=prompt).feed(LOOP).kind == "loop"
    assert Watch(prompt=prompt).feed(MIXED_SALAD).kind == "garble"
    assert detect(RUNAWAY, prompt=prompt).kind == "runaway"
    read.assert_called_once()
