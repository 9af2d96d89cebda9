"""Prints the replies of the server at a URL, through the wrapper and through the middleware. It needs httpx."""

import asyncio
import json
import sys

import httpx

import rerail

URL, PATH = sys.argv[1], "/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Tell me."}]}


async def relay(scope, receive, send):
    """An ASGI application that answers as the server does."""
    body = b""
    while (message := await receive()).get("more_body"):
        body += message["body"]
    body += message.get("body", b"")
    async with httpx.AsyncClient(headers={"Content-Type": "application/json"}) as client:
        reply = await client.request(scope["method"], URL + scope["path"], content=body)
    await send({"type": "http.response.start", "status": reply.status_code, "headers": reply.headers.raw})
    await send({"type": "http.response.body", "body": reply.content})


async def through_the_middleware():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(rerail.Middleware(relay))) as client:
        return await client.post(URL + PATH, json=BODY)


replies = [rerail.wrap(httpx.Client()).post(URL + PATH, json=BODY), asyncio.run(through_the_middleware())]
print(json.dumps({"package": rerail.__file__, "replies": [reply.json() for reply in replies]}))
