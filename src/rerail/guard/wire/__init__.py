"""One codec for each API: bytes to a few neutral events and back. Knows no engine."""

from rerail.guard.wire import messages, ollama, openai, responses

CODECS = {
    codec.path: codec
    for codec in (
        openai.CHAT_CODEC,
        openai.COMPLETIONS_CODEC,
        messages.CODEC,
        responses.CODEC,
        ollama.CHAT_CODEC,
        ollama.GENERATE_CODEC,
    )
}
