"""Each example against the pipeline, on its sample and on the sample as Windows would save it."""

import shlex
import shutil

import pytest
from harness import ROOT, files_in
from sshd import SSH

SORT = "LC_ALL=C sort -t $'\\t'"
EACH = "for f in input/*; do {} MR_HOST=: MR_INPUT_FILE=$f awk -f {}; done"
PIPELINES = {
    "wordcount": f"./map.sh < input.txt | {SORT} | ./reduce.py",
    "grep": "grep error input.txt",
    "sort": f"{SORT} -k2,2nr input.txt",
    "url-counts": f"awk -f url.awk input.txt | {SORT} | ../wordcount/reduce.py",
    "reverse-links": f"awk -f links.awk input.txt | {SORT} | awk -f ../inverted-index/list.awk",
    "inverted-index": EACH.format("cat $f |", "words.awk") + f" | {SORT} | awk -f list.awk",
    "join": EACH.format("tail -n +2 $f |", "tag.awk") + f" | {SORT} | awk -f join.awk",
    "secondary-sort": f"awk -f readings.awk input.txt | {SORT} -k1,1 -k2,2nr | awk -f first.awk",
    "top-ten": f"cd ../wordcount; ./map.sh < input.txt | {SORT} | ./reduce.py | {SORT} -k2,2nr | sed 10q",
    "server-logs": EACH.format("cat $f |", "status.awk") + f" | {SORT} | ../wordcount/reduce.py",
    "tf-idf": "grep -H '' input/* | sed 's/:/\\t/' | awk -f words.awk | LC_ALL=C sort | uniq -c"
    f" | awk -v OFS='\\t' '{{ print $3, $2, $1 }}' | {SORT} | FILES=3 awk -f weigh.awk"
    f" | {SORT} -k1,1 -k2,2nr | awk -f best.awk",
}


@pytest.fixture(autouse=True)
def examples(desk):
    shutil.copytree(ROOT / "examples", desk.dir, dirs_exist_ok=True)


def test_every_example_is_tested_and_listed():
    folders = {path.name for path in (ROOT / "examples").iterdir() if path.is_dir()}
    assert folders == {*PIPELINES, "recipes", "slurm"}
    assert all(f"`{name}`" in (ROOT / "examples/README.md").read_text() for name in folders)


@pytest.mark.parametrize("name", PIPELINES)
def test_an_example_prints_what_the_pipeline_does(desk, name):
    expected = desk.ok(f"cd {name}; {PIPELINES[name]}")
    assert expected and desk.ok(f"cd {name}; ./job.sh -s 20") == expected
    for path in files_in(desk / name):
        if "input" in str(path.relative_to(desk.dir)):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert desk.ok(f"cd {name}; ./job.sh") == expected


def test_the_crontab_line_runs(desk, cluster):
    words = shlex.split(
        (desk / "server-logs/crontab").read_text().splitlines()[-1].partition("mr-master")[2]
    )
    for host in cluster:
        shutil.copy(desk / "server-logs/input/access.log", host.home)
    arguments = (
        shlex.join(words)
        .replace("web*:/var/log/nginx/", "h*:")
        .replace("status.awk", "server-logs/status.awk")
    )
    assert desk.run(f"{SSH} {arguments}").stderr == ""
    assert desk.ok("cat statuses/part-* | grep 200") == b"h1 200\t2\nh2 200\t2\nh3 200\t2\n"
