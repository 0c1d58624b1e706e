"""The features on which builds of common programs differ, and which of them a job uses."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from unixmr.runtime.probes import KIND_OF_AWK, output_of
from unixmr.runtime.snapshot_spec import Probe


class Feature(NamedTuple):
    programs: str
    title: str
    use: str  # A regular expression for the program's words or script.
    command: str  # The probe, with PROGRAM for the program. It must print if the feature works.


_AWK, _GREP = "[gmn]?awk", "[ef]?grep"
_NOT_ASCII = r"[^\x00-\x7f]"
_ORDER_OF_KEYS = "the order of for (k in a)"
_FEATURES = (
    Feature(
        _AWK, "intervals such as {3}", r"\{\d+(,\d*)?\}", "echo aa | PROGRAM '{ print /^a{2}$/ }'"
    ),
    Feature(
        _AWK,
        "how it prints large numbers",
        r"%[-0-9]*[di]|\0arithmetic",
        """PROGRAM 'BEGIN { n = 3e10; print n, 0.5; printf "%d", n }'""",
    ),
    Feature(
        _AWK,
        "characters of several bytes",
        rf"\b(length|substr|index|match|toupper|tolower)\b|%-?[0-9.]+s|\[\[:|\[[^]]*{_NOT_ASCII}",
        """PROGRAM 'BEGIN { print length("é"), toupper("é") }'""",
    ),
    Feature(
        _AWK,
        "gawk's extensions",
        r"\b(IGNORECASE|PROCINFO|FPAT|FIELDWIDTHS|BEGINFILE|ENDFILE|RT|ARGIND)\b|\\[wWsSyB<>]",
        r"""echo 'A b' | PROGRAM 'BEGIN { IGNORECASE = 1 } { print /a/, /\s/ }'""",
    ),
    Feature(
        _AWK, "random numbers", r"\bsrand *\( *[^ )]", "PROGRAM 'BEGIN { srand(1); print rand() }'"
    ),
    Feature(
        _AWK,
        _ORDER_OF_KEYS,
        r"\bfor *\( *\w+ +in\b",
        """PROGRAM 'BEGIN { for (n = 0; n < 20; n++) a["k" n]; for (k in a) print k }'""",
    ),
    Feature(
        "sed", "GNU's escapes", r"\\[-+?|wWsSbB<>ULult]", r"echo 'a b' | PROGRAM 's/\w\+\s/\U&\t/'"
    ),
    Feature(_GREP, "GNU's escapes", r"\\[+?|wWsSbB<>]", r"echo 'a b' | PROGRAM -c '\<\w\+\s\|x'"),
    Feature(
        f"{_GREP}|sed|cut|tr|rev|wc|fold",
        "the locale's characters",
        rf"{_NOT_ASCII}|\[:|(^| )-[a-zA-Z]*[cim]|^$",
        "echo é | grep -ic É; echo éa | cut -c1; echo é | tr é ab; echo é | wc -m",
    ),
    Feature("jq", "its ~/.jq", "", "cat ~/.jq; echo"),
    Feature("jq", "how it prints numbers", "", "echo 12345678901234567891 1.0 | PROGRAM ."),
    Feature(
        "sort|join|comm|ls",
        "the locale's order",
        "",
        r"printf 'b\nA\n_c\na\n' | sort; printf '1,9\n1,10\n' | sort -n",
    ),
    Feature("uniq|wc", "how it pads numbers", r"^$|-\w*c", "echo a | uniq -c; echo a | wc"),
    Feature("date", "time zones or names", "", "TZ=${TZ-UTC0} PROGRAM -d @1000000000 '+%a %b %H'"),
)
_KIND = (
    "{ awk -W version || awk --version; } 2>&1 | sed -n 's/^GNU Awk.*/gawk/p; s/^mawk .*/mawk/p'"
)


def _has_arithmetic(program: str) -> bool:
    """Whether awk may compute large numbers. Counting with ++ and picking fields do not."""
    harmless = r'"(\\.|[^"\\])*"|(^|(?<=[~(,!&|{};\s]))/(?! )(\\.|[^/\\\n])+/|\$\([^()]*\)|\+\+|--'
    code = re.sub(rf"(^| )-[Fvf] ?\S*|{harmless}", " ", program)
    return bool(re.search(r"[-+*/^]|\bint *\(", code))


def _used(program: str, text: str, is_sorted_next: bool) -> Iterator[Feature]:
    if re.fullmatch(_AWK, program) and _has_arithmetic(text):
        text += "\0arithmetic"
    for feature in _FEATURES:
        is_harmless = feature.title == _ORDER_OF_KEYS and is_sorted_next
        if (
            re.fullmatch(feature.programs, program)
            and re.search(feature.use, text)
            and not is_harmless
        ):
            yield feature


class StageCommands(NamedTuple):
    stage: str
    commands: list[tuple[str, str]]  # Each program, with its words.
    sets_locale: bool  # Whether its text sets an LC_ variable itself, as in LC_ALL=C.
    is_sorted_next: bool


def probes_for(stages: Sequence[StageCommands], variables: Mapping[str, str]) -> list[Probe]:
    wanted: dict[tuple[str, Feature], list[str]] = {}
    for stage, commands, sets_locale, is_sorted_next in stages:
        for program, text in dict.fromkeys(commands):
            for feature in _used(program, text, is_sorted_next):
                if not (sets_locale and "locale" in feature.title):
                    wanted.setdefault((program, feature), []).append(stage)
    probes = []
    if any(program == "awk" for stage in stages for program, _ in stage.commands):
        probes.append(Probe("awk", KIND_OF_AWK, _KIND, output_of(_KIND, variables), []))
    for (program, feature), numbers in wanted.items():
        if shutil.which(program, path=variables.get("PATH")):
            command = feature.command.replace("PROGRAM", program)
            probes.append(
                Probe(program, feature.title, command, output_of(command, variables), numbers)
            )
    return [probe for probe in probes if probe.expected]
