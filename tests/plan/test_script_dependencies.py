"""Scripts as people write them at the desk, on hosts that have none of their files."""

import pytest
from sshd import SSH

SHARED = {"stop.txt": "the\nof\n", "data/names.tsv": "1\tone\n2\ttwo\n"}

# Each is a mapper's command line and its files.
JOBS = {
    "python with a package, a table beside it and a variable": (
        "job/m.py",
        {
            "job/m.py": "#!/usr/bin/env python3\nimport os, sys\nfrom pathlib import Path\n"
            "from rules import (\n    loud,\n)\n"
            'skip = (Path(__file__).parent / "tables" / "skip.txt").read_text().split()\n'
            "for line in sys.stdin:\n"
            "    print(os.environ['REGION'], *(loud(w) for w in line.split() if w not in skip))\n",
            "job/rules/__init__.py": "from .case import loud\n",
            "job/rules/case.py": "from . import extra\nloud = extra.f\n",
            "job/rules/extra.py": "f = str.upper\n",
            "job/tables/skip.txt": "the\n",
        },
    ),
    "python with a header, sys.path and a glob": (
        "python3 m.py",
        {
            "m.py": "import glob, sys\nsys.path.insert(0, 'lib')\nimport util\nnext(sys.stdin)\n"
            "known = ''.join(open(p).read() for p in sorted(glob.glob('data/*.tsv')))\n"
            "for line in sys.stdin: print(util.head(line), len(known))\n",
            "lib/util.py": "def head(line): return line.split()[0]\n",
        },
    ),
    "python that runs a shell line": (
        "./m.py",
        {"m.py": "#!/usr/bin/env python3\nimport os\nos.system('grep -vwf stop.txt | ./up.sed')\n",
         "up.sed": "#!/bin/sed -f\ns/a/A/\n"},
    ),
    "bash with a temporary file and a library": (
        "bin/m.sh",
        {
            "bin/m.sh": 'DIR="$(cd "$(dirname "$0")" && pwd)"\nsource "$DIR/../lib/f.sh"\n'
            'cat > tmp.txt\n[[ -s tmp.txt ]] && tag < tmp.txt\nrm tmp.txt\n',
            "lib/f.sh": 'TABLE=stop.txt\ntag() { grep -vwf $TABLE | sed "s/^/${REGION:-none} /"; }\n',
        },
    ),
    "bash with a function, a tilde and a loop": (
        "grep -vwf ~/mine | shout | head -n 999999999 | awk -v r=$REGION '{ print r, $1 }'",
        {"../home/mine": "of\n"},
    ),
    "awk with a table and a header": (
        "awk -f m.awk",
        {"m.awk": 'BEGIN { while ((getline < "data/names.tsv") > 0) name[$1] = $2 }\n'
         'NR > 1 && $1 in name { print name[$1], ENVIRON["REGION"] }\n'},
    ),
    "awk with two files": ("awk 'NR == FNR { s[$1]; next } !($2 in s)' stop.txt -", {}),
    "perl with a module beside it": (
        "perl p/m.pl",
        {
            "p/m.pl": 'use FindBin; use lib "$FindBin::Bin/lib"; use Text::Mine;\n'
            'open(F, "<stop.txt") or die; my %s = map { chomp; $_ => 1 } <F>;\n'
            'while (<STDIN>) { print "$ENV{REGION} ", Text::Mine::f(grep { !$s{$_} } split), "\\n" }\n',
            "p/lib/Text/Mine.pm": "package Text::Mine; sub f { join '+', @_ } 1;\n",
        },
    ),
    "perl that skips a header": ("perl -ne 'print uc if $. > 1'", {}),
    "sed with a range": ("sed -f m.sed", {"m.sed": "1,2d\n/^77 /r stop.txt\n"}),
    "jq with a module": (
        "jq -R -r -L . -f m.jq",
        {"m.jq": 'include "words"; first_word + " " + env.REGION\n',
         "words.jq": 'def first_word: split(" ")[0];\n'},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", JOBS)
def test_it_gives_the_bytes_of_the_pipeline(desk, host, name):
    mapper, files = JOBS[name]
    for path, text in (SHARED | files).items():
        desk.write(path, text).chmod(0o755)
    words = ["the", "a", "of", "many"]
    rows = "".join(f"{n % 97} {words[n % 4]} and a line of some length\n" for n in range(30_000))
    desk.write("in", "1 heading\n" + rows)
    desk.env |= {"M": mapper, "REGION": "north", "BASH_FUNC_shout%%": "() { tr a-z A-Z; }"}
    job = f'{SSH} -m "$M" -r "uniq -c" -i in hosts.txt'
    if "glob" in name:
        assert "--file data" in desk.fails(job)
        job += " --file data"
    desk.same(job, 'bash -c "$M" < in | sort | uniq -c')
