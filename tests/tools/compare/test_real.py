import pytest

from testbed.servers import llamacpp

pytestmark = pytest.mark.real


async def test_a_broken_quantization_fails_the_gate(compare, home):
    capitals = "What is the capital of France?,Paris\nWhat is the capital of Japan?,Tokyo\n"
    (home / "prompts.csv").write_text("prompt,expected\n" + capitals)
    with llamacpp("Q8_0") as sound:
        await compare(sound, "--prompts", "prompts.csv", "--max-tokens", 24, "--save", "sound", samples=10)
    with llamacpp("TQ2_0") as broken:
        result = await compare("sound", broken, "--prompts", "prompts.csv")
    first, second = result.data["arms"]
    assert (first["failures"], first["errors"], second["errors"]) == (0, 0, 0)
    assert first["rates"]["right"]["count"] >= 8 and second["rates"]["right"]["count"] <= 1
    assert second["engine"].startswith("llamacpp") and result.exit_code == 1
