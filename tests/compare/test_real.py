import pytest

from testbed.servers import llamacpp

pytestmark = pytest.mark.real


async def test_a_broken_quantization_fails_the_gate(compare, home):
    (home / "prompts.txt").write_text("Say hello.\nWhat is the capital of France?\n")
    with llamacpp("Q8_0") as sound:
        await compare(sound, "--prompts", "prompts.txt", "--max-tokens", 100, "--save", "sound", samples=8)
    with llamacpp("TQ2_0") as broken:
        result = await compare("sound", broken, "--prompts", "prompts.txt")
    first, second = result.data["arms"]
    assert (first["failures"], first["errors"], second["errors"]) == (0, 0, 0)
    assert second["engine"].startswith("llamacpp") and result.exit_code == 1
