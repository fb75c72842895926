"""A web server on loopback that serves a folder, keeps count, and can be made to misbehave."""

import contextlib
import email.utils
import os
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Request:
    path: str
    query: str
    headers: dict
    start: int = 0
    sent: int = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        request = Request(
            unquote(path)[1:], query, {name.lower(): value for name, value in self.headers.items()}
        )
        wanted = server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        request.start = int(wanted[1]) if wanted else 0
        server.requests.append(request)
        fault = server.fault(request)
        if isinstance(fault, int | tuple):
            return self.answer(*((fault, {}) if isinstance(fault, int) else fault))
        if fault in ("hang up", "silence"):
            return self.give_up(fault == "silence")
        try:
            with open(server.folder / request.path, "rb") as file:
                found = os.fstat(file.fileno())
                file.seek(request.start)
                body = file.read(int(wanted[2]) + 1 - request.start if wanted and wanted[2] else -1)
        except OSError:
            return self.answer(404, {})
        if wanted and not body:
            return self.answer(416, {})
        headers = {"Content-Length": len(body)}
        if server.has_versions:
            headers["ETag"] = f'"{found.st_mtime_ns}-{found.st_size}"'
            headers["Last-Modified"] = email.utils.formatdate(found.st_mtime, usegmt=True)
        if wanted:
            headers["Content-Range"] = (
                f"bytes {request.start}-{request.start + len(body) - 1}/{found.st_size}"
            )
        if fault == "drip":
            return self.drip(206 if wanted else 200, headers, body)
        body = body[: len(body) // 2] if fault else body
        request.sent = len(body)
        self.answer(206 if wanted else 200, headers, body)
        if fault:
            self.give_up(fault == "stall")

    def drip(self, status, headers, body):
        self.answer(status, headers)
        for at in range(len(body)):
            self.wfile.write(body[at : at + 1])
            if self.server.closed.wait(0.05):
                break
        self.close_connection = True

    def give_up(self, waits):
        self.close_connection = True
        self.server.closed.wait(60 if waits else 0)


class WebServer(ThreadingHTTPServer):
    """`fault(request)` returns None, a status, (status, headers, body), "hang up" or "silence" in place of an
    answer, "cut" or "stall" for half of one, or "drip" for 20 bytes a second."""

    request_queue_size = 1024

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.folder, self.url = folder, f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.fault, self.requests, self.closed = lambda request: None, [], threading.Event()
        self.has_ranges = self.has_versions = True
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def take(self):
        """The requests since the last call."""
        requests, self.requests = self.requests, []
        return requests


def sent(requests):
    return sum(request.sent for request in requests)
