"""Hosts answer as the master does, or are unfit for what they would do differently."""

import shutil

import pytest
from sshd import SSH

needs_two_awks = pytest.mark.skipif(
    not shutil.which("gawk") or not shutil.which("mawk"), reason="needs gawk and mawk"
)


@pytest.fixture
def awks(desk, apart):
    """The master's awk is gawk. That of h1 and h2 is mawk, and h2 has no gawk."""
    desk.ok(
        f"mkdir ~/bin ../its; ln -s {shutil.which('gawk')} ~/bin/awk; ln -s {shutil.which('mawk')} ../its/awk"
    )
    desk.env["PATH"] = f"{desk.root}/home/bin:{desk.env['PATH']}"
    for host in apart[:2]:
        host.set_login(f"PATH={desk.root}/its:$PATH")
    apart[1].mounts.append(f"mount --bind /dev/null {shutil.which('gawk')}")
    desk.ok("seq 99 101 > in")


@needs_two_awks
@pytest.mark.parametrize("mapper", ["awk '{ print $1 * 1e8 }'", "m.awk", "./m"])
def test_the_masters_kind_of_awk_stands_in(desk, awks, mapper):
    desk.write("m.awk", f"#!{desk.root}/its/awk -f\n{{ print $1 * 1e8 }}\n")
    desk.script("m", "awk '{ print $1 * 1e8 }'")
    desk.env["M"] = mapper
    desk.same(f'{SSH} -H h1 -m "$M" -i in', "./m < in | sort")
    assert "install gawk there, or write mawk" in desk.fails(f'{SSH} -H h2 -m "$M" -i in')


@needs_two_awks
def test_a_host_is_unfit_only_for_what_differs(desk, awks, apart):
    desk.same(
        f"{SSH} -H h2 -m \"awk '/^1/ {{ n++; print \\$(NF - 0) }}'\" -s 1M -i in", "grep ^1 in"
    )
    job = f"{SSH} -H h1,h2 -s 4 -m \"awk '{{ print \\$1 * 1e8 }}'\""
    done = desk.run(f"{job} -i in")
    assert done.stdout == b"10000000000\n10100000000\n9900000000\n" and "awk on h2" in done.stderr
    (apart[1].home / "own").write_text("99\n")
    assert "awk on h2" in desk.fails(f"{job} -i h2:own")
    table = desk.run(f"{job} --check", status=1).stdout.decode().splitlines()
    assert "gawk" in table[1] and "UNFIT" in table[2]


def test_a_locale_that_only_one_side_has(desk, apart):
    desk.ok(
        "mkdir ../locales; cp -r /usr/lib/locale/C.utf8 ../locales/fr_FR.UTF-8; echo ÉCOLE > in"
    )
    job = f"LANG=fr_FR.UTF-8 {SSH} -H h1 -m 'grep -ic école' -i in"
    assert desk.ok(f"LOCPATH={desk.root}/locales {job}") == b"1\n"
    assert b"C.UTF-8" in desk.ok(f"LOCPATH={desk.root}/locales {job} --check")
    apart[0].set_login(f"export LOCPATH={desk.root}/locales")
    assert desk.ok(job) == b"0\n"


def test_a_file_of_the_command_line_is_the_masters(desk, apart):
    """Each side has its own `../far`, which lies outside the job's folder and the home."""
    desk.ok("mkdir job far; echo new > far/list; truncate -s 17M far/big")
    (apart[0].dir / "far").mkdir()
    (apart[0].dir / "far/list").write_text("old\n")
    job = "cd job; printf 'old\\nnew\\n' | mr-master -F ../ssh_config -H h1"
    assert desk.ok(f"{job} -m 'grep -Ff{desk.dir}/far/list'") == b"new\n"
    job += f" -m 'wc -c < {desk.dir}/far/big'"
    shutil.copy(desk / "far/big", apart[0].dir / "far")
    assert desk.ok(job) == b"17825792\n"
    with open(apart[0].dir / "far/big", "r+b") as file:
        file.seek(123_456), file.write(b"x")
    assert f"--file {desk.dir}/far/big" in desk.fails(job)
    assert desk.ok(f"{job} --file {desk.dir}/far/big") == b"17825792\n"
