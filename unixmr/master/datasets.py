"""Data sets as a whole: scattering, sealing, reading and removing them."""

import contextlib
import itertools
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from unixmr.errors import Error, UsageError
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.framing import Framing
from unixmr.inputs.listing import MANIFEST
from unixmr.inputs.manifest import Manifest, StoredSplit
from unixmr.inputs.pieces import Piece, read_piece
from unixmr.master.cluster import Cluster
from unixmr.master.holders import ask_all
from unixmr.master.leftovers import log_in_and_remove, remove_copies
from unixmr.master.output import FolderOutput, empty_input
from unixmr.master.sources import keepers_of
from unixmr.records.lines import regroup
from unixmr.system.disk import TempFolder, read_file, remove
from unixmr.system.threads import Background
from unixmr.text import counted, listed, quoted
from unixmr.transports.access import Access
from unixmr.transports.hosts import HostSpec
from unixmr.wire.replicas import fetch_split, spread_split

Warn = Callable[[str], None]

DEFAULT_COPIES = 3
MAX_UPLOADS = 8
REMOVE_SECONDS = 5  # A job that fails must end soon. What is left is noted for later.


def copies_for(wanted: int | None, hosts: Sequence[HostSpec]) -> int:
    keepers = sum(spec.reduce is not False for spec in hosts)
    if (wanted or 1) > keepers:
        raise UsageError(
            f"--replicas {wanted or 1} needs as many hosts, and {keepers} can keep data"
        )
    return wanted or min(DEFAULT_COPIES, keepers)


def keepers_up(cluster: Cluster, hosts: Iterable[HostSpec]) -> list[str]:
    up = [spec.name for spec in hosts if spec.name in cluster.up and spec.reduce is not False]
    return cluster.one_for_each_disk(up)


def seal(
    cluster: Cluster,
    hosts: Sequence[HostSpec],
    dataset: str,
    splits: list[StoredSplit],
    copies: int,
) -> list[StoredSplit]:
    """Makes up for copies that were lost with a host, and has the hosts keep them all for good."""
    cluster.send_news()
    held = ask_all(list(cluster.up.values()), lambda c: set(c.ask("held", dataset=dataset)))
    sealed = []
    for split in splits:
        keepers = [host for host in split.hosts if split.name in held.get(host, ())]
        for source in filter(None, map(cluster.up.get, list(keepers))):
            others = [host for host in keepers_up(cluster, hosts) if host not in keepers]
            if len(keepers) < copies:
                with contextlib.suppress(Error):
                    keepers += source.ask(
                        "copy split",
                        dataset=dataset,
                        name=split.name,
                        crc32=split.crc32,
                        hosts=others,
                        copies=copies - len(keepers),
                    )
        sealed.append(split._replace(hosts=keepers))

    def names_on(host: str) -> list[str]:
        return [split.name for split in sealed if host in split.hosts]

    done = ask_all(
        list(cluster.up.values()),
        lambda c: c.ask("seal", 3600, dataset=dataset, keep=names_on(c.name)),
    )
    fewest = min((len(done.keys() & split.hosts) for split in sealed), default=copies)
    if fewest < copies:
        raise Error(f"the hosts that are left cannot keep {copies} copies; a split has {fewest}")
    return [s._replace(hosts=[host for host in s.hosts if host in done]) for s in sealed]


def begin(output: FolderOutput, hosts: Iterable[HostSpec], dataset: str) -> None:
    """Before the first copy is made, so that none is ever without a manifest that leads to it."""
    Manifest(dataset, [spec.line() for spec in hosts], []).save(output.staged)
    output.leftovers.note()


def end(output: FolderOutput, cluster: Cluster, dataset: str) -> None:
    """Removes the set's copies unless it was published. The cluster must still be up."""
    leftovers = output.leftovers
    leftovers.collect()
    if dataset in leftovers.sets:
        used = set(cluster.boots)
        leftovers.keep_only(dataset, used - remove_copies(cluster, dataset, used, REMOVE_SECONDS))
    elif published := output.published:
        keepers = {spec.name for spec in keepers_of(published)}
        if lost := cluster.boots.keys() - cluster.up.keys() - keepers:
            leftovers.sets[dataset] = [cluster.specs[host].line() for host in sorted(lost)]


def save_manifest(
    output: FolderOutput,
    cluster: Cluster,
    dataset: str,
    splits: list[StoredSplit],
    framing: Framing,
) -> None:
    """Puts the manifest into the folder that is being built."""
    used = {host for split in splits for host in split.hosts}
    lines = [spec.line() for name, spec in cluster.specs.items() if name in used]
    Manifest(dataset, lines, splits, framing).save(output.staged)


def remove_replaced(output: FolderOutput, dataset: str, temp: TempFolder, warn: Warn) -> None:
    """After a publish: the copies of the replaced set, and those that earlier runs left."""
    output.leftovers.collect()
    if left := output.leftovers.remove(temp, but=dataset):
        warn(
            f"copies of an earlier data set remain on {listed(left)}; mr-status --clear removes them"
        )


def remove_dataset(folder: str, access: Access, temp: TempFolder) -> None:
    if not os.path.isfile(os.path.join(folder, MANIFEST)):
        raise UsageError(f"{quoted(folder)} is not a data set: it has no {MANIFEST}")
    if reasons := log_in_and_remove(Manifest.load(folder), access, temp):
        left = [f"{host} ({why})" for host, why in reasons.items()]
        raise Error(
            f"copies remain on {listed(left)}; {quoted(folder)} is kept, so that you can try again"
        )
    for name in ("_SUCCESS", "_MISSING", "_SKIPPED", MANIFEST):
        remove(os.path.join(folder, name))
    with contextlib.suppress(OSError):  # Files of the user's own stay.
        os.rmdir(folder)


def read_dataset(folder: InputFile, access: Access, temp: TempFolder) -> Iterator[Iterator[bytes]]:
    """Each of the files that it was made from. A split is verified before any of it is given."""
    manifest = Manifest.load(folder.path)
    plain = Framing(csv=manifest.framing.csv)

    def lines_of(piece: Piece, hosts: list[str]) -> Iterator[bytes]:
        if not cluster.wait_for_any(hosts, 0):
            reasons = "; ".join(f"{host}: {cluster.down.get(host)}" for host in hosts)
            raise Error(f"no host that keeps {piece.source} is up ({reasons})")
        copy = fetch_split(cluster.network, piece, hosts, temp.new_path())
        yield from regroup(read_piece(copy, plain))
        remove(copy.path)

    files = itertools.accumulate(split.first for split in manifest.splits)
    numbered = zip(files, manifest.pieces(folder.path, folder.label, plain), strict=True)
    with Cluster(keepers_of(manifest), access, temp) as cluster:
        cluster.settle()
        for _, splits in itertools.groupby(numbered, lambda item: item[0]):
            yield (chunk for _, split in splits for chunk in lines_of(*split))


def scatter(
    files: Iterable[Iterator[Piece]],
    framing: Framing,
    output: FolderOutput,
    cluster: Cluster,
    copies: int,
    dataset: str,
) -> None:
    """`files` gives each input's splits as files of our own, which are removed once sent."""
    hosts = list(cluster.specs.values())
    cluster.settle(cluster.specs)
    if len(up := keepers_up(cluster, hosts)) < copies:
        reasons = "; ".join(f"{host}: {why}" for host, why in cluster.down.items())
        raise Error(
            f"{copies} copies need as many hosts, but {counted(len(up), 'host')} can be used ({reasons})"
        )
    begin(output, hosts, dataset)
    load: Counter[str] = Counter()
    uploads: deque[Background[StoredSplit]] = deque()
    splits, numbers = [], itertools.count()

    def upload(piece: Piece, split: StoredSplit) -> StoredSplit:
        read = partial(read_file, piece.path)
        keepers, trouble = spread_split(
            cluster.network, dataset, split.name, split.crc32, read, split.hosts, copies
        )
        remove(piece.path)
        if len(keepers) < copies:
            raise Error(f"cannot make {copies} copies of {piece.source}: {trouble}")
        return split._replace(hosts=keepers)

    for pieces in files:
        for index, piece in enumerate(pieces):
            size, emptiest = (
                piece.offset + piece.length,
                sorted(keepers_up(cluster, hosts), key=load.__getitem__),
            )
            load.update(dict.fromkeys(emptiest[:copies], size))
            split = StoredSplit(
                f"{next(numbers):05}", size, piece.checksum or 0, emptiest, piece.header, not index
            )
            uploads.append(Background(upload, piece, split))
            if len(uploads) >= min(MAX_UPLOADS, len(up)):
                splits.append(uploads.popleft().result())
    splits += [waiting.result() for waiting in uploads]
    if not splits and output.holds_a_result():
        raise empty_input(output.target)
    stored = framing._replace(skip_header=False)
    save_manifest(output, cluster, dataset, seal(cluster, hosts, dataset, splits, copies), stored)
