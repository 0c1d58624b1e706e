"""Files are cut by default only where the mapper gives the same for it."""

import gzip

import pytest
from sshd import SSH


def maps(desk):
    return len(desk.completed("map"))


@pytest.fixture
def rows(desk):
    desk.ok("{ echo n,city; seq 150000 | sed 's/$/,a town/'; } > in")


@pytest.mark.parametrize(
    "mapper, reducer",
    [
        ("sed 1d", "cksum"),
        ("tail -n +4", "cksum"),
        ("head -n 2", "cksum"),
        ("head -n 1000", "cksum"),
        ("tail -n +2 | awk -F, '$1 + 0 > 70000'", "cksum"),
        ("grep -n 9999", "cksum"),
        ("cat -n", "cksum"),
        ("grep -n 7", "cksum"),
        ("tr -d '\\n'; echo", "cksum"),
        ("awk '!seen[$2]++'", "cksum"),
        ("cut -d, -f2 | sort -u", "cksum"),
        ("sed -n '/^9,/,/^140000,/p'", "cksum"),
        ("grep -A 1 0,", "cksum"),
        ("awk '{ s += $1 } END { print s / NR }'", "cksum"),
        ("perl -F, -ane 'print $F[1] unless $seen{$F[1]}++'", "cksum"),
        ("awk 'END { print \"rows\\t\" NR }'", "@count"),
        ('[ "$MR_TASK" != trial ] && cat', "cksum"),
        ("awk 'NR > 1 && /00,/'", "cksum"),
        ("awk 'NR == 1 && !/city/ { exit 1 } 1'", "cksum"),
        ("awk 'END { print \"rows\\t\" NR - 1 }'", "@sum"),
    ],
)
def test_a_mapper_that_depends_on_earlier_lines_gets_whole_files(desk, rows, mapper, reducer):
    desk.env["M"] = mapper
    done = desk.run(f'mr-master -j 4 -m "$M" -r {reducer} -i in')
    assert done.stdout == desk.ok(f'bash -c "$M" < in | LC_ALL=C sort | mr-reduce {reducer}')
    assert done.stderr.count("--header") == 1 and maps(desk) == 1


@pytest.mark.parametrize("source", ["< in", "< <(cat in)", "-i in.gz", "-i ::in"])
def test_from_any_source(desk, rows, source):
    desk.ok("gzip -1 -k in")
    desk.same(f"mr-master -j 4 -m 'sed 1d' {source}", "sed 1d in | sort")


def test_a_hosts_own_file_is_tried_there(desk, rows, host):
    (host.home / "own").write_bytes((desk / "in").read_bytes())
    desk.same(f"{SSH} -m 'sed 1d' -i h1:own hosts.txt", "sed 1d in | sort")


@pytest.mark.parametrize(
    "mapper",
    [
        "sed s/a/b/",
        "awk '/99999/'",
        "awk 'NR % 4 == 2'",
        "perl -pe s/a/b/",
        "awk -v seed=$RANDOM$RANDOM 'END { print seed }'",
        "sort | uniq -c",
        "tee -a log > /dev/null",
    ],
)
def test_other_mappers_stay_spread(desk, rows, mapper):
    desk.env["M"] = mapper
    assert desk.run('mr-master -j 4 -m "$M" -r @count -i in').stderr == ""
    assert maps(desk) == 4
    if "log" in mapper:
        desk.same("cat log", "cat in")


@pytest.mark.parametrize("options", ["-s 500K", "--skip-header", "--record-lines 2"])
def test_there_is_no_trial_where_the_user_has_chosen(desk, rows, options):
    desk.script("m", 'echo $MR_TASK >> "$DESK/ran"; sed 1d')
    desk.ok(f"mr-master -j 4 -m ./m -i in {options} -r cksum")
    assert maps(desk) == 4 and "trial" not in (desk / "ran").read_text()


RECORDS = {
    "r.FQ": ("".join(f"@r{n}\nAC{'G' * (n % 7)}\n+\n@I\n" for n in range(900)), "^@r"),
    "g.fasta": ("".join(f">g{n}\n" + "ACGT\n" * (n % 9) for n in range(900)), "^>"),
    "t.Csv": ("".join(f'row{n},"a\nb ""c""\nd"\n' for n in range(900)), "^row"),
}


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("name", RECORDS)
def test_known_endings_are_cut_between_records(desk, name, ending):
    text, start = RECORDS[name]
    desk.write(name + ending, gzip.compress(text.encode()) if ending else text)
    firsts = desk.ok(f"mr-master -j 2 -s 1K -m 'sed -n 1p' -i {name}{ending}").decode().split()
    assert len(firsts) > 5 and all(line.startswith(start[1:]) for line in firsts)


def test_a_csv_whose_quotes_do_not_pair_is_cut_at_lines(desk):
    desk.write("t.csv", '1,"open\n' + "2,plain\n" * 2000)
    desk.same("mr-master -s 1K -m cat -i t.csv", "sort t.csv")
    assert maps(desk) > 10


@pytest.mark.parametrize(
    "mapper", ["tr -cs A-Za-z '\\n'", "tr a-z A-Z | tr -s ' ' '\\n' | sed s/^/x/"]
)
@pytest.mark.parametrize("source", ["-i in", "< <(cat in)"])
def test_tr_squeezes_across_a_cut(desk, mapper, source):
    desk.write("in", "  some words\n" * 200_000)
    desk.env["M"] = mapper
    desk.same(f'mr-master -j 4 -m "$M" -r "uniq -c" {source}', 'bash -c "$M" < in | sort | uniq -c')
    assert maps(desk) > 1


@pytest.mark.parametrize("source", ["-i in", "-i headed --skip-header", "-i set"])
def test_tr_squeezes_across_a_cut_wherever_the_split_is_mapped(desk, apart, source):
    desk.write("in", "  some words\n" * 200_000)
    desk.ok("{ echo title; cat in; } > headed")
    if "set" in source:
        desk.ok("mr-split -F ssh_config --scatter hosts.txt -s 500K -o set in")
    desk.env["M"] = "tr -cs A-Za-z '\\n'"
    job = f'{SSH} -m "$M" -r "uniq -c" {source} hosts.txt'
    desk.same(job, 'bash -c "$M" < in | sort | uniq -c')


@pytest.mark.parametrize("program, is_cut", [("print", True), ("print if $. > 1", False)])
def test_a_slow_mapper_is_tried_on_fewer_records(desk, program, is_cut):
    desk.ok("seq 300000 > in")
    hang = 'sleep 600 if $. > 100 && $ENV{MR_TASK} eq "trial"'
    desk.script("m", f"exec perl -ne '{hang}; {program}'")
    desk.same("mr-master -q -j 4 -m ./m -i in", "MR_TASK=map ./m < in | sort")
    assert (maps(desk) > 1) == is_cut


@pytest.mark.parametrize("source", ["< in", "< <(cat in)", "-i in"])
@pytest.mark.parametrize("name", RECORDS)
def test_records_are_known_by_their_content(desk, name, source):
    text, start = RECORDS[name]
    desk.write("in", text)
    firsts = desk.ok(f"mr-master -j 2 -s 1K -m 'sed -n 1p' {source}").decode().split()
    assert len(firsts) > 5 and all(line.startswith(start[1:]) for line in firsts)


def test_wrapped_fastq_is_not_cut_inside_a_record(desk):
    desk.write("r.fq", "".join(f"@r{n}\nACGT\nAC\n+\n@III\nII\n" for n in range(900)))
    assert desk.ok("mr-master -j 2 -s 1K -m 'sed -n 1p' -i r.fq") == b"@r0\n"
