AM_CPPFLAGS = -I$(srcdir)/src -D_GNU_SOURCE -DDATA_DIR='"$(pkgdatadir)"' $(DEPS_CFLAGS) \
	$(MPI_CFLAGS) $(CUDA_CPPFLAGS)
# train.exact needs the compiler to fuse no multiplication and addition of its own accord.
AM_CFLAGS = -std=c11 -ffp-contract=off $(OPENMP_CFLAGS) -Wall -Wextra -Wshadow -Wconversion \
	-Wno-sign-conversion -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 $(WERROR_CFLAGS)
# A char is signed everywhere, as it is on x86-64, so that text hashes and sorts alike.
if !X86_64
AM_CFLAGS += -fsigned-char
endif

include files.mk

bin_PROGRAMS = apt-train
LDADD = $(host_libraries) $(cuda_kernels) libapt.a $(CUDA_LIBS) $(system_libraries)
system_libraries = $(DEPS_LIBS) $(MPI_LIBS) $(ONEDNN_LIBS)

# It links no library that could bring a libstdc++ before libduckdb brings its own.
bin_PROGRAMS += apt-train-parquet
apt_train_parquet_SOURCES = src/cli/parquet/duckdb.h src/cli/parquet/main.c
apt_train_parquet_LDADD = libapt.a
EXTRA_apt_train_DEPENDENCIES = apt-train-parquet$(EXEEXT)

isa_libraries = libbaseline.a
noinst_LIBRARIES = libapt.a $(isa_libraries)
host_libraries = libapt.a $(isa_libraries) libapt.a
libapt_a_SOURCES = $(common_sources)
include src/backend/cuda/local.mk
if ONEDNN
libapt_a_SOURCES += src/backend/cpu/onednn.c
else
libapt_a_SOURCES += src/backend/cpu/no_onednn.c
endif

# The kernels are built once for each instruction set. Automake puts the user's CFLAGS last, where
# -O2 would override -O3, so the loop optimisations are named one by one.
isa_cflags = $(AM_CFLAGS) -ftree-vectorize -fno-math-errno -fno-trapping-math $(VECTOR_CFLAGS)
libbaseline_a_SOURCES = $(isa_sources)
# The baseline does not run train.exact, and may fuse wherever the processor can.
libbaseline_a_CFLAGS = $(isa_cflags) -ffp-contract=fast
if X86_64
isa_libraries += libavx2.a libavx512.a
libavx2_a_SOURCES = $(isa_sources)
libavx2_a_CFLAGS = $(isa_cflags) -DBUILD_AVX2 -mavx2 -mfma -mf16c -mtune=haswell
libavx512_a_SOURCES = $(isa_sources)
if AMX
libavx512_a_SOURCES += $(amx_sources)
endif
libavx512_a_CFLAGS = $(isa_cflags) -DBUILD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl \
	-mfma -mf16c -mtune=skylake-avx512 -mprefer-vector-width=512
endif
if AARCH64
isa_libraries += libneon.a
libneon_a_SOURCES = $(isa_sources)
libneon_a_CFLAGS = $(isa_cflags) -DBUILD_NEON $(NEON_CFLAGS)
endif

nobase_dist_pkgdata_DATA = $(model_files) $(config_files) configs/pirate.jsonl
EXTRA_DIST = bootstrap HACKING.md

# The examples' data is made here, so that they need no download. It is not made in configs, where
# another build would find the links that bootstrap leaves in the source tree, and make none.
configsdir = $(pkgdatadir)/configs
configs_DATA = examples/corpus.txt examples/points.safetensors examples/shapes.safetensors
noinst_PROGRAMS = configs/draw-points configs/draw-shapes
configs_draw_points_SOURCES = configs/draw_points.c
configs_draw_shapes_SOURCES = configs/draw_shapes.c
corpus_sources = $(dist_man_MANS) $(common_sources) $(isa_sources) $(apt_train_SOURCES)
CLEANFILES = $(configs_DATA)

examples/corpus.txt: $(corpus_sources)
	$(AM_V_GEN)$(MKDIR_P) examples && (cd $(srcdir) && cat $(corpus_sources)) >$@.partial && \
	mv $@.partial $@

examples/points.safetensors: configs/draw-points$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) examples && configs/draw-points $@

examples/shapes.safetensors: configs/draw-shapes$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) examples && configs/draw-shapes $@

# An uninstalled binary finds the models, the machine descriptions and libduckdb through links
# beside it.
all-local:
	@test -e source || $(LN_S) $(srcdir) source
	@test -e tests/source || { $(MKDIR_P) tests && $(LN_S) ../source tests/source; }
	@test -z "$(DUCKDB_DIR)" || ln -sfn "$(DUCKDB_DIR)" duckdb

distclean-local:
	@rm -f source tests/source duckdb

EXTRA_DIST += src/cli/completion.bash
completiondir = $(datadir)/bash-completion/completions

install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(completiondir)"
	$(INSTALL_DATA) $(srcdir)/src/cli/completion.bash "$(DESTDIR)$(completiondir)/apt-train"

# An installed one has a copy of libduckdb, and of the libraries that it needs from its folder.
duckdbdir = $(bindir)/../lib/apt-train

install-exec-local:
	test -z "$(DUCKDB_DIR)" || { $(MKDIR_P) "$(DESTDIR)$(duckdbdir)" && cd "$(DUCKDB_DIR)" && \
	for name in libduckdb.so $$(ldd ./libduckdb.so | awk '{ print $$1 }' | grep '^lib'); do \
	test ! -e $$name || $(INSTALL_DATA) $$name "$(DESTDIR)$(duckdbdir)" || exit; done; }

uninstall-local:
	rm -rf "$(DESTDIR)$(duckdbdir)"
	rm -f "$(DESTDIR)$(completiondir)/apt-train"

include src/report/local.mk
include tests/local.mk
include tests/emulated/local.mk
include tests/faults/local.mk
include tests/fuzz/local.mk
include tests/peers/local.mk
