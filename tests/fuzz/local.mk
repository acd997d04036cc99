# Included by the top Makefile.am. These link only in the build that tests/fuzz/run configures.
EXTRA_DIST += tests/fuzz/run tests/fuzz/seeds
EXTRA_PROGRAMS += fuzz-config fuzz-safetensors fuzz-manifest fuzz-index fuzz-tokenizer \
	fuzz-template fuzz-row fuzz-text_file
fuzz_support = tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/mutate_json.c
fuzz_libraries = libapt.a $(DEPS_LIBS)

fuzz_config_SOURCES = $(fuzz_support) tests/fuzz/config.c
fuzz_config_LDADD = $(fuzz_libraries)
fuzz_safetensors_SOURCES = $(fuzz_support) tests/fuzz/safetensors.c
fuzz_safetensors_LDADD = $(fuzz_libraries)
fuzz_manifest_SOURCES = $(fuzz_support) tests/fuzz/manifest.c
fuzz_manifest_LDADD = $(fuzz_libraries) $(MPI_LIBS)
fuzz_index_SOURCES = $(fuzz_support) tests/fuzz/index.c
fuzz_index_LDADD = $(fuzz_libraries)
fuzz_tokenizer_SOURCES = $(fuzz_support) tests/fuzz/tokenizer.c
fuzz_tokenizer_LDADD = $(fuzz_libraries)
fuzz_template_SOURCES = $(fuzz_support) tests/fuzz/template.c
fuzz_template_LDADD = $(fuzz_libraries)
fuzz_row_SOURCES = $(fuzz_support) tests/fuzz/row.c
fuzz_row_LDADD = $(fuzz_libraries)
fuzz_text_file_SOURCES = $(fuzz_support) tests/fuzz/text_file.c
fuzz_text_file_LDADD = $(fuzz_libraries)
