"""Where the builds of the two C libraries lie.

setup.py reads this file too, so it imports nothing of ours.
"""

import os
import sys

# Every install has builds for these platforms, which are named as in Zig.
CARRIED = ("x86_64-linux-gnu", "aarch64-linux-gnu", "x86_64-linux-musl", "aarch64-linux-musl")
FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "builds")


def this_platform() -> str:
    name = f"{os.uname().machine}-{sys.platform}"
    if sys.platform != "linux":
        return name
    try:
        return f"{name}-gnu" if os.confstr("CS_GNU_LIBC_VERSION") else f"{name}-musl"
    except (ValueError, OSError):
        return f"{name}-musl"


def file_name(library: str, platform: str, by_own_compiler: bool = False) -> str:
    """A build by the machine's own compiler is the fallback if none of Zig's loads."""
    return f"{library}-{platform}{'-cc' if by_own_compiler else ''}.so"


def builds_for_here(library: str) -> list[str]:
    """Their paths, best first."""
    names = (file_name(library, this_platform(), flag) for flag in (False, True))
    return [os.path.join(FOLDER, name) for name in names]


def lacking(library: str = "sorter") -> list[str]:
    return [name for name in CARRIED if not os.path.exists(f"{FOLDER}/{file_name(library, name)}")]
