import re
import runpy
import shutil
import subprocess

import pytest
from harness import BIN, ROOT

PAGES = sorted(ROOT.glob("man/*.1"))


def test_every_command_has_a_launcher_and_a_page(desk):
    commands = sorted(re.findall(r"(?m)^ +(mr-\w+) =", (ROOT / "setup.cfg").read_text()))
    assert (
        commands
        == [page.stem for page in PAGES]
        == sorted(path.name for path in ROOT.glob("bin/mr-*"))
    )
    for command in commands:
        assert (
            desk.ok(f"PATH='{BIN}' '{ROOT}'/bin/{command} --version").split()[0].decode() == command
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_the_options_of_help(desk, page):
    assert runpy.run_path(str(ROOT / "man/update.py"))["updated"](page) == page.read_text(), (
        "run make man"
    )
    options = re.findall(r"(?m)^  (?:-\w, )?(--?[\w-]+)", desk.ok(f"{page.stem} --help").decode())
    assert options and all(option.replace("-", r"\-") in page.read_text() for option in options)


@pytest.mark.skipif(not shutil.which("mandoc"), reason="needs mandoc")
def test_the_pages_are_well_formed():
    done = subprocess.run(
        ["mandoc", "-Tlint", "-Werror", *ROOT.glob("man/*.[17]")], capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"")


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
