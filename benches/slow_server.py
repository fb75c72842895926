"""A web server on loopback that answers late, counts what it sends, and costs little CPU.

    python benches/slow_server.py FOLDER SECONDS

It prints its port. `/counts` gives the requests and bytes since it was last asked.
"""

import asyncio
import contextlib
import json
import mmap
import re
import sys
from functools import cache
from pathlib import Path

folder, delay = Path(sys.argv[1]), float(sys.argv[2])
counts = {"requests": 0, "bytes": 0}


@cache
def content(name: str) -> memoryview | None:
    if not (folder / name).is_file():
        return None
    with (folder / name).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


def answer(name: str, wanted: re.Match[str] | None) -> tuple[str, bytes | memoryview]:
    if name == "counts":
        body = json.dumps(counts).encode()
        counts.update(requests=0, bytes=0)
        return "200 OK", body
    counts["requests"] += 1
    if (whole := content(name)) is None:
        return "404 Not Found", b""
    start, end = (int(wanted[1]), int(wanted[2] or len(whole)) + 1) if wanted else (0, len(whole))
    part = whole[start:end]
    counts["bytes"] += len(part)
    status = f"206 Partial Content\r\nContent-Range: bytes {start}-{start + len(part) - 1}/{len(whole)}"
    return f'{status if wanted else "200 OK"}\r\nETag: "1"', part


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while request := (await reader.readuntil(b"\r\n\r\n")).decode():
            status, body = answer(request.split()[1][1:], re.search(r"bytes=(\d+)-(\d*)", request))
            await asyncio.sleep(delay)
            writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            writer.write(body)
            await writer.drain()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
