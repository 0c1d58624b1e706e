"""A stage that runs here, in the current folder, with stderr left to the user."""

import contextlib
import os
from collections.abc import Iterator

from unixmr.errors import Error
from unixmr.stages.folding import check_built_in, is_built_in
from unixmr.stages.recipe import Recipe
from unixmr.stages.scripts import Resolver
from unixmr.stages.stage import Stage
from unixmr.system.children import Children
from unixmr.system.disk import TempFolder
from unixmr.system.environment import given_environment
from unixmr.text import quoted


@contextlib.contextmanager
def local_stage(recipe: Recipe, temp: TempFolder, defaults: dict[str, str]) -> Iterator[Stage]:
    """`defaults` are the task variables, so that a script that reads them can be replayed."""
    for line in (recipe.combiner, recipe.reducer):
        if line and is_built_in(line):
            check_built_in(line, recipe.order)
    variables = {"MR_ATTEMPT": "1", "MR_HOST": ":", **defaults, **given_environment()}
    commands = recipe.commands(Resolver(os.getcwd(), variables, temp, {}))
    for command in filter(None, commands[:3]):
        for program in command.missing:
            raise Error(f"{quoted(program)} was not found, neither in this folder nor on the PATH")
    children = Children()
    context = recipe.context(os.getcwd(), variables, None)._replace(children=children)
    try:
        yield Stage(commands, recipe.order, recipe.memory, context, temp)
    finally:
        children.kill_all()
