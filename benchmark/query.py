"""Print the result of one query, as a whole process.

usage: query.py DuckDB|ClickHouse|Polars QUERY
"""

import sys


def duckdb(query: str) -> None:
    import duckdb

    options = "format csv, delim '\t', quote '', escape '', header false, use_tmp_file false"
    duckdb.sql(f"SET enable_progress_bar = false; COPY ({query}) TO '/dev/stdout' ({options})")


def clickhouse(query: str) -> None:
    import chdb

    sys.stdout.buffer.write(chdb.query(query, "TSVRaw").bytes())


def polars(expression: str) -> None:
    import polars

    frame = eval(expression, {"pl": polars})
    frame.sink_csv(sys.stdout.buffer, include_header=False, separator="\t", quote_style="never")


if __name__ == "__main__":
    {"DuckDB": duckdb, "ClickHouse": clickhouse, "Polars": polars}[sys.argv[1]](sys.argv[2])
