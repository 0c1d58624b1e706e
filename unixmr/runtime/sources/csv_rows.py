"""Where CSV rows end.

Inside a quoted field, most writers double a quote and some write \\". A file does not say
which, and "C:\\" reads differently in the two, so a cut is made only where both agree.
A quote opens a field only at a row's start or after a delimiter: 5" is just text.
"""

from __future__ import annotations

import re

_OPENS = rb"(?:(?<![^,;\t|\n])|(?<=\A\xef\xbb\xbf))"
_DOUBLED = rb'[^"]*(?:""[^"]*)*"(?!")'  # The rest of a quoted field.
_ESCAPED = rb'[^"\\]*(?:(?:""|\\(?s:.))[^"\\]*)*"(?!")'
_ENDS_A_FIELD = rb"(?= *[,;\t|\r\n])"

LONGEST_DOUBT = 16 << 20


_ALL_BUT_QUOTES_AND_ENDS = bytes(set(range(256)) - set(b'"\n'))


def has_unpaired_quote(lines: bytes) -> bool:
    """Whether some line may leave a field open. This is far quicker than following the quotes."""
    if b'"' not in lines:
        return False
    if b'\\"' in lines:
        unescaped = re.sub(rb"\\[\\\"]", b"", lines)
        if b'"' in unescaped.translate(None, _ALL_BUT_QUOTES_AND_ENDS).replace(b'""', b""):
            return True
    return b'"' in lines.translate(None, _ALL_BUT_QUOTES_AND_ENDS).replace(b'""', b"")


def has_rows_of_several_lines(text: bytes) -> bool:
    """Whether the text is well-formed CSV with a multi-line row, not just a stray quote."""
    if not has_unpaired_quote(text):
        return False
    for rest_of_field in (_DOUBLED, _ESCAPED):
        rest = re.sub(b'%s"%s%s' % (_OPENS, rest_of_field, _ENDS_A_FIELD), b"_", text)
        if not re.search(_OPENS + b'"', rest):
            return True
    return False


class _Scanner:
    """Tracks quoted fields under one of the two conventions, _DOUBLED or _ESCAPED."""

    def __init__(self, rest_of_field: bytes) -> None:
        self.inside = False
        self._rest_of_field = re.compile(rest_of_field)
        quote = b'%s"%s|(?!%s)"' % (_OPENS, rest_of_field, _OPENS)
        self._closed_fields = re.compile(b'[^"]*(?:(?:%s)[^"]*)*' % quote)

    def row_end(self, text: bytes, position: int, at: int) -> int | None:
        """Reads on from `position` to the first row end from `at` on."""
        while position < len(text):
            if self.inside:
                closing = self._rest_of_field.match(text, position)
                if not closing:
                    return None
                position, self.inside = closing.end(), False
            end = text.find(b"\n", max(at - 1, position)) + 1 or None
            stop = end or len(text)
            outside = self._closed_fields.match(text, position, stop)
            assert outside
            if outside.end() == stop:
                return end
            position, self.inside = outside.end() + 1, True
        return None


class CsvRows:
    def __init__(self, may_be_unpaired: bool = False) -> None:
        self._doubled, self._escaped = _Scanner(_DOUBLED), _Scanner(_ESCAPED)
        self.may_be_unpaired = may_be_unpaired  # Nobody has said that the input is CSV.
        self._doubted = 0  # Bytes without a quote since the scanners began to disagree.

    @property
    def is_in_quotes(self) -> bool:
        return self._doubled.inside and self._escaped.inside

    def has_only_lines(self, text: bytes) -> bool:
        is_outside = not self._doubled.inside and not self._escaped.inside
        return self.may_be_unpaired and is_outside and not has_unpaired_quote(text)

    def cut(self, text: bytes, at: int) -> int | None:
        line_end = text.find(b"\n", max(at - 1, 0)) + 1 or None
        if self.has_only_lines(text[:line_end]):
            return line_end
        doubled, escaped = self._doubled, self._escaped
        is_in_doubt = doubled.inside != escaped.inside or (self.may_be_unpaired and doubled.inside)
        self._doubted = self._doubted + len(text) if is_in_doubt and b'"' not in text else 0
        # No field is that long, so the scanner that is still inside quotes must be wrong.
        if self._doubted > LONGEST_DOUBT:
            doubled.inside = escaped.inside = False
        if doubled.inside == escaped.inside and b"\\" not in text:
            end = doubled.row_end(text, 0, at)
            escaped.inside = doubled.inside
            return end
        never = len(text) + 1
        one, other = doubled.row_end(text, 0, at) or never, escaped.row_end(text, 0, at) or never
        while one != other:
            if one < other:
                one = doubled.row_end(text, one, other) or never
            else:
                other = escaped.row_end(text, other, one) or never
        return None if one == never else one


def without_quoted_fields(row: bytes) -> bytes:
    return re.sub(b'%s"%s' % (_OPENS, _DOUBLED), b"", row)


def row_ends(text: bytes) -> list[int]:
    """The row ends between two cuts, by the quoting convention that leaves fewer stray quotes."""
    if b'\\"' not in text:
        return [len(text)]

    def stray_quotes(rest_of_field: bytes) -> int:
        return re.sub(b'%s"%s%s' % (_OPENS, rest_of_field, _ENDS_A_FIELD), b"", text).count(b'"')

    scanner = _Scanner(min(_DOUBLED, _ESCAPED, key=stray_quotes))
    ends, end = [], 0
    while end < len(text):
        end = scanner.row_end(text, end, end + 1) or len(text)
        ends.append(end)
    return ends


def first_row_end(text: bytes) -> int | None:
    """The first row's end, by the quoting convention that fits. None if unknown or ambiguous."""
    ends = set()
    for rest_of_field in (_DOUBLED, _ESCAPED):
        quote = b'%s"%s%s|(?!%s)"' % (_OPENS, rest_of_field, _ENDS_A_FIELD, _OPENS)
        if row := re.match(rb'[^"\n]*(?:(?:%s)[^"\n]*)*\n' % quote, text):
            ends.add(row.end())
    if not ends:  # Text after a closing quote does no harm while the row stays on one line.
        return CsvRows().cut(text[: text.find(b"\n") + 1], 1)
    return ends.pop() if len(ends) == 1 else None
