"""Shapes of work that must not cost out of proportion. Their times are in the benchmark."""

import base64
import os
import socket
import sys
import threading

import pytest
from harness import lines_of, wait_for

from unixmr.plan.splitting import sizing_for
from unixmr.runtime.net import packing
from unixmr.runtime.net.channels import SocketChannel
from unixmr.runtime.net.exchange import Exchange
from unixmr.runtime.specs import Plan, Shuffle, Stage

SPLICES_AND_READS_LATE = """
import os, sys
held = []
while size := os.splice(0, (ends := os.pipe())[1], 1 << 20):
    os.close(ends[1])
    held.append((ends[0], size))
for pipe, size in held:
    sys.stdout.buffer.write(os.read(pipe, size))
"""


def test_packed_files_share_a_mapper_and_each_ends_a_line(desk):
    desk.script("m", 'echo "${MR_INPUT_FILE-unset}" >> "$DESK/ran"; cat')
    for n in range(300):
        desk.write(f"in/{n:03}", f"{n:03}")
    desk.same("MR_INPUT_FILE=x mr-master --pack -j 2 -m ./m -i in", "seq -w 0 299")
    assert set(lines_of(desk / "ran")) == {"unset"} and len(lines_of(desk / "ran")) <= 10


def test_the_summary_names_pack_and_s(desk):
    desk.ok("mkdir in; for n in $(seq 60); do echo $n > in/$n; done")
    assert "--pack" in desk.run("mr-master -v -j 2 -m 'sleep 0.05; cat' -i in").stderr
    assert ": -s " in desk.run("seq 9 | mr-master -v -j 2 -m 'sleep 1.5; cat'").stderr


def test_no_mapper_is_needed(desk, sorter):
    desk.write("in", desk.records("in").read_bytes() + b"last")
    desk.same("mr-master -s 100K -i in", "sort in")
    desk.same("mr-master -s 100K -R 0 < in", "cat in; echo")


def test_a_stalled_reader_holds_the_maps_back(desk):
    desk.ok("seq 100 > in")
    desk.script("m", 'echo >> "$DESK/began"; head -c 20000000 /dev/zero; echo')
    job = desk.start(
        "mr-master -R 0 -j 2 -s 1 -m ./m -i in | { until [ -e go ]; do sleep 0.02; done; head -c 300000000 | wc -c; } || :"
    )

    def is_held_back():
        tasks = desk.last_job()["tasks"]
        return len(desk.completed("map")) > 6 and all(
            task["state"] != "in progress" for task in tasks
        )

    wait_for(is_held_back)
    assert len(lines_of(desk / "began")) < 12
    desk.go()
    assert desk.finish(job).stdout == b"300000000\n"


@pytest.mark.parametrize(
    "is_slow, chunk, shrinks",
    [
        (True, b"a line\n" * 9000, True),
        (True, os.urandom(63000), False),
        (True, base64.b64encode(os.urandom(48000)), False),
        (False, b"a line\n" * 9000, False),
    ],
    ids=["slow", "random", "random text", "fast"],
)
def test_bodies_are_packed_only_where_it_pays(monkeypatch, is_slow, chunk, shrinks):
    monkeypatch.setattr(packing.Packer, "_is_slow", lambda _: is_slow)
    sender, receiver = (Exchange(SocketChannel(end)) for end in socket.socketpair())
    sent, send = [], sender.channel.sendall
    sender.channel.sendall = lambda data: (sent.append(len(data)), send(data))
    threading.Thread(target=sender.send_body, args=[[chunk] * 20]).start()
    assert list(receiver.receive_body()) == [chunk] * 20
    assert sum(sent) < len(chunk) if shrinks else sum(sent) > 20 * len(chunk)


def test_the_kernel_takes_loopback_for_fast():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as end,
    ):
        receiver, packer = server.accept()[0], packing.Packer(end)

        def looks_fast():
            end.sendall(bytes(60_000))
            receiver.recv(60_000, socket.MSG_WAITALL)
            return packer.packed(bytes(60_000)) is None

        assert wait_for(looks_fast)


@pytest.mark.parametrize("options", ["-m cat", ""])
def test_a_huge_line_costs_three_times_its_size_in_a_task_and_nothing_in_the_master(desk, options):
    size = 100 << 20
    desk.ok(f"{{ seq 9; head -c {size} /dev/zero | tr '\\0' x; echo; seq 9; }} > in")
    peak = "grep VmHWM /proc/$PPID/status >> $DESK/peaks"
    desk.script(
        "r",
        f"cksum; {peak}; pgrep -f 'mr-master -j 1 -r ./r -i {desk.dir}/in' | head -n 1 | xargs -I@ grep VmHWM /proc/@/status >> $DESK/peaks",
    )
    desk.same(f"exec mr-master -j 1 -r ./r -i {desk.dir}/in {options}", "sort in | cksum")
    task, master = (int(line.split()[1]) << 10 for line in lines_of(desk / "peaks"))
    assert task < 3 * size + (60 << 20) and master < size


@pytest.mark.skipif(not hasattr(os, "splice"), reason="needs splice")
def test_a_reducer_that_splices_its_input_and_reads_it_late(desk):
    desk.write("r.py", SPLICES_AND_READS_LATE)
    desk.records("in", 100_000)
    desk.same(f"mr-master -r '{sys.executable} r.py' -i in", "sort in")


def test_many_small_maps_and_parts(desk, sorter):
    desk.records("in", 4000)
    desk.same("mr-master -s 4K -R 40 -i in", "sort in")
    desk.same("mr-master -s 4K -R 40 --partition hash -i in | sort", "sort in")
    desk.same(
        "mr-pipe -s 4K -i in 'sort -s -k1.1,1.1 | mr-map -j auto cat'", "sort -s -k1.1,1.1 in"
    )


@pytest.mark.parametrize("gigabytes, stages, memory, megabytes", [
    (1, 2, 256, 64), (10, 2, 256, 128), (10, 1, 256, 64), (10, 2, 128, 64),
])  # fmt: skip
def test_a_very_large_sort_has_fewer_runs_to_merge(gigabytes, stages, memory, megabytes):
    plan = Plan((Stage(), Stage(Shuffle()))[:stages], memory=memory << 20)
    assert sizing_for(plan, [], 2, gigabytes << 30).size == megabytes << 20
