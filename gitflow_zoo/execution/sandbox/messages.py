"""Messages with file descriptors, between the engine and its supervisors.

The supervisor imports this, so it uses `_socket`, which loads several milliseconds faster than `socket`.
"""

import _socket
import marshal
import sys
lazy from collections.abc import Sequence
lazy from typing import Any

_INTEGER_BYTES = 4
_MAX_DESCRIPTOR_COUNT = 253
"""The kernel's limit for one message."""


def send_message(connection: _socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    payload = marshal.dumps(message)
    data = len(payload).to_bytes(_INTEGER_BYTES) + payload
    rights = b"".join(descriptor.to_bytes(_INTEGER_BYTES, sys.byteorder) for descriptor in descriptors)
    sent_bytes = connection.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else [])
    if sent_bytes < len(data):
        connection.sendall(data[sent_bytes:])


def receive_message(connection: _socket.socket) -> tuple[Any, list[int]]:
    """Return the next message and its descriptors. The message is None if the peer has closed the connection."""
    ancillary_bytes = _socket.CMSG_SPACE(_MAX_DESCRIPTOR_COUNT * _INTEGER_BYTES)
    try:
        header, ancillary, _, _ = connection.recvmsg(_INTEGER_BYTES, ancillary_bytes, _socket.MSG_CMSG_CLOEXEC)
        payload = b""
        while remaining_bytes := int.from_bytes(header) - len(payload):
            if not (chunk := connection.recv(remaining_bytes)):
                return None, []
            payload += chunk
    except ConnectionError:
        return None, []
    descriptors = [descriptor for _, _, rights in ancillary for descriptor in memoryview(rights).cast("i")]
    return marshal.loads(payload) if payload else None, descriptors
