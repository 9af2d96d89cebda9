"""Traffic on the paths that are not guarded."""

import aiohttp
from aiohttp import web

from rerail.guard.headers import Headers
from rerail.proxy import client
from rerail.proxy.headers import forwarded


async def pass_through(
    request: web.Request, session: aiohttp.ClientSession, url: str, headers: Headers
) -> web.StreamResponse:
    """Raises `aiohttp.ClientError` if the upstream gives no answer."""
    body = request.content if request.can_read_body else None
    async with await client.request(
        session, request.method, url, headers=headers, data=body, auto_decompress=False
    ) as reply:
        response = web.StreamResponse(status=reply.status, headers=forwarded(reply.headers))
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.close()  # a body that broke off must not look complete
        return response
