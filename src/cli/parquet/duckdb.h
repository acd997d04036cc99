/* duckdb.h: the part of DuckDB's C API that we call. conda-forge's library ships no header.
 * Handles are opaque pointers, and a status of 0 is success. */
#ifndef APT_CLI_PARQUET_DUCKDB_H
#define APT_CLI_PARQUET_DUCKDB_H

#include <stdint.h>

struct duckdb_result {
    uint64_t opaque[6];
};

/* An element of a VARCHAR vector. */
union duckdb_string {
    struct {
        uint32_t length;
        char text[12]; /* if it fits */
    } inlined;
    struct {
        uint32_t length;
        char prefix[4];
        const char *text;
    } pointed;
};

int duckdb_create_config(void **config);
int duckdb_set_config(void *config, const char *name, const char *value);
int duckdb_open_ext(const char *path, void **database, void *config, char **error);
int duckdb_connect(void *database, void **connection);
int duckdb_prepare(void *connection, const char *query, void **statement);
const char *duckdb_prepare_error(void *statement);
int duckdb_bind_varchar(void *statement, uint64_t number, const char *text);
int duckdb_execute_prepared_streaming(void *statement, struct duckdb_result *result);
const char *duckdb_result_error(struct duckdb_result *result);
void *duckdb_fetch_chunk(struct duckdb_result result); /* NULL at the end, and after an error */
uint64_t duckdb_data_chunk_get_size(void *chunk);
void *duckdb_data_chunk_get_vector(void *chunk, uint64_t column);
void *duckdb_vector_get_data(void *vector);
void duckdb_destroy_data_chunk(void **chunk);

/* clang-format off */
#define DUCKDB_FUNCTIONS(X) \
    X(duckdb_create_config) X(duckdb_set_config) X(duckdb_open_ext) X(duckdb_connect) \
    X(duckdb_prepare) X(duckdb_prepare_error) X(duckdb_bind_varchar) \
    X(duckdb_execute_prepared_streaming) X(duckdb_result_error) X(duckdb_fetch_chunk) \
    X(duckdb_data_chunk_get_size) X(duckdb_data_chunk_get_vector) X(duckdb_vector_get_data) \
    X(duckdb_destroy_data_chunk)
/* clang-format on */

#endif
