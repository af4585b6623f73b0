"""Reads the format and size of an image from its header, and builds small valid PNG files."""

import struct
import zlib
from contextlib import suppress

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def build_png(width=1, height=1):
    def build_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = zlib.compress(bytes((width + 1) * height))
    return PNG_SIGNATURE + build_chunk(b"IHDR", header) + build_chunk(b"IDAT", pixels) + build_chunk(b"IEND", b"")


def read_image_header(data):
    """Return the media type, width and height of `data`, or None if it has no valid header."""
    with suppress(struct.error, IndexError):
        if data.startswith(PNG_SIGNATURE) and data[12:16] == b"IHDR":
            return "image/png", *struct.unpack_from(">II", data, 16)
        if data.startswith((b"GIF87a", b"GIF89a")):
            return "image/gif", *struct.unpack_from("<HH", data, 6)
        if data.startswith(b"\xff\xd8"):
            return "image/jpeg", *_read_jpeg_size(data)
        if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
            return "image/webp", *_read_webp_size(data)
    return None


def _read_jpeg_size(data):
    offset = 2
    while data[offset + 1] not in (0xC0, 0xC1, 0xC2):
        offset += 2 + struct.unpack_from(">H", data, offset + 2)[0]
    return reversed(struct.unpack_from(">HH", data, offset + 5))


def _read_webp_size(data):
    if data[12:16] == b"VP8X":
        return [int.from_bytes(data[offset : offset + 3], "little") + 1 for offset in (24, 27)]
    if data[12:16] == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return [side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)]
