PYTHON ?= python3
EXTRAS ?= test

.PHONY: demo test lint man benchmark

# Counts the words of the manual, and checks the result against the pipeline.
demo: .venv/ready
	cat docs/*.md | .venv/bin/mr-master -m examples/wordcount/map.sh -r examples/wordcount/reduce.py > .venv/counts
	cat docs/*.md | examples/wordcount/map.sh | LC_ALL=C sort | examples/wordcount/reduce.py | cmp - .venv/counts
	.venv/bin/mr-shuffle -k2,2nr .venv/counts | head -n 5

test: .venv/ready
	.venv/bin/pytest -n 5 --dist worksteal

lint: .venv/ready
	.venv/bin/pip install --quiet --editable '.[lint]'
	.venv/bin/ruff check . bin/*
	.venv/bin/ruff format --check . bin/*
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

man: .venv/ready
	.venv/bin/python man/update.py

benchmark: .venv/ready
	.venv/bin/pip install --quiet --editable '.[benchmark]'
	.venv/bin/python benchmark/run.py

.venv/ready: setup.cfg setup.py $(wildcard unixmr/runtime/sort/native/* unixmr/runtime/file_access_watcher/*.c)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
