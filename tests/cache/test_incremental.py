"""--incremental prints what a first run would, and maps only what is new."""

import gzip
import os
import random
import signal

import pytest
from harness import assert_same, files_in, lines_of, wait_for
from sshd import SSH

# The path is put together at run time, so that only the watcher can see it.
MAPPER = """awk -v seen="$DESK/$(echo seen)" -v factor="$(cat "$DESK/$(echo factor)")" '
    { n += length + 1; print $1 "\\t" factor } END { print n + 0 >> seen }'"""
SPLIT = 10_000
ALL_LOGS = "-i 'logs/log*'"


def log(seed, lines=2000):
    rng = random.Random(seed)
    return "".join(f"k{rng.randrange(40)} {seed} {n:05}\n" for n in range(lines)).encode()


class Nights:
    def __init__(self, desk):
        self.desk, self.kept = desk, desk.root / "home/.cache/unixmr/kept"
        desk.script("m", MAPPER)
        desk.write("factor", "1")
        for n, name in enumerate(["log", "log.1", "log.2"]):
            desk.write(f"logs/{name}", log(n))
        desk.ok("gzip logs/log.2")

    def run(self, options="-r @sum", command="mr-master", inputs=ALL_LOGS):
        """Returns the bytes that mappers have read."""
        job = f"{command} -s {SPLIT} -m ./m {options} {inputs}"
        self.desk.write("seen", "")
        self.done = self.desk.run(f"{job} --incremental --report r.json")
        mapped = sum(map(int, lines_of(self.desk / "seen")))
        oracle = job
        if (options, inputs) == ("-r @sum", ALL_LOGS):
            lines = "case $f in *.gz) zcat $f ;; *.xz) xzcat $f ;; *) cat $f ;; esac | awk 1"
            oracle = f"for f in logs/log*; do {lines}; done | ./m | sort | ./reduce.py"
        assert_same(self.done.stdout, self.desk.ok(oracle))
        return mapped

    def kept_size(self):
        return sum(path.stat().st_size for path in files_in(self.kept))


@pytest.fixture
def nights(desk):
    return Nights(desk)


ONE_SPLIT = SPLIT + 20


@pytest.mark.parametrize("change, new", [
    (":", 0),
    ("chmod 600 log; touch log.1", 0),
    ("gunzip log.2.gz; xz log.1; mv log log-20240101", 0),
    ("cp log log.3; : > log", 0),
    ("cp log.2.gz log.9.gz; rm log.1", 0),
    ("printf 'k1 half' >> log", ONE_SPLIT),
    ("printf X | dd of=log.1 seek=12000 bs=1 conv=notrunc", ONE_SPLIT),
])  # fmt: skip
def test_only_what_is_new_is_mapped(desk, nights, change, new):
    assert nights.run() > 7 * SPLIT
    desk.ok(f"cd logs; {change}")
    assert new // 10 < nights.run() <= new + ONE_SPLIT
    counters = desk.report()["counters"]["unixmr"]
    assert counters["reused input bytes"] >= counters["map input bytes"] - new - ONE_SPLIT


def test_other_reducers_share_the_maps(nights):
    nights.run("-r cksum")
    for options in ("", "-R 5 -r 'uniq -c'", "-R 3 --partition hash -r 'wc -l'"):
        assert nights.run(options) <= ONE_SPLIT


@pytest.mark.parametrize("change, options", [
    ("echo '# more' >> m", ""), ("echo 2 > table", ""), (":", "--env WHO=b"), (":", "-k1,1r"), (":", "-c @sum"),
])  # fmt: skip
def test_a_change_to_the_map_side_maps_all_again(desk, nights, change, options):
    desk.script("m", f': "$WHO" < table\n{MAPPER}')
    desk.write("table", "1")
    everything, size = nights.run("-r cat"), nights.kept_size()
    desk.ok(change)
    assert nights.run(f"-r cat {options}") == everything
    assert options.startswith(("-k", "-c")) or nights.kept_size() < 1.2 * size


@pytest.mark.parametrize("options", ["-r @sum", "-R 0"])
def test_a_mapper_that_depends_on_something_unseen(desk, nights, options):
    desk.script("m", MAPPER.replace('$(cat "', '$(cat "/proc/self/root'))
    nights.run(options)
    desk.write("factor", "2")
    assert nights.run(options) > 7 * SPLIT and "mapped anew" in nights.done.stderr
    assert nights.run(options) <= ONE_SPLIT and not nights.done.stderr


def test_each_night_checks_another_split(desk, nights):
    desk.script("m", 'tee "$DESK/$(echo last)"')
    seen = set()
    for _ in range(5):
        desk.ok(f"mr-master --incremental -s {SPLIT} -j 1 -m ./m -i logs")
        seen.add((desk / "last").read_bytes())
    assert len(seen) >= 4


def test_the_name_counts_where_the_mapper_uses_it(desk, nights):
    desk.script("m", 'sed "s|^|$MR_INPUT_FILE |"')
    nights.run("")
    desk.ok("mv logs/log.1 logs/log.7")
    nights.run("")
    assert not nights.done.stderr


def test_counters_skipped_records_and_files_come_back(desk):
    desk.write("in", log(1) + b"bad\n" + log(2))
    desk.ok("gzip -k in")
    desk.script("m", "echo reporter:counter:g,n,1 >&2; tee copy | awk '/bad/ { exit 1 } 1'")
    results = []
    for _ in range(2):
        desk.ok(
            f"mr-master --incremental -s {SPLIT} -m ./m --skip-bad 2 -i in -i in.gz -o out --overwrite --report r.json"
        )
        files = desk.ok("cat out/_SKIPPED; cat out/_files/*/copy | sort | cksum")
        results.append((desk.report()["counters"]["g"], files))
    assert results[0] == results[1] and results[0][1].startswith(b"in:2001\tbad\nin.gz:2001\tbad\n")
    assert desk.report()["counters"]["unixmr"]["reused tasks"] > 3


@pytest.mark.parametrize("option", ["--header", "--skip-header"])
def test_headers_in_plain_and_packed_files(desk, nights, option):
    nights.run(f"{option} -r @sum")
    desk.ok("cd logs; gzip log.1; gunzip log.2.gz")
    assert nights.run(f"{option} -r @sum") <= 2 * ONE_SPLIT


@pytest.mark.parametrize("mapper", [
    "grep $(date +%F)", "awk '{ print systime() }'", "python3 -c 'import datetime as d; d.datetime.now()'",
    "perl -pe '$t = time;'", "jq now", "sed s/a/$EPOCHSECONDS/",
    'grep "$(date -d "$N days ago" +%F)"', "perl -pe 'BEGIN{@t=localtime}'",
])  # fmt: skip
def test_a_mapper_that_reads_the_clock_is_refused(desk, mapper):
    desk.env["MAPPER"] = mapper
    assert "--env" in desk.refuses('mr-master --incremental -m "$MAPPER" -i map.sh')


def test_dates_that_are_no_clock_and_inputs_that_cannot_be_kept(desk):
    desk.write("in", "2024-01-02\n")
    desk.script(
        "m", 'while read -r day; do date -d "$day" +%Y; done # as date does\ngrep date || :'
    )
    assert desk.ok("mr-master --incremental -m ./m -r 'cat; date > /dev/null' -i in") == b"2024\n"
    for line in (
        "echo | mr-master -m cat",
        "mr-master -m cat -i in --spark local",
        "mr-pipe -j 2 'cat -n | sort' -i in",
    ):
        assert "--incremental" in desk.refuses(f"{line} --incremental")


def test_damage_costs_only_time(desk, nights):
    everything = nights.run()
    for path in [
        *files_in(nights.kept)[::2],
        *files_in(desk.root / "home/.local/state/unixmr/kept"),
    ]:
        with open(path, "r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"\xff")
    assert ONE_SPLIT < nights.run() <= everything
    assert nights.run() <= ONE_SPLIT
    desk.ok("rm -r ~/.cache/unixmr/kept; touch ~/.cache/unixmr/kept")
    assert nights.run() == everything and "could not keep" in nights.done.stderr


def test_what_is_kept_is_private_limited_shown_and_cleared(desk, nights):
    nights.run("")
    size = nights.kept_size()
    assert nights.kept.stat().st_mode & 0o077 == 0
    desk.ok("rm logs/log.1 logs/log.2.gz")
    nights.run("")
    assert nights.kept_size() < size / 2 and b"--incremental" in desk.ok("mr-status | tail -n 2")
    desk.ok("seq 99999 > logs/log.1")
    desk.ok("mr-master --incremental --keep-at-most 100K -s 20K -m cat -i logs")
    assert nights.kept_size() < 110_000
    desk.ok("mr-status --clear")
    assert not files_in(nights.kept) and desk.ok("mr-status") == b"no jobs\n"


def test_a_killed_job_and_two_at_once(desk, nights):
    # The watcher passes over /proc. A map that it saw waiting for the file would not be reused.
    wait = 'until [ -e "/proc/self/root$DESK/go" ]; do echo >> "$DESK/waits"; sleep 0.02; done'
    desk.script("m", f"[ $MR_TASK != map-00004 ] || {wait}\n{MAPPER}")
    job = f"mr-master --incremental -j 1 -s {SPLIT} -m ./m -r @sum -i 'logs/log*'"
    first, second = desk.start(f"exec {job}"), desk.start(f"exec {job}")
    wait_for(lambda: len([p for p in files_in(nights.kept) if p.name.endswith("record")]) == 4)
    wait_for((desk / "waits").exists)
    first.send_signal(signal.SIGKILL)
    desk.go()
    result = desk.finish(second).stdout
    assert nights.run() <= ONE_SPLIT and nights.done.stdout == result


def test_maps_go_to_the_hosts_that_keep_them(desk, nights, apart):
    on_hosts = f"{SSH} hosts.txt"
    nights.run(command=on_hosts)
    desk.ok("cd logs; gzip log.1; mv log log.1")
    assert nights.run(command=on_hosts) <= 3 * ONE_SPLIT
    desk.ok("mr-status --clear")
    assert not [path for host in apart for path in files_in(host.home / ".cache/unixmr/kept")]


def test_a_pipeline_keeps_what_comes_before_its_first_sort(desk, nights):
    line = "zcat -f logs/* | tr -cs a-z0-9 '\\n' | mr-map -j auto ./m | sort | uniq -c | sort -rn | head"
    desk.env["LINE"] = line
    for change, most in [(":", 99 * SPLIT), ("mv log log.0; gzip log.1", 2 * ONE_SPLIT)]:
        desk.ok(f"cd logs; {change}; : > ../seen")
        got = desk.ok(f'mr-pipe --incremental -s {SPLIT} "$LINE"')
        assert sum(map(int, lines_of(desk / "seen"))) <= most
        assert_same(got, desk.ok('LC_ALL=C bash -c "$LINE"'))


@pytest.mark.parametrize(
    "style", ["create", "copytruncate\ndelaycompress", "dateext\ndateformat -%s%V"]
)
def test_nights_of_logrotate(desk, nights, style):
    desk.ok("rm logs/log.*")
    desk.write("rotate.conf", f"{desk / 'logs/log'} {{\nrotate 2\ncompress\n{style}\n}}\n")
    for night in range(4):
        with open(desk / "logs/log", "ab") as file:
            file.write(log(10 + night))
        assert nights.run() <= (5 if night else 6) * ONE_SPLIT
        desk.ok("PATH=$PATH:/usr/sbin; logrotate -f -s state rotate.conf || [ -e logs/log ]")


@pytest.mark.parametrize("seed", range(int(os.environ.get("MR_TEST_SEEDS", "3"))))
def test_random_nights(desk, nights, seed):
    rng = random.Random(seed)
    options = rng.choice(
        ["-r @sum", "-R 0", "-R 3 --partition hash -r cksum", "--skip-header -r @max"]
    )
    for night in range(5):
        for _ in range(rng.randint(1, 3)):
            path = rng.choice(sorted((desk / "logs").iterdir()))
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            at, before = rng.randrange(len(data) + 1), path.stat()
            data = rng.choice(
                [data, data, data + log(night)[:at], data[:at], data[:at] + b"7" + data[at + 1 :]]
            )
            target = rng.choice(
                [path, desk / f"logs/log.{rng.randrange(6)}{rng.choice(['', '.gz'])}"]
            )
            if target != path and rng.random() < 0.5:
                path.unlink()
            target.write_bytes(gzip.compress(data) if target.suffix == ".gz" else data)
            os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
        nights.run(options)
        assert not nights.done.stderr


def test_nice_also_covers_the_digests(desk):
    desk.write("log", log(1))
    probe = (
        "import hashlib, os\nsha256 = hashlib.sha256\n"
        "def noted(*data):\n"
        "    if not data and 'segments' in __import__('sys')._getframe(2).f_code.co_filename:\n"
        f"        print(os.nice(0), file=open({str(desk / 'priorities')!r}, 'a'), flush=True)\n"
        "    return sha256(*data)\nhashlib.sha256 = noted\n"
    )
    desk.write("probe/sitecustomize.py", probe)
    job = "PYTHONPATH=$PWD/probe mr-master --incremental --nice -m cat -i log"
    desk.ok(f"{job}; echo more >> log; {job}")
    assert len(lines_of(desk / "priorities")) == 3
    assert set((desk / "priorities").read_text().split()) == {"19"}


READS = {
    "a file in the home": ("cat ~/$(echo block)", "echo 2 > ~/block"),
    "a file that was missing": ("cat ~/$(echo new) 2> /dev/null", "echo 2 > ~/new"),
    "an empty file": ("ls ~/$(echo flag) 2> /dev/null", "touch ~/flag"),
    "a listing": ("ls $(echo tables)", "touch tables/new"),
    "a database": ("cat <> ~/$(echo block)", "echo 2 > ~/block"),
    "a program": ("$(echo mine)", "echo 'echo 2' >> ~/bin/mine"),
    "an earlier program": ("$(echo hostname)", "cp ~/bin/mine ~/bin/hostname"),
    "a package": (
        "PYTHONPATH=~/lib/site python3 -B -c \"print(__import__('ge' + 'o').v)\"",
        "echo v = 22 > ~/lib/site/geo.py",
    ),
    "a table, for a mapper that writes": (
        "echo > t; rm t; cat $(echo tables)/a",
        "echo 2 > tables/a",
    ),
}


@pytest.mark.parametrize("option", ["--incremental", "--resume"])
@pytest.mark.parametrize("name", READS)
def test_a_result_is_reused_only_while_what_it_read_is_the_same(desk, name, option):
    """Only one split shows the change, so that the nightly check cannot stand in."""
    reading, change = READS[name]
    desk.ok(
        "mkdir -p logs tables ~/bin ~/lib/site; echo 1 | tee ~/block > tables/a; echo v = 1 > ~/lib/site/geo.py;"
        "printf '#!/bin/sh\\necho 1\\n' > ~/bin/mine; chmod +x ~/bin/mine; for n in 1 2 3 4; do echo $n > logs/$n; done"
    )
    desk.env["PATH"] = f"{desk.root}/home/bin:{desk.env['PATH']}"
    desk.script("m", f'echo >> "$DESK/ran"; [ $(cat) != 4 ] || {{ {reading}; }}; true')
    desk.script("r", 'cat > "$DESK/got"; false' if option == "--resume" else 'cat > "$DESK/got"')
    job = f"mr-master {option} -j 1 -s 1M --attempts 1 -m ./m -r ./r -i logs 2> /dev/null; cat got"
    before = desk.ok(job)
    assert (
        desk.ok(f": > ran; touch unrelated; {job}") == before and len(lines_of(desk / "ran")) <= 2
    )
    assert before != desk.ok(f"{change}; {job}") == desk.ok("echo 4 | ./m | LC_ALL=C sort")


def test_a_known_command_depends_on_its_patterns(desk):
    desk.ok("mkdir logs; for n in $(seq 9); do echo $n > logs/$n; done")
    for pattern in (b"8\n", b"9\n"):
        desk.write("pats", pattern)
        assert desk.ok("mr-master --incremental -m 'grep -Ffpats' -i logs") == pattern


def test_a_kept_map_of_a_host_misses_what_the_master_has_got_since(desk, apart):
    desk.script("m", "cat; cat $(echo optional) 2> /dev/null; true")
    job = f"{SSH} -H h1 --incremental -m ./m -i map.sh"
    desk.ok(job)
    assert "--file optional" in desk.fails(f"echo x > optional; {job}")


def test_a_use_of_the_name_that_no_text_shows_is_caught_after_a_rename(desk):
    desk.script("m", 'name=$(printenv "MR_INPUT$(echo _FILE)"); sed "s|^|${name##*/} |"')
    job = "mr-master --incremental -m ./m -i logs"
    desk.ok(f"mkdir logs; echo 1 > logs/a; {job}; echo 2 > logs/b; {job}")
    desk.ok(job)  # Now b's map is the older one, by its check.
    assert desk.ok(f"mv logs/a logs/c; {job}") == b"b 2\nc 1\n"
