/*
 * main.c: apt-train-parquet COLUMN... <FILE, which readers/parquet_rows.c runs.
 *
 * It prints the number of rows, and then each as a line of JSON. Columns such as images and
 * embeddings are not read, and are null, unless they are named. After a failure, the reason is on
 * standard error.
 *
 * It is a program of its own since libduckdb needs a newer libstdc++ than oneDNN and CUDA may have
 * loaded. That also bounds what a damaged file can do.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/parquet/duckdb.h"
#include "os/library.h"
#include "readers/parquet.h"

/* The file has no name here, so none can be taken for a glob, a URL or a partition. */
#define TABLE "read_parquet('" PARQUET_INPUT "')"
#define TABLE_AS_TEXT "read_parquet('" PARQUET_INPUT "', binary_as_string = true)"

static struct {
    DUCKDB_FUNCTIONS(FUNCTION_MEMBER)
} functions;

struct session {
    struct arena arena;
    void *connection;
    name_list taken;
    struct error err;
};

typedef int take_fn(struct session *session, struct document text);

static int open_database(struct session *s)
{
    static const char *const settings[][2] = {
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"enable_external_file_cache", "false"}, /* it would grow with the file */
        {"preserve_insertion_order", "true"},
        {"temp_directory", ""},
        {"threads", "1"},
    };
    void *config, *database;
    char *problem = NULL;

    functions.duckdb_create_config(&config);
    for (int i = 0; i < COUNT(settings); i++)
        functions.duckdb_set_config(config, settings[i][0], settings[i][1]);
    if (functions.duckdb_open_ext(NULL, &database, config, &problem) != 0 ||
        functions.duckdb_connect(database, &s->connection) != 0)
        return FAIL(&s->err, NOWHERE, "DuckDB does not start: %s", problem ? problem : "no memory");
    return 0;
}

static int take_chunk(struct session *s, void *chunk, take_fn *take)
{
    const union duckdb_string *strings =
        functions.duckdb_vector_get_data(functions.duckdb_data_chunk_get_vector(chunk, 0));
    uint64_t count = functions.duckdb_data_chunk_get_size(chunk);

    for (const union duckdb_string *string = strings; string < strings + count; string++) {
        uint32_t length = string->inlined.length;
        bool is_inlined = length <= sizeof string->inlined.text;

        TRY(take(s,
                 (struct document){.text = is_inlined ? string->inlined.text : string->pointed.text,
                                   .size = length}));
    }
    return 0;
}

/* The query's first column is text, and never null. */
static int query(struct session *s, const char *sql, name_list parameters, take_fn *take)
{
    struct duckdb_result result;
    void *statement, *chunk;

    if (functions.duckdb_prepare(s->connection, sql, &statement) != 0)
        return FAIL(&s->err, NOWHERE, "%s", functions.duckdb_prepare_error(statement));
    EACH (parameter, parameters)
        functions.duckdb_bind_varchar(statement, (uint64_t)parameter_index + 1, parameter);
    if (functions.duckdb_execute_prepared_streaming(statement, &result) == 0)
        while ((chunk = functions.duckdb_fetch_chunk(result))) {
            TRY(take_chunk(s, chunk, take));
            functions.duckdb_destroy_data_chunk(&chunk);
        }

    const char *problem = functions.duckdb_result_error(&result);
    return problem ? FAIL(&s->err, NOWHERE, "%s", problem) : 0;
}

static int keep(struct session *s, struct document text)
{
    PUSH(&s->arena, s->taken, arena_strndup(&s->arena, text.text, (size_t)text.size));
    return 0;
}

/* A part of each column's description: "column_name" or "column_type". */
static int describe(struct session *s, const char *part, name_list *texts)
{
    s->taken = (name_list){0};
    TRY(query(s, arena_printf(&s->arena, "SELECT %s FROM (DESCRIBE FROM " TABLE ")", part),
              (name_list){0}, keep));
    *texts = s->taken;
    return 0;
}

static int print_line(struct session *s, struct document text)
{
    if (text.size > MOST_TEXT_BYTES)
        return FAIL(&s->err, NOWHERE, "a row has over %s, which is the limit",
                    format_bytes(MOST_TEXT_BYTES).text);
    if (fwrite(text.text, 1, (size_t)text.size, stdout) < (size_t)text.size || putchar('\n') == EOF)
        return FAIL(&s->err, NOWHERE, "cannot write to standard output");
    return 0;
}

static bool is_bulk(const char *type)
{
    return strstr(type, "BLOB") || strstr(type, "FLOAT[") || strstr(type, "DOUBLE[");
}

static int print_rows(struct session *s, name_list wanted)
{
    name_list names, types, members = {0};

    TRY(open_database(s));
    TRY(query(s, "SELECT count(*)::VARCHAR FROM " TABLE, (name_list){0}, print_line));
    TRY(describe(s, "column_name", &names));
    TRY(describe(s, "column_type", &types));
    for (int i = 0; i < MIN(names.count, types.count); i++)
        PUSH(&s->arena, members,
             is_bulk(types.at[i]) && !names_hold(wanted, names.at[i])
                 ? arena_printf(&s->arena, "$%d::VARCHAR, NULL", i + 1)
                 : arena_printf(&s->arena, "$%d::VARCHAR, #%d", i + 1, i + 1));
    return query(s,
                 arena_printf(&s->arena, "SELECT json_object(%s) FROM " TABLE_AS_TEXT,
                              join_texts(&s->arena, members, ", ")),
                 names, print_line);
}

/* On top of what is mapped at the start, which under a sanitizer is terabytes. */
static void limit_memory(void)
{
    FILE *sizes = fopen("/proc/self/statm", "re");
    char pages[32] = "";
    struct rlimit limit;

    if (sizes && fgets(pages, sizeof pages, sizes) && getrlimit(RLIMIT_DATA, &limit) == 0) {
        rlim_t mapped = strtoull(pages, NULL, 10) * (rlim_t)getpagesize();

        limit.rlim_cur = MIN(limit.rlim_cur, mapped + MOST_PARQUET_MEMORY);
        setrlimit(RLIMIT_DATA, &limit);
    }
    if (sizes)
        fclose(sizes);
}

int main(int argc, char **argv)
{
    const struct symbol symbols[] = {DUCKDB_FUNCTIONS(FUNCTION_SYMBOL)};
    struct session session = {0};
    int status = 0;

    limit_memory();
    if (argc < 2) {
        fputs("apt-train runs this program to read Parquet files; see apt-train-data(7)\n", stderr);
        return EXIT_FAILURE;
    }
    if (library_load(DUCKDB_LIBRARY, "/usr/local/lib", symbols, COUNT(symbols), &session.err) != 0)
        status = PARQUET_LACKS_LIBRARY;
    else if (print_rows(&session, (name_list){.at = (const char **)argv + 1, .count = argc - 1}) !=
             0)
        status = EXIT_FAILURE;
    fputs(session.err.message, stderr);
    fflush(stdout);
    _exit(status); /* the database is in memory only, so nothing needs closing */
}
