import json

import pytest

CHAT = "/v1/chat/completions"


@pytest.fixture
def post(http):
    """A raw request. Gives the status, the headers and the bytes."""

    async def send(url, body=None, path=CHAT, headers=None, **fields):
        body = body or {"model": "m", "messages": [{"role": "user", "content": "Tell me."}], "stream": True} | fields
        data = body if isinstance(body, bytes) else json.dumps(body)
        async with http.post(
            url + path, data=data, headers={"Content-Type": "application/json", **(headers or {})}
        ) as r:
            return r.status, r.headers, await r.read()

    return send
