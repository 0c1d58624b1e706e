"""Print the one column of a DuckDB query over `lines`, which has a row for each line of a file.

usage: duck.py FILE QUERY
"""

import sys

import duckdb

AS_IT_IS = "delim '\x01', quote '', escape '', header false"

if __name__ == "__main__":
    path, query = sys.argv[1:]
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    database.read_csv(
        path, columns={"line": "VARCHAR"}, sep="\x01", quotechar="", header=False, auto_detect=False
    ).create_view("lines")
    database.execute(
        f"COPY ({query}) TO '/dev/stdout' (format csv, {AS_IT_IS}, use_tmp_file false)"
    )
