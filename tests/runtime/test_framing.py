"""Where input is cut, against a simple model of each kind of record."""

import csv
import io
import itertools

from hypothesis import given
from hypothesis import strategies as st
from test_sorting import seeded

from unixmr.runtime.records.lines import whole_lines
from unixmr.runtime.sources.framing import Framing, RecordCutter, sample_in
from unixmr.runtime.sources.splitting import ranges

LINES = st.lists(
    st.sampled_from([b"\n", b">a\n", b"ab\r\n", b"a>" * 9 + b"\n", b">\n"]), max_size=40
)
SIZES = st.integers(1, 40)


def check(records, framing, size, chunk):
    expected = [b""]
    for record in records:
        expected += [b""] * (len(expected[-1]) >= size)
        expected[-1] += record
    data, expected = b"".join(records), list(filter(None, expected))

    def read(offset, length):
        return (
            data[at : min(at + chunk, offset + length)]
            for at in range(offset, offset + length, chunk)
        )

    assert [
        data[at : at + n] for at, n in ranges(read, 0, len(data), size, framing, "in")
    ] == expected
    splitter = RecordCutter(whole_lines(read(0, len(data)), "in"), framing)
    assert list(iter(lambda: b"".join(splitter.take(size)), b"")) == expected


@seeded
@given(LINES, st.integers(1, 4), SIZES, SIZES)
def test_groups_of_lines(lines, group, size, chunk):
    records = [b"".join(lines[at : at + group]) for at in range(0, len(lines), group)]
    check(records, Framing(record_lines=group), size, chunk)


@seeded
@given(LINES, st.sampled_from(["^>", r"\A>", "^[^[:alpha:]\n]"]), SIZES, SIZES)
def test_records_that_start_with_a_match(lines, pattern, size, chunk):
    numbers = itertools.accumulate(line.startswith(b">") for line in lines)
    groups = itertools.groupby(zip(numbers, lines, strict=True), lambda pair: pair[0])
    check(
        [b"".join(line for _, line in group) for _, group in groups],
        Framing(record_start=pattern),
        size,
        chunk,
    )


@seeded
@given(
    st.lists(
        st.lists(st.text('a,;"\n\r ', max_size=5), min_size=1, max_size=3) | st.none(), max_size=20
    ),
    st.sampled_from(",;\t"),
    SIZES,
    SIZES,
)
def test_csv_rows(rows, delimiter, size, chunk):
    def written(row):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerow(row)
        return text.getvalue().encode()

    check([written(row) if row else b'a 5" pipe\n' for row in rows], Framing(csv=True), size, chunk)


@seeded
@given(
    st.lists(st.lists(st.text('a,"\\\n', max_size=5), min_size=1, max_size=3), max_size=20),
    st.booleans(),
    SIZES,
    SIZES,
)
def test_no_cut_is_inside_a_field_however_its_quotes_are_written(rows, escapes, size, chunk):
    def quoted(field):
        if escapes:
            return '"' + field.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return '"' + field.replace('"', '""') + '"'

    records = [(",".join(map(quoted, row)) + "\n").encode() for row in rows]
    data = b"".join(records)
    chunks = (data[at : at + chunk] for at in range(0, len(data), chunk))
    splitter = RecordCutter(whole_lines(chunks, "in"), Framing(csv=True))
    splits = list(iter(lambda: b"".join(splitter.take(size)), b""))
    assert b"".join(splits) == data
    assert set(itertools.accumulate(map(len, splits))) <= set(
        itertools.accumulate(map(len, records))
    )


@seeded
@given(
    st.lists(st.lists(st.text('a,"\\\n', max_size=5), min_size=1, max_size=3), max_size=20),
    st.integers(1, 20),
    SIZES,
)
def test_a_sample_has_just_so_many_rows_whatever_their_backslashes(rows, count, chunk):
    def written(rows):
        csv.writer(text := io.StringIO()).writerows(rows)
        return text.getvalue().encode()

    data = written(rows)
    chunks = whole_lines((data[at : at + chunk] for at in range(0, len(data), chunk)), "in")
    sample = sample_in(chunks, Framing(sample=count, boundaries="content"), "in")
    assert b"".join(sample) == written(rows[:count])
