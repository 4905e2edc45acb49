"""The least of gRPC and HTTP, on a socket. A grpcio client costs more than some of the servers.

Each connection has `send(tag, body)`, and `receive()`, which gives one or more (tag, reply).
"""

import selectors
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from conceptserve._streams._batches import most_in_a_batch

_PATIENCE_S = 30
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = _INITIAL_WINDOW = 4
_MAX_FRAME = 5
_FIRST_WINDOW = 65535


def _connect(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port), _PATIENCE_S)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _read(link: socket.socket) -> bytes:
    if not (received := link.recv(1 << 16)):
        raise ConnectionError("The server closed the connection.")
    return received


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


class Grpc:
    """A call for each request or, if `streamed`, one call for all, whose tags pair up in order."""

    def __init__(self, port: int, path: str, streamed: bool = False, paired: bool = True) -> None:
        self._link, self._streamed, self._paired = _connect(port), streamed, paired
        fields = {":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        # HPACK: POST and http, then fields that enter the table, and later only their numbers.
        self._headers = b"\x83\x86" + b"".join(
            bytes([0x40, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
            for name, value in fields.items()
        )
        self._stream, self._unread, self._replies = -1, b"", []
        self._tags, self._bodies = {}, {}
        self._first_window, self._max_frame = _FIRST_WINDOW, 16384
        self._windows = {0: _FIRST_WINDOW}
        self._link.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW, 1 << 30))
            + _frame(_WINDOW, 0, 0, struct.pack(">I", 1 << 30))
        )

    def send(self, tag: object, body: bytes, withheld: int = 0) -> None:
        """Announces `withheld` bytes more than it sends, as an upload that stalls does."""
        out = bytearray()
        if not self._streamed or self._stream < 0:
            self._stream += 2
            out += _frame(_HEADERS, _END_HEADERS, self._stream, self._headers)
            self._headers = b"\x83\x86\xc1\xc0\xbf\xbe"
            self._windows[self._stream] = self._first_window
            self._tags[self._stream], self._bodies[self._stream] = deque(), b""
        stream, rest = self._stream, memoryview(struct.pack(">BI", 0, len(body) + withheld) + body)
        if self._paired:
            self._tags[stream].append(tag)
        while rest:
            size = min(len(rest), self._max_frame, self._windows[0], self._windows[stream])
            if size <= 0:
                self._link.sendall(out)
                out.clear()
                self._pump()
                continue
            is_last = size == len(rest) and not self._streamed and not withheld
            out += _frame(_DATA, is_last, stream, rest[:size])
            rest = rest[size:]
            self._windows[0] -= size
            self._windows[stream] -= size
        self._link.sendall(out)

    def receive(self) -> list[tuple[object, bytes]]:
        while not self._replies:
            self._pump()
        replies, self._replies = self._replies, []
        return replies

    def close(self) -> None:
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)  # Wakes a thread that waits on it.
        self._link.close()

    def _pump(self) -> None:
        data, at = self._unread + _read(self._link), 0
        while len(data) >= at + 9:
            word, flags, stream = struct.unpack_from(">IBI", data, at)
            if len(data) < (end := at + 9 + (word >> 8)):
                break
            self._on_frame(word & 255, flags, stream, data[at + 9 : end])
            at = end
        self._unread = data[at:]

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _DATA:
            body = self._bodies[stream] + payload
            while self._streamed and len(body) >= (end := 5 + int.from_bytes(body[1:5])):
                tag = self._tags[stream].popleft() if self._paired else None
                self._replies.append((tag, body[5:end]))
                body = body[end:]
            self._bodies[stream] = body
        elif kind == _HEADERS and flags & _END_STREAM:
            if not (body := self._bodies.pop(stream)):
                raise ConnectionError(f"A call ended with no reply: {payload!r:.300}")
            self._replies.append((self._tags.pop(stream)[0], body[5:]))
            del self._windows[stream]
        elif kind == _WINDOW and stream in self._windows:
            self._windows[stream] += int.from_bytes(payload)
        elif kind == _PING and not flags & _ACK:
            self._link.sendall(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._max_frame = settings.get(_MAX_FRAME, self._max_frame)
            growth = settings.get(_INITIAL_WINDOW, self._first_window) - self._first_window
            self._first_window += growth
            for each in self._tags:
                self._windows[each] += growth
            self._link.sendall(_frame(_SETTINGS, _ACK, 0))
        elif kind == _GO_AWAY or (kind == _RESET and stream in self._tags):
            raise ConnectionError(f"The server broke off: {payload!r:.300}")


class Batches:
    """Sends what is due as the Python clients do. `join` makes a message; `split` undoes one."""

    def __init__(
        self,
        port: int,
        path: str,
        streamed: bool,
        join: Callable[[list[bytes]], bytes],
        split: Callable[[bytes], list[bytes]],
    ) -> None:
        self._link = Grpc(port, path, streamed, paired=not streamed)
        self._streamed, self._join, self._split = streamed, join, split
        self._due, self._tags, self._in_flight = [], deque(), 0

    def send(self, tag: object, body: bytes) -> None:
        self._due.append((tag, body))
        self._in_flight += 1

    def receive(self) -> list[tuple[object, bytes]]:
        most, replies = most_in_a_batch(self._in_flight), []
        while batch := self._due[:most]:
            # A stream's replies come in order, and calls can overtake each other.
            tags = self._tags if self._streamed else deque()
            tags.extend(tag for tag, _ in batch)
            self._link.send(tags, self._join([body for _, body in batch]))
            del self._due[:most]
        for tags, content in self._link.receive():
            replies += [((tags or self._tags).popleft(), reply) for reply in self._split(content)]
        self._in_flight -= len(replies)
        return replies

    def close(self) -> None:
        self._link.close()


class Http:
    """HTTP/1.1, on as many kept connections as there are requests in flight."""

    def __init__(self, port: int, path: str) -> None:
        self._port, self._idle, self._busy = port, [], selectors.DefaultSelector()
        self._head = (
            f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n".encode()
        )

    def send(self, tag: object, body: bytes) -> None:
        link = self._idle.pop() if self._idle else _connect(self._port)
        link.sendall(self._head % len(body) + body)
        self._busy.register(link, selectors.EVENT_READ, tag)

    def receive(self) -> list[tuple[object, bytes]]:
        if not (ready := self._busy.select(_PATIENCE_S)):
            raise TimeoutError("The server does not answer.")
        return [(key.data, self._reply(key.fileobj)) for key, _ in ready]

    def close(self) -> None:
        for link in self._idle:
            link.close()
        self._busy.close()

    def _reply(self, link: socket.socket) -> bytes:
        data = _read(link)
        while b"\r\n\r\n" not in data:
            data += _read(link)
        head, _, body = data.partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise ConnectionError(f"The request failed: {data!r:.300}")
        size = int(head.lower().partition(b"content-length:")[2].split()[0])
        while len(body) < size:
            body += _read(link)
        self._busy.unregister(link)
        self._idle.append(link)
        return body
