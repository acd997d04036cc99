# Included by the top Makefile.am.
EXTRA_DIST += tests/cases tests/cli tests/long tests/hub tests/bench

# A folder that is listed whole brings along what was built in it.
dist-hook:
	find $(distdir)/tests \( -name .deps -o -name .dirstamp -o -name '*.o' -o -name '*.o.d' \
	-o -name __pycache__ \) -prune -exec rm -rf {} +

check_PROGRAMS =
if CAN_TEST
check_PROGRAMS += unit-tests random-layouts
test_support = tests/support/fixture.c tests/support/fixture.h tests/support/trial_ops.c \
	tests/support/trial_ops.h
test_ldflags = -Wl,--wrap=layer_kind_at,--wrap=reference_kernel
test_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/tests $(CMOCKA_CFLAGS)

amx_emulator = tests/support/amx_emulator.c tests/support/amx_emulator.h

unit_tests_SOURCES = $(test_support) $(amx_emulator) $(unit_sources)
unit_tests_CPPFLAGS = $(test_cppflags)
unit_tests_LDFLAGS = $(test_ldflags) -Wl,--wrap=calloc,--wrap=cpu_has_amx
unit_tests_LDADD = $(LDADD) $(CMOCKA_LIBS)

random_layouts_SOURCES = $(test_support) tests/layouts/draw.c tests/layouts/draw.h \
	tests/layouts/exact.c tests/layouts/exact.h tests/layouts/faults.c tests/layouts/faults.h \
	tests/layouts/general.c tests/layouts/main.c tests/layouts/model.c tests/layouts/writer.c \
	tests/layouts/writer.h
random_layouts_CPPFLAGS = $(test_cppflags)
random_layouts_LDFLAGS = $(test_ldflags) -Wl,--wrap=leaves_assign,--wrap=hf_model_match

# A job spends much of its time in waiting for its launcher and its peers, so each core takes two
# files. Bats needs GNU parallel for that; BATS_FLAGS= runs one file at a time.
BATS_FLAGS = --jobs $$((2 * $$(nproc))) --no-parallelize-within-files
bats = SOURCE=$(abs_srcdir) BUILD=$(abs_builddir) bats
tested = $(bin_PROGRAMS) $(check_PROGRAMS) $(configs_DATA) all-local

# Under make -j these run beside Bats, so their output is held back.
check-unit: $(tested)
	SOURCE=$(abs_srcdir) HF_HUB_OFFLINE=1 OMP_WAIT_POLICY=passive ./unit-tests \
	>unit-tests.log 2>&1 || { cat unit-tests.log; exit 1; }
	@tail -n 2 unit-tests.log

# ALSO names further Bats files, which start first.
check-cli: $(tested)
	$(bats) $(BATS_FLAGS) $(ALSO) $(srcdir)/tests/cli

# Some take most of the memory, so they run one at a time.
check-long: $(tested)
	$(bats) $(srcdir)/tests/long
else
check-unit check-cli check-long:
	@echo "The tests need cmocka and Bats; install them and configure again." >&2; exit 1
endif

.PHONY: check-unit check-cli check-long
check-local: check-unit check-cli
CLEANFILES += unit-tests.log

# PYTHON must have PyTorch and transformers. BENCH picks cases and rounds: BENCH="tiny small:dp --rounds 1".
PYTHON = python3
EXTRA_PROGRAMS = fma-peak
fma_peak_SOURCES = tests/bench/fma_peak.c
fma_peak_CFLAGS = $(AM_CFLAGS) -march=native -ffp-contract=fast
fma_peak_LDADD =
CLEANFILES += fma-peak

.PHONY: bench bench-growth
bench: all fma-peak
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/speed.py . $(BENCH)
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/ratios.py .
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/finetune.py \
		./apt-train $(FINETUNE)
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/generate.py ./apt-train
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/families.py ./apt-train
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/experts.py ./apt-train
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/context.py .
	test -n "$(BENCH)" || PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/exact.py .
	test -n "$(BENCH)" || $(MAKE) bench-growth

# This part needs no PyTorch. GROWTH picks rows and rounds: GROWTH="blocks --rounds 1".
bench-growth: all
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/growth.py . $(GROWTH)

# clang-tidy on each C file that this configuration can compile. .clang-tidy explains TIDY_NODES.
tidy_sources = $(libapt_a_SOURCES) $(isa_sources) $(apt_train_SOURCES) $(unit_tests_SOURCES) \
	$(apt_train_parquet_SOURCES) \
	$(random_layouts_SOURCES) $(apt_train_faulty_SOURCES) $(tests_apt_train_emulated_SOURCES) \
	$(cudnn_accepts_SOURCES) $(fma_peak_SOURCES) $(configs_draw_points_SOURCES) \
	$(configs_draw_shapes_SOURCES)

tidy_each = grep '\.c$$' | sort -u | \
	xargs -P "$$(getconf _NPROCESSORS_ONLN)" -I FILE clang-tidy --quiet FILE \
	-- -std=c11 -fopenmp -fno-caret-diagnostics -D_GNU_SOURCE -DDATA_DIR='""' -DPACKAGE_VERSION='""' \
	$${TIDY_NODES:+-Xclang -analyzer-config -Xclang max-nodes=$$TIDY_NODES} \
	-Isrc -Itests $(CUDA_CPPFLAGS) $$(echo $(MPI_CFLAGS) | sed 's/-I/-isystem /g')

.PHONY: tidy
tidy:
	cd $(srcdir) && printf '%s\n' $(tidy_sources) tests/fuzz/*.c src/*/no_*.c src/*/*/no_*.c | \
	$(tidy_each)
if AMX
	cd $(srcdir) && printf '%s\n' $(amx_sources) src/backend/cpu/processor.c $(amx_emulator) | \
	$(tidy_each) -DBUILD_AVX512 -DHAVE_AMX -march=skylake-avx512
endif
