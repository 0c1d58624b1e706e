"""All that a host must know of a job to run its tasks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unixmr.inputs.framing import Framing
from unixmr.records.order import Order
from unixmr.stages.folding import is_built_in
from unixmr.stages.process import Context
from unixmr.stages.scripts import Command, Resolver
from unixmr.stages.stage import Commands
from unixmr.stages.stderr import StderrLog

SORT_MEMORY = 256 << 20


class Recipe(NamedTuple):
    mapper: str | None = None
    combiner: str | None = None
    reducer: str | None = None
    per_key: bool = False
    order: Order = Order()
    framing: Framing = Framing()
    memory: int = SORT_MEMORY
    ok_statuses: tuple[int, ...] = ()
    grep_may_miss: bool = True
    locale: tuple[tuple[str, str], ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    setup: str | None = None
    nice: bool = False
    idle_timeout: float | None = None
    hadoop: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, data: list[Any]) -> "Recipe":
        recipe = cls(*data)
        return recipe._replace(
            order=Order.from_json(list(recipe.order)), framing=Framing(*recipe.framing)
        )

    @property
    def lines(self) -> list[str]:
        """The command lines that run programs."""
        lines = (self.mapper, self.combiner, self.reducer)
        return [line for line in lines if line and not is_built_in(line)]

    def commands(self, resolver: Resolver) -> Commands:
        def prepare(line: str | None) -> Command | None:
            if line is None:
                return None
            return Command(line, [], []) if is_built_in(line) else resolver.command(line)

        return Commands(
            prepare(self.mapper), prepare(self.combiner), prepare(self.reducer), self.per_key
        )

    def context(
        self, folder: str, variables: Mapping[str, str], stderr: StderrLog | None
    ) -> Context:
        return Context(folder, variables, self.ok_statuses, self.grep_may_miss, stderr)
