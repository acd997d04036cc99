/* parquet.h: what parquet_rows.c and the program that it runs, cli/parquet/main.c, agree on. */
#ifndef APT_READERS_PARQUET_H
#define APT_READERS_PARQUET_H

#include "base/buffer.h"
#include "base/text.h"

#define PARQUET_PROGRAM "apt-train-parquet"
#define PARQUET_INPUT "/proc/self/fd/0"
#define DUCKDB_LIBRARY "libduckdb.so"

/* DuckDB holds a few copies of 2048 rows at a time. */
#define MOST_PARQUET_MEMORY (4 * GIB)

enum { PARQUET_LACKS_LIBRARY = 3 }; /* an exit status */

#endif
