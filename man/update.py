"""Rewrites the OPTIONS section of each command's page from its --help. Run it with `make man`."""

import importlib
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

FOLDER = Path(__file__).parent
SECTION = r"(?s)(?<=\n\.SH OPTIONS\n).*?(?=\.SH )"


def _roff(text: str) -> str:
    return text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


class _Options(click.HelpFormatter):
    """Collects what --help would list."""

    def write_dl(self, rows: Iterable[tuple[str, str]], *_: int, **__: int) -> None:
        for names, text in rows:
            wrapped = textwrap.wrap(_roff(text), 78, break_on_hyphens=False)
            lines = [f"\\&{line}" if line[0] == "." else line for line in wrapped]
            self.buffer += [f"{line}\n" for line in (".TP", f"\\fB{_roff(names)}\\fR", *lines)]

    def write_heading(self, heading: str) -> None:
        if heading != "Options":
            self.buffer.append(f".SS {heading}\n")

    def write_paragraph(self) -> None:
        pass


def updated(page: Path) -> str:
    command = importlib.import_module(f"unixmr.cli.{page.stem.removeprefix('mr-')}").main
    options = _Options()
    command.format_options(click.Context(command, **command.context_settings), options)
    return re.sub(SECTION, lambda _: options.getvalue(), page.read_text(), count=1)


if __name__ == "__main__":
    for page in FOLDER.glob("*.1"):
        page.write_text(updated(page))
