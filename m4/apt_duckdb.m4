# APT_CHECK_DUCKDB: sets DUCKDB_DIR to the folder that holds libduckdb.so, or to nothing. The
# library is loaded at run time, so the build needs none.
AC_DEFUN([APT_CHECK_DUCKDB], [
  AC_ARG_WITH([duckdb],
    [AS_HELP_STRING([--with-duckdb=DIR],
      [where libduckdb is installed, for Parquet (default: $APT_TRAIN_DUCKDB, or build-duckdb in the sources)])])
  AS_CASE([$with_duckdb], [""|yes], [duckdb_prefix=${APT_TRAIN_DUCKDB:-$srcdir/build-duckdb}],
          [duckdb_prefix=$with_duckdb])
  DUCKDB_DIR=
  for folder in "$duckdb_prefix" "$duckdb_prefix/lib"; do
    AS_IF([test -e "$folder/libduckdb.so"], [DUCKDB_DIR=$(cd "$folder" && pwd)])
  done
  AS_IF([test -z "$DUCKDB_DIR" && test "${with_duckdb:-no}" != no],
        [AC_MSG_ERROR([there is no libduckdb.so in $duckdb_prefix])])
  AC_SUBST([DUCKDB_DIR])
])
