"""--help with examples, and with its options in groups. cloup would cost every command 12 ms."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class GroupedOption(click.Option):
    heading = "Options"

    def get_help_extra(self, ctx: click.Context) -> Any:
        """Hides click's "[default: ...]" and "[x>=1]". Help texts state their own defaults."""
        return {}


def under(heading: str, *options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        parameters = function.__dict__.setdefault("__click_params__", [])
        known = len(parameters)
        for option in reversed(options):
            function = option(function)
        for parameter in parameters[known:]:
            parameter.heading = heading
        return function

    return decorate


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        others = groups.pop("Options")
        groups["Others" if groups else "Options"] = others
        for heading, rows in groups.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
