"""Checks that the sort on the PATH orders as ours does, which follows GNU coreutils 9.1."""

from collections.abc import Iterator, Mapping

from unixmr.runtime.records.order import Order
from unixmr.runtime.system.children import printed_by
from unixmr.shell.filters.splittability import NotSplittable

# For each option, lines in our order that other releases or vendors of sort order differently.
PROBES = {
    "-s": b"\0b|A|a|a\0a|a\0b|\xc3\xa9|\xff",
    "-n": b"-1|+5|0x10|1e3|2|9007199254740992|9007199254740993",
    "-g": b"x|nan|-nan|-inf|1e-3|0x10|17|inf",
    "-h": b"-1K|1Q|2R|5|1K|1M|1Y",
    "-V": b".|..|.config|.vimrc|.bash_history|1.0~rc1|1.0|a.tar.gz|a1|a2|a10|v1.001|v1.01|v1.1",
    "-Vu": b"v1.1|v1.2",
    "-M": b"x|JAN|feb| Mar",
    "-f": b"a|B|_|\xc3\x89b|\xc3\xa9a",
    "-d": b"a|\xc3\xa9b|-c",
    "-i": b"a|\xc3\xa9b|\x01c",
    "-k1.2": b"zb|\xc3\xa1z|\xc3\xa9a",
}
_ALSO_GIVEN = {"-Vu": b"v1.01\nv1.001\n"}  # -u must drop these.


def _options_used(order: Order) -> Iterator[str]:
    yield "-s"
    for key in order.keys:
        yield from (f"-{flag}" for flag in key.kind + key.only)
        yield from ["-n"] if key.numeric else ()
        yield from ["-f"] if key.folds_case else ()
        yield from ["-Vu"] if key.kind == "V" and order.unique else ()
        yield from ["-k1.2"] if key.first_char > 1 or key.last_char else ()


def input_and_output(option: str) -> tuple[bytes, bytes]:
    lines = [line + b"\n" for line in PROBES[option].split(b"|")]
    return b"".join(reversed(lines)) + _ALSO_GIVEN.get(option, b""), b"".join(lines)


def require_our_order(order: Order, environment: Mapping[str, str]) -> None:
    for option in dict.fromkeys(_options_used(order)):
        given, expected = input_and_output(option)
        if printed_by(["sort", option], given, environment) != expected:
            which = "bytes" if option == "-s" else f"under {option}"
            raise NotSplittable(f"the sort on this PATH orders {which} otherwise than ours")
