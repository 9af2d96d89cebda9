"""The real engines of the benchmark, and a client for them."""

import contextlib
import json

from testbed import servers

AT_ONCE = 24
NAMES = ("vllm", "sglang", "llamacpp", "ollama", "generic")


@contextlib.contextmanager
def engine(name, size="135M"):
    """Gives the URL. The generic engine is vLLM, of which the guard is told nothing."""
    variant = "Q4_0" if size == "1.7B" else "Q8_0"
    if name == "sglang":
        started = servers.sglang("--max-running-requests", str(AT_ONCE), size=size)
    elif name == "llamacpp":
        started = servers.llamacpp(variant, "-np", "8", "-c", "12288", "--cache-ram", "0", size=size)
    elif name == "ollama":
        modelfile = "PARAMETER num_ctx 1536\nPARAMETER repeat_penalty 1"  # no penalty by default, as on the others
        started = servers.ollama(variant=variant, size=size, parallel=8, smollm2=modelfile)
    else:
        started = servers.vllm("--max-num-seqs", str(AT_ONCE), size=size)
    with started as url:
        yield url


async def chunks(http, url, body, **options):
    """Yields the chunks of a streamed chat reply. An error is a chunk without choices."""
    body = {"model": servers.MODEL, "stream": True} | body
    async with http.post(f"{url}/v1/chat/completions", json=body, **options) as reply:
        async for line in reply.content:
            if line.removeprefix(b"data: ").startswith(b"{"):
                yield json.loads(line.removeprefix(b"data: "))


def delta_of(chunk):
    return "".join(choice["delta"].get("content") or "" for choice in chunk.get("choices", ()))
