"""Splits a byte stream into lines, with a limit on their length."""

MAX_LINE_BYTES = 32_000_000


class LineBuffer:
    """Retains the incomplete last line of a stream. A line longer than `MAX_LINE_BYTES` is discarded."""

    def __init__(self) -> None:
        self._incomplete_line = bytearray()

    def split_lines(self, data: bytes) -> list[bytes]:
        """Append `data`, and return the lines that it completes, except for blank ones."""
        *line_ends, remainder = data.split(b"\n")
        lines = []
        for line_end in line_ends:
            line, self._incomplete_line = self._incomplete_line + line_end, bytearray()
            if len(line) <= MAX_LINE_BYTES and line.strip():
                lines.append(bytes(line))
        if len(self._incomplete_line) <= MAX_LINE_BYTES:
            self._incomplete_line += remainder
        return lines
