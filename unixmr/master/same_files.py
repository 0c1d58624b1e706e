"""Finds the files that two hosts of a job both list, because they are one machine."""

from collections.abc import Callable, Mapping

from unixmr.inputs.discovery import InputFile

Holds = Callable[[str, InputFile], bool]


def without_twins(
    found: Mapping[str, list[InputFile]], boots: Mapping[str, str], holds: Holds
) -> tuple[dict[str, list[InputFile]], dict[str, str]]:
    """Each host's files without those of an earlier host; and for each that lost any, that host.

    Names, addresses and homes prove nothing. A file is the same only under the same running
    kernel, on the same device and inode, with the same stamp.
    """
    first: dict[tuple[str, int, int], list[tuple[str, InputFile]]] = {}
    own: dict[str, list[InputFile]] = {}
    twins = {}
    for host, files in found.items():
        own[host] = []
        for file in files:
            assert file.stamp
            alike = first.setdefault((boots[host] or host, file.device, file.stamp.inode), [])
            others = (seen for seen in alike if seen[0] != host)
            if twin := next((seen for seen in others if _agree(seen, (host, file), holds)), None):
                twins[host] = twin[0]
            else:
                alike.append((host, file))
                own[host].append(file)
    return own, twins


def _agree(one: tuple[str, InputFile], other: tuple[str, InputFile], holds: Holds) -> bool:
    """A log may have grown between the two looks. Then the first host now has the later stamp."""
    if one[1].stamp == other[1].stamp:
        return True
    (host, smaller), (_, larger) = sorted([one, other], key=lambda seen: seen[1].size)
    return smaller.size < larger.size and holds(host, smaller._replace(stamp=larger.stamp))
