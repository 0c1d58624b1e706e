"""mr-streaming"""

import os
from typing import Any

import click

from unixmr.cli.command import command
from unixmr.cli.options import complete_command
from unixmr.hadoop.arguments import OPTIONS, parse_arguments
from unixmr.hadoop.translation import job_from
from unixmr.master.job_lifecycle import run_job
from unixmr.runtime.system.disk import TempFolder, default_scratch


class _Verbatim(click.Command):
    """Passes arguments on unparsed: click cannot parse Hadoop's one-dash, multi-value options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # For completion.
            return super().parse_args(ctx, ["--", *args])
        asks_for_help = not args or args[0] in ("-help", "-info", "-h", "--help")
        for_click = (
            ["--help"] if asks_for_help else args if args == ["--version"] else ["--", *args]
        )
        return super().parse_args(ctx, for_click)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(f"-{name}") for name in OPTIONS if f"-{name}".startswith(incomplete)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options"):
            formatter.write_dl(
                [(f"-{name} {value}".strip(), text) for name, (value, text) in OPTIONS.items()]
            )


@command("mr-streaming", cls=_Verbatim)
@click.argument("arguments", nargs=-1, metavar="", shell_complete=complete_command)
def main(arguments: tuple[str, ...]) -> int:
    """Run a Hadoop Streaming job: put mr-streaming in place of `hadoop jar hadoop-streaming.jar`."""
    with TempFolder(default_scratch()) as temp:
        return run_job(job_from(parse_arguments(arguments), os.environ.get("MR_HOSTS"), temp))
