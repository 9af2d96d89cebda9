"""Traffic that is not guarded."""

import aiohttp
from aiohttp import web

from rerail.guard.engines.client import Client
from rerail.proxy.headers import forwarded


async def pass_through(request: web.Request, client: Client, body: bytes | None = None) -> web.StreamResponse:
    """Raises `aiohttp.ClientError` if the upstream gives no answer. `body` is for one that was read already."""
    data = body or (request.content if request.can_read_body else None)
    # The server has unpacked a compressed body by now.
    headers = forwarded(request.headers, same_body="Content-Encoding" not in request.headers)
    client = client._replace(headers=headers)
    async with await client.open(request.method, request.raw_path, data, auto_decompress=False) as reply:
        return await relay(request, reply, same_body=True)


async def relay(request: web.Request, reply: aiohttp.ClientResponse, *, same_body: bool) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=forwarded(reply.headers, same_body=same_body))
    try:
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.close()  # a body that broke off must not look complete
    return response
