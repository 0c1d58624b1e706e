"""Each console block of the docs prints what they say, and man pages' examples can be pasted."""

import re
import shlex
import shutil
import subprocess

import pytest
from harness import ROOT

BLOCKS = {
    f"{page.stem}-{number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name != "stores.md"  # tests/stores runs that one, with a server.
    for number, block in enumerate(re.findall(r"(?s)```console\n(.*?)```", page.read_text()), 1)
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_prints_what_it_shows(desk, request, name):
    block = BLOCKS[name].replace("web", "h")
    if "jq" in block and not shutil.which("jq"):
        pytest.skip("needs jq")
    shutil.copytree(ROOT / "examples/recipes", desk.dir, dirs_exist_ok=True)
    if " -H " in block:
        block = block.replace(" -H ", " -F ssh_config -H ")
        for host in request.getfixturevalue("cluster"):
            shutil.copy(desk / "access.log", host.home)
            host.set_login(f"PATH={desk.door}/stand-ins:$PATH")
        # Test hosts have no systemd, and their account has no sudo.
        desk.script("stand-ins/journalctl", "echo started; echo 'error: no route to the database'")
        desk.script("stand-ins/sudo", 'shift; exec "$@"')
    typed = re.findall(r"(?m)^[$>] (.*\n)", block)
    done = desk.run("set -e\n" + "".join(typed))
    assert (done.stdout.decode(), done.stderr) == (re.sub(r"(?m)^[$>] .*\n", "", block), "")


@pytest.mark.skipif(not shutil.which("mandoc"), reason="needs mandoc")
@pytest.mark.parametrize("page", sorted(ROOT.glob("man/*.1")), ids=lambda page: page.name)
def test_examples_are_rendered_with_options_that_their_commands_have(desk, page):
    rendered = subprocess.check_output(["mandoc", "-Tutf8", page], text=True)
    plain = re.sub(r".\x08", "", rendered)
    assert "-\\-" not in plain
    examples = re.search(r"(?s)\nEXAMPLES?\n(.*?)\n[A-Z]", plain)[1].replace("\\\n", "")
    assert examples.isascii() and desk.run(f"bash -n -c {shlex.quote(examples)}").stderr == ""
    # Functions of the commands' names print the words that bash gives them.
    printers = "".join(
        f"{name.stem}() {{ printf '{name.stem} %s\\n' \"$@\" >&3; }}; "
        for name in ROOT.glob("man/*.1")
    )
    for name in re.findall(r"< ([\w.]+)", examples):
        desk.write(name, "")
    words = desk.ok(f"exec 3>&1 > /dev/null; {printers}\n{examples}\ntrue").decode()
    options = set(re.findall(r"(?m)^(mr-\w+) (--[\w-]+|-\w)", words))
    assert options
    for command, option in options:
        assert option in desk.ok(f"{command} --help").decode()
