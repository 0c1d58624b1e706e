"""The names of the sorter's builds. setup.py reads this file too, so it imports nothing of ours."""

import os
import sys

# As Zig names them. Every install carries these.
CARRIED = ("x86_64-linux-gnu", "aarch64-linux-gnu", "x86_64-linux-musl", "aarch64-linux-musl")
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "builds")


def this_platform() -> str:
    name = f"{os.uname().machine}-{sys.platform}"
    if sys.platform != "linux":
        return name
    try:
        return f"{name}-gnu" if os.confstr("CS_GNU_LIBC_VERSION") else f"{name}-musl"
    except (ValueError, OSError):
        return f"{name}-musl"


def file_name(platform: str, by_own_compiler: bool = False) -> str:
    """The build of the machine's own compiler serves where Zig has made none that loads."""
    return f"{platform}-cc.so" if by_own_compiler else f"{platform}.so"


def lacking() -> list[str]:
    return [name for name in CARRIED if not os.path.exists(f"{FOLDER}/{file_name(name)}")]
