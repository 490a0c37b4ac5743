"""Just enough of the wire protocol to ask a daemon what no rankenv command would.

It imports nothing of ours, so that a test can copy it into a lab and run it there as any user.
"""

import socket
import struct
from typing import Any, Union

SITE_SOCKET = "/run/rankenv/rankenvd.sock"

# Fields of wire.Message.
ID, VOUCH, FAILURE, PUBLISH, UPDATE, FETCH, WITHDRAW, LIST = 1, 2, 3, 10, 11, 12, 13, 16
PULL, REPORT, LAUNCH, SUMMARY, GRANT = 20, 21, 30, 40, 45

Fields = dict[int, Any]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def encode(fields: Fields) -> bytes:
    out = b""
    for number, value in fields.items():
        if isinstance(value, int):
            out += _varint(number << 3) + _varint(value)
            continue
        data = encode(value) if isinstance(value, dict) else value
        data = data.encode() if isinstance(data, str) else data
        out += _varint(number << 3 | 2) + _varint(len(data)) + data
    return out


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 128:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def decode(data: bytes) -> Fields:
    """One level: a nested message stays bytes."""
    fields: dict[int, Union[int, bytes]] = {}
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value, at = _read_varint(data, at)
        fields[tag >> 3] = data[at:at + value] if tag & 7 else value
        at += value if tag & 7 else 0
    return fields


def frame(fields: Fields) -> bytes:
    body = encode({ID: 1, **fields})
    return b"RK" + struct.pack(">HI", 1, len(body)) + body


def connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(SITE_SOCKET)
    return connection


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError("the daemon hung up")
        data += more
    return data


def receive(connection: socket.socket) -> Fields:
    return decode(_read(connection, struct.unpack(">4xI", _read(connection, 8))[0]))


def ask(connection: socket.socket, fields: Fields) -> Fields:
    connection.sendall(frame(fields))
    return receive(connection)


def refusal(reply: Fields) -> str:
    return str(decode(reply[FAILURE])[2].decode()) if FAILURE in reply else ""


def ticket(reply: Fields) -> str:
    return str(decode(reply[SUMMARY])[1].decode())
