"""A header is kept on top, given to each split, or dropped."""

import pytest
from sshd import SSH

VCF = "##format\n#CHROM\tPOS\nchr10\t5\nchr2\t30\n#late\t1\nchr2\t4\n"


SORTED_VCF = b"##format\n#CHROM\tPOS\nchr2\t4\nchr2\t30\nchr10\t5\n#late\t1\n"


@pytest.mark.parametrize("command", [
    "mr-shuffle in.vcf", "mr-shuffle empty in.vcf.gz head", "mr-master -s 1 -R 3 -i in.vcf", "cat in.vcf | mr-master -s 1",
    "mr-master -i empty -i head -i in.vcf.gz", "mr-master --incremental -s 1 -i in.vcf.gz",
])  # fmt: skip
def test_a_header_stays_on_top(desk, command):
    desk.write("in.vcf", VCF)
    desk.ok("gzip -k in.vcf; : > empty; head -n 2 in.vcf > head")
    assert desk.ok(f"{command} --keep-header --header-match '^#' -k1,1V -k2,2n") == SORTED_VCF


def test_headers_of_one_line_on_hosts_and_in_folders(desk, cluster):
    for number, host in enumerate(cluster):
        (host.home / "t").write_text(f"key\tn\na\t{number}\n")
    desk.ok(f"{SSH} --keep-header -r @sum -i '*:t' -o out hosts.txt")
    assert desk.ok("cat out/part-*") == b"key\tn\na\t3\n"
    assert (
        desk.ok(f"{SSH} --keep-header -R 0 -m 'tr a A' -i '*:t' hosts.txt")
        == b"key\tn\nA\t0\nA\t1\nA\t2\n"
    )
    assert (
        desk.ok("mr-shuffle -m --keep-header out/part-00000 out/part-00000")
        == b"key\tn\na\t3\na\t3\n"
    )
    assert "gzip" in desk.fails("mr-master --keep-header -r gzip -i out")


def test_a_matching_header_for_each_split(desk, cluster):
    desk.write("in", VCF)
    assert "another header" in desk.fails(
        "mr-master -s 1 --header --header-match '^#' -m cat -i in"
    )
    desk.write("in", VCF.replace("#late", "late"))
    options = "-s 1 -R 0 --header-match '^#' -i in"
    assert desk.ok(f"mr-master {options} --header -m 'wc -l'") == b"3\n" * 4
    desk.same(f"mr-master {options} --skip-header", "tail -n +3 in")
    desk.same(
        "mr-split -F ssh_config -s 1 --header --header-match '^#' in --scatter hosts.txt -o set; mr-split -F ssh_config set",
        "cat in",
    )
    assert "--keep-header" in desk.refuses(f"mr-master {options}")


@pytest.mark.parametrize("command", ["mr-master --keep-header -i", "mr-shuffle --keep-header"])
def test_a_header_that_differs_is_named(desk, command):
    desk.write("a", "\ufeffid,city\r\n1,Oslo\r\n")
    desk.write("b", "id,city\n2,Lima\n")
    desk.write("c", "city,id\nRome,3\n")
    assert desk.ok(f"{command} '[ab]' 2>&1 > out") == b""
    assert b"c has another header than a" in desk.ok(f"{command} '[abc]' 2>&1 > out")


@pytest.mark.parametrize("reducers", [0, 1])
def test_the_header_may_come_with_a_later_input(desk, reducers):
    desk.ok("gzip < /dev/null > empty.gz; echo 1 > bare; printf '#id\\n2\\n' > headed")
    job = f"mr-master -R {reducers} --keep-header --header-match '^#'"
    assert desk.ok(f"cat headed | {job} -i empty.gz -i bare -i -") == b"#id\n1\n2\n"
    assert "header first" in desk.fails(f"cat bare | {job} -i - -i headed -o out")


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_the_header_of_a_csv_file_may_span_lines(desk, name):
    header = b'id,"price\n(cents)"\n'
    desk.write("in.csv", header + b"2,b\n1,a\n"), desk.ok("gzip -k in.csv")
    for command in ("mr-master --keep-header -i", "mr-shuffle --keep-header"):
        assert desk.ok(f"{command} {name}") == header + b"1,a\n2,b\n"
    for command in ("mr-master --skip-header -R 0 -i", "mr-split --skip-header"):
        assert desk.ok(f"{command} {name}") == b"2,b\n1,a\n"
    assert desk.ok(f"mr-master --header -s 1 -m 'head -n 2' -R 0 -i {name}") == header * 2
