"""Hadoop Streaming's command line."""

import re
from collections import defaultdict
from collections.abc import Sequence

from unixmr.runtime.errors import UsageError
from unixmr.runtime.text import quoted

OPTIONS = {
    "input": ("PATH...", "Files, folders or globs; may be repeated, or joined by commas."),
    "output": ("DIR", "The new folder for the parts."),
    "mapper": ("CMD", "The mapper. It runs without a shell; quotes group words."),
    "reducer": ("CMD", "The reducer, or NONE, or aggregate. Default: the sorted map output."),
    "combiner": ("CMD", "Run on each map's sorted output."),
    "numReduceTasks": ("N", "How many reducers; 0 only maps. Default: 1."),
    "partitioner": ("CLASS", "HashPartitioner or KeyFieldBasedPartitioner."),
    "file": ("PATH...", "Send files, which arrive under their last name."),
    "files": ("PATH[#ALIAS],...", "Send files or folders."),
    "archives": ("PATH[#ALIAS],...", "Send zip, jar, tar, tar.gz or tgz files, unpacked."),
    "cacheFile": ("PATH#ALIAS", "The older name of -files."),
    "cacheArchive": ("PATH#ALIAS", "The older name of -archives."),
    "cmdenv": ("NAME=VALUE", "A variable for tasks."),
    "D": ("NAME=VALUE", "A property."),
    "jobconf": ("NAME=VALUE", "The older name of -D."),
    "inputformat": ("CLASS", "Only TextInputFormat."),
    "outputformat": ("CLASS", "Only TextOutputFormat."),
    "io": ("text", "Only text."),
    "fs": ("URI", "Only the local file system."),
    "jt": ("ADDRESS", "Accepted, without effect."),
    "verbose": ("", "Log each event."),
    "hosts": ("FILE", "Run on these hosts. Default: $MR_HOSTS, else this machine."),
    "F": ("FILE", "An ssh_config in place of your own."),
    "report": ("FILE", "Describe the job in a .json or .html file."),
}
_UNSUPPORTED = (
    "libjars",
    "conf",
    "inputreader",
    "lazyOutput",
    "mapdebug",
    "reducedebug",
    "background",
    "tokenCacheFile",
    "additionalconfspec",
    "dfs",
)
_REPEATABLE = (
    "input",
    "file",
    "files",
    "archives",
    "cacheFile",
    "cacheArchive",
    "cmdenv",
    "D",
    "jobconf",
)

Arguments = dict[str, list[str]]


def parse_arguments(words: Sequence[str]) -> Arguments:
    arguments: Arguments = defaultdict(list)
    left = list(reversed(words))
    while left:
        word = left.pop()
        name = re.sub("^--?", "", word)
        if word.startswith("-D") and "=" in word:
            name, left = "D", [*left, word[2:]]
        if name in _UNSUPPORTED:
            raise UsageError(f"{word} is not supported")
        if name == word or name not in OPTIONS:
            raise UsageError(
                f"{quoted(word)} is not an option of Hadoop Streaming; see mr-streaming -help"
            )
        if arguments[name] and name not in (*_REPEATABLE, "verbose"):
            raise UsageError(f"{word} is given twice")
        shape = OPTIONS[name][0]
        if shape and (not left or (left[-1].startswith("-") and left[-1].lstrip("-") in OPTIONS)):
            raise UsageError(f"{word} needs a value")
        arguments[name].append(left.pop() if shape else "")
        while (shape == "PATH..." or name == "jobconf") and left and not left[-1].startswith("-"):
            arguments[name].append(left.pop())
    return arguments


def command_words(line: str) -> list[str]:
    """As Hadoop splits a command: at spaces and at quotes, with no escapes."""
    return [
        word
        for found in re.findall(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""", line)
        if (word := "".join(found))
    ]
