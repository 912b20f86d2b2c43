"""The files on a Zendesk comment."""

import asyncio
import json
from contextlib import suppress

import httpx2

from refund_agent.core.attachments import File, read_mailed_files
from refund_agent.core.errors import ToolError
from refund_agent.core.record import Json
from refund_agent.intake.attachments import MAX_FILE_BYTES, MAX_FILES

TRIES = 2
DOWNLOAD_SECONDS = 60


def listed_in(comment: Json) -> tuple[str, ...]:
    """Each file's name, and its address if it is worth downloading."""
    return tuple(
        json.dumps([one["file_name"], one["content_url"] if _may_be_a_photo(one) else None])
        for one in comment.get("attachments") or []
        if not one.get("deleted")
    )


async def download(
    http: httpx2.AsyncClient, auth: httpx2.Auth, listed: tuple[str, ...]
) -> list[File]:
    files = []
    for place, (name, url) in enumerate(map(json.loads, listed)):
        files.append((name, await _content(http, auth, url) if url and place < MAX_FILES else b""))
    return await asyncio.to_thread(read_mailed_files, files)


def _may_be_a_photo(attachment: Json) -> bool:
    kind = attachment.get("content_type") or ""
    is_an_image = kind.startswith("image/") or kind == "application/octet-stream"
    is_safe = attachment.get("malware_scan_result") != "malware_found"
    return is_an_image and is_safe and (attachment.get("size") or 0) <= MAX_FILE_BYTES


async def _content(http: httpx2.AsyncClient, auth: httpx2.Auth, address: str) -> bytes:
    """Empty if it cannot be had. The token goes only to Zendesk's own host, and httpx drops it on a
    redirect to another."""
    for _ in range(TRIES):
        with suppress(httpx2.HTTPError, httpx2.InvalidURL, ToolError, TimeoutError):
            url, base = httpx2.URL(address), http.base_url
            if url.scheme not in ("https", base.scheme):
                return b""
            is_zendesks = (url.scheme, url.netloc) == (base.scheme, base.netloc)
            request = http.stream(
                "GET", url, auth=auth if is_zendesks else None, follow_redirects=True
            )
            async with asyncio.timeout(DOWNLOAD_SECONDS), request as reply:
                data = bytearray()
                async for chunk in reply.raise_for_status().aiter_bytes():
                    data += chunk
                    if len(data) > MAX_FILE_BYTES:
                        return b""
                return bytes(data)
    return b""
