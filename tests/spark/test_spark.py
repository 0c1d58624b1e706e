"""--spark on a real standalone cluster of two workers, bound to loopback."""

import gzip
import importlib.util
import shutil

import pytest
from harness import COUNT, PYTHON, assert_same

SPARK = "mr-master --spark 'local-cluster[2,1,1024]'"

needs_spark = pytest.mark.skipif(
    not importlib.util.find_spec("pyspark") or not shutil.which("java"),
    reason="needs Java 17 and the spark extra",
)


@pytest.fixture(autouse=True)
def on_loopback(desk):
    desk.env |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    desk.write("conf/spark-defaults.conf", "spark.ui.enabled false\n")
    desk.env["SPARK_CONF_DIR"] = str(desk / "conf")


@needs_spark
def test_any_bytes_from_a_pipe_to_stdout(desk):
    path = desk.text("in")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"caf\xe9 lone\rreturn dos\r\n\0")
    done = desk.run(f"cat in | {SPARK} {COUNT} -c reduce.py -R 3 -s 200K")
    assert_same(done.stdout, desk.word_count("in"))
    assert done.stderr == ""


@needs_spark
def test_urls_are_read_and_written_through_hadoops_file_systems(desk):
    desk.records("in/a", 3000)
    desk.write("in/b.gz", gzip.compress(b"packed\rline\n"))
    desk.write("out/_SUCCESS", "")
    with open(desk / "conf/spark-defaults.conf", "a") as conf:
        print(f"spark.hadoop.fs.viewfs.mounttable.disk.link./data file://{desk.dir}", file=conf)
    desk.ok(
        f"{SPARK} -m cat -R 2 -s 99K -i viewfs://disk/data/in -o viewfs://disk/data/out --overwrite"
    )
    desk.same("cat out/part-0000[01] out/_SUCCESS", "gzip -dc in/b.gz | sort - in/a")


@needs_spark
def test_a_failing_script_fails_the_job_in_its_own_words(desk):
    desk.script("r", "echo no such table >&2; exit 3")
    desk.write("in", "a\n")
    message = desk.fails(f"{SPARK} --attempts 2 -m cat -r ./r -i in -o out")
    assert "./r exited with status 3\n  | no such table" in message and len(message) < 200
    assert not list(desk.dir.glob("*out*"))


@needs_spark
def test_map_only_into_a_shared_folder(desk):
    desk.records("in", 3000)
    desk.same(
        "mr-master --spark local -R 0 -s 99K -m 'cut -c1-9' -i in -o out; cat out/part-*",
        "cut -c1-9 in",
    )


@needs_spark
@pytest.mark.parametrize(
    "options, status, cause",
    [
        ("-i empty -o out", 1, "is kept"),
        ("-i file://$PWD/out -o out", 2, "this job's input"),
        ("-o file://$PWD/out < out/part-00000", 2, "this job's input"),
        ("-i file://$PWD/hidden -o out", 1, "_2025"),
        ("-i file://$PWD/packed -o out", 1, "tar archive inside a gzip"),
    ],
)
def test_a_result_is_not_replaced_by_that_of_unfit_input(desk, options, status, cause):
    desk.write("hidden/_2025", "a\n")
    desk.ok("mkdir empty; tar -czf packed hidden; seq 3 | mr-master -m cat -o out")
    assert cause in desk.fails(
        f"mr-master --spark local -m 'head -n 1' --overwrite {options}", status
    )
    assert desk.ok("cat out/*") == b"1\n2\n3\n"


def test_without_the_extra_it_says_how_to_install_it(desk):
    hidden = "import sys; sys.modules['pyspark'] = None; from unixmr.cli.master import main; main()"
    assert "install '.[spark]'" in desk.refuses(
        f'{PYTHON} -c "{hidden}" --spark local -m cat -i map.sh'
    )


@needs_spark
def test_an_object_store_and_attempts_under_local(desk):
    desk.write("out/_SUCCESS", "")
    desk.script("m", "[ $MR_ATTEMPT = 2 ] && tee left-$MR_TASK")
    with open(desk / "conf/spark-defaults.conf", "a") as conf:
        print(
            "spark.hadoop.fs.gs.impl org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
            file=conf,
        )
        print(f"spark.hadoop.fs.viewfs.mounttable.bucket.link./data file://{desk.dir}", file=conf)
    desk.ok(
        "seq 3 > in; mr-master --spark 'local[2]' -m ./m -i in -o gs://bucket/data/out --overwrite"
    )
    desk.same("cat out/part-* out/_files/left-map-00000 out/_SUCCESS", "cat in in")
    assert not list(desk.dir.glob(".out*"))


@needs_spark
def test_a_hosts_own_file_is_no_url(desk):
    assert "leave out --spark" in desk.fails("mr-master --spark local -m cat -i web1:/var/log/x")


@needs_spark
def test_s3_without_its_jar(desk):
    assert "hadoop-aws" in desk.fails("mr-master --spark local -m cat -i s3a://bucket/in")


@needs_spark
def test_a_job_is_sealed_there_too(desk):
    desk.write("lib/word.py", "import os\nit = os.environ['WORD']\n")
    desk.write(
        "m.py",
        "import sys, lib.word\nnext(sys.stdin)\nprint('careful', file=sys.stderr)\n"
        "open('seen', 'w').write('yes')\nfor line in sys.stdin: print(lib.word.it, line[:2])\n",
    )
    desk.env["WORD"] = "a"
    done = desk.run("seq 200000 > in; mr-master --spark 'local[2]' -m m.py -r cksum -i in -o out")
    assert done.stderr.count("careful") == 1 and "--header" in done.stderr
    assert (desk / "out/_files/seen").read_text() == "yes"
    desk.same("cat out/part-*", "python3 m.py < in | sort | cksum")


@needs_spark
def test_a_pipeline_of_two_sorts_and_a_stage_that_runs_once(desk):
    desk.text("in", 3000)
    line = r"tr -s ' ' '\n' | sort | uniq -c | sort -k1,1nr -k2 | head -n 50 | tac"
    desk.same(f'mr-pipe --spark "local[2]" -s 50K -i in "{line}"', f"cat in | {line}")
