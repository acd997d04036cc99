AM_CPPFLAGS = -I$(srcdir)/src -D_GNU_SOURCE -DMODELS_DIR='"$(modelsdir)"' $(DEPS_CFLAGS) \
	$(MPI_CFLAGS)
# Members that an initialiser leaves out are meant to be zero.
AM_CFLAGS = -std=c11 $(OPENMP_CFLAGS) -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion \
	-Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 -Wno-missing-field-initializers \
	$(WERROR_CFLAGS)

bin_PROGRAMS = apt-train
apt_train_SOURCES = \
	src/cli/arguments.c src/cli/cli.h src/cli/eval.c src/cli/inspect.c src/cli/main.c \
	src/cli/plan.c src/cli/sample.c src/cli/train.c
LDADD = $(noinst_LIBRARIES) $(DEPS_LIBS) $(MPI_LIBS) $(ONEDNN_LIBS)

noinst_LIBRARIES = libapt.a libbaseline.a
libapt_a_SOURCES = \
	src/base/arena.c src/base/arena.h src/base/base.h src/base/box.c src/base/box.h \
	src/base/clock.h src/base/dtype.h src/base/error.c src/base/error.h src/base/file.c \
	src/base/file.h src/base/random.c src/base/random.h src/base/text.c src/base/text.h \
	src/config/config.c src/config/config.h src/config/expr.c src/config/expr.h \
	src/config/key_value.c src/config/keys.c src/config/keys.h src/config/mend.c \
	src/config/mend.h src/config/setting.c src/config/setting.h src/config/typed.c \
	src/graph/graph.c src/graph/graph.h src/graph/op.c src/graph/op.h src/graph/placement.c \
	src/graph/placement.h src/graph/rules.c src/graph/rules.h src/graph/shape.c \
	src/graph/shape.h \
	src/ops/activation.c src/ops/attention.c src/ops/builder.c src/ops/builder.h \
	src/ops/cross_entropy.c src/ops/dropout.c src/ops/elementwise.c src/ops/embedding.c \
	src/ops/kinds.c src/ops/linear.c src/ops/mean.c src/ops/mse.c src/ops/norm.c src/ops/ops.h \
	src/ops/plumbing.c src/ops/position.c src/ops/rope.c \
	src/cost/cost.c src/cost/cost.h \
	src/model/build.c src/model/model.h src/model/shard.c src/model/shard.h src/model/source.c \
	src/passes/autodiff.c src/passes/autodiff.h src/passes/fusion.c src/passes/fusion.h \
	src/passes/precision.c src/passes/precision.h src/passes/recompute.c \
	src/passes/recompute.h \
	src/parallel/complete.c src/parallel/complete.h src/parallel/granule.c \
	src/parallel/granule.h src/parallel/layout.c src/parallel/layout.h src/parallel/reshard.c \
	src/parallel/reshard.h src/parallel/route.c src/parallel/route.h src/parallel/sync.c \
	src/parallel/sync.h \
	src/pipeline/cuts.c src/pipeline/cuts.h src/pipeline/partition.c src/pipeline/partition.h \
	src/pipeline/program.c src/pipeline/program.h src/pipeline/schedule.c \
	src/pipeline/schedule.h src/pipeline/simulate.c src/pipeline/timeline.c \
	src/pipeline/timeline.h src/pipeline/verify.c \
	src/plan/choose.c src/plan/compile.c src/plan/estimate.c src/plan/estimate.h \
	src/plan/memplan.c src/plan/memplan.h src/plan/pack.c src/plan/pack.h src/plan/plan.h \
	src/backend/backend.h \
	src/backend/ref/attention.c src/backend/ref/element.h src/backend/ref/layers.c \
	src/backend/ref/losses.c src/backend/ref/pointwise.c src/backend/ref/ref.c \
	src/backend/ref/ref.h \
	src/backend/cpu/cpu.c src/backend/cpu/cpu.h src/backend/cpu/onednn.h \
	src/backend/cpu/state.h \
	src/comm/comm.h src/comm/mpi.c \
	src/store/manifest.c src/store/manifest.h src/store/pieces.c src/store/pieces.h \
	src/store/run_folder.c src/store/run_folder.h src/store/safetensors.h \
	src/store/safetensors_read.c src/store/safetensors_write.c \
	src/data/dataset.c src/data/dataset.h src/data/sampler.c src/data/source.c \
	src/data/source.h src/data/source_list.c src/data/tokenizer.c src/data/tokenizer.h \
	src/report/fold.c src/report/fold.h src/report/metrics.c src/report/metrics.h \
	src/report/progress.c src/report/progress.h src/report/show.h src/report/show_estimates.c \
	src/report/show_graph.c src/report/trace.c src/report/trace.h \
	src/runtime/checkpoint.c src/runtime/checkpoint.h src/runtime/executor.c \
	src/runtime/executor.h src/runtime/feed.c src/runtime/feed.h src/runtime/generate.c \
	src/runtime/generate.h src/runtime/identity.c src/runtime/identity.h src/runtime/job.c \
	src/runtime/job.h src/runtime/optimizer.c src/runtime/optimizer.h src/runtime/resources.c \
	src/runtime/resources.h src/runtime/stop.c src/runtime/stop.h src/runtime/train.c \
	src/runtime/train.h src/runtime/train_prepare.c src/runtime/transfer.c \
	src/runtime/transfer.h src/runtime/weights.c src/runtime/weights.h
if ONEDNN
libapt_a_SOURCES += src/backend/cpu/onednn.c
else
libapt_a_SOURCES += src/backend/cpu/no_onednn.c
endif

# The kernels are built once for each instruction set. Automake puts the user's CFLAGS last, where
# -O2 would override -O3, so the loop optimisations are named one by one.
isa_sources = \
	src/backend/cpu/isa/attention.c src/backend/cpu/isa/convert.c \
	src/backend/cpu/isa/functions.h src/backend/cpu/isa/gemm.c src/backend/cpu/isa/isa.h \
	src/backend/cpu/isa/losses.c src/backend/cpu/isa/norms.c src/backend/cpu/isa/pack.c \
	src/backend/cpu/isa/pointwise.c src/backend/cpu/isa/products.c src/backend/cpu/isa/table.c \
	src/backend/cpu/isa/tables.c src/backend/cpu/isa/tile.h src/backend/cpu/isa/updates.c
isa_cflags = $(AM_CFLAGS) -ftree-vectorize -fno-math-errno -fno-trapping-math -ffp-contract=fast \
	$(VECTOR_CFLAGS)
libbaseline_a_SOURCES = $(isa_sources)
libbaseline_a_CFLAGS = $(isa_cflags)
if X86_64
noinst_LIBRARIES += libavx2.a libavx512.a
libavx2_a_SOURCES = $(isa_sources)
libavx2_a_CFLAGS = $(isa_cflags) -DBUILD_AVX2 -mavx2 -mfma -mf16c -mtune=haswell
libavx512_a_SOURCES = $(isa_sources)
libavx512_a_CFLAGS = $(isa_cflags) -DBUILD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl \
	-mfma -mf16c -mtune=skylake-avx512 -mprefer-vector-width=512
endif

modelsdir = $(pkgdatadir)/models
dist_models_DATA = models/gpt2.cfg models/llama.cfg models/mlp.cfg
dist_man_MANS = man/apt-train.1 man/apt-train.cfg.5 man/apt-train-model.5 man/apt-train-parallel.7
EXTRA_DIST = bootstrap HACKING.md

# The examples' data is made here, so that they need no download. It is not made in configs, where
# another build would find the links that bootstrap leaves in the source tree, and make none.
configsdir = $(pkgdatadir)/configs
dist_configs_DATA = configs/gpt.cfg configs/gpt-2x2x2.cfg configs/mlp.cfg
configs_DATA = examples/corpus.txt examples/points.safetensors
noinst_PROGRAMS = configs/draw-points
configs_draw_points_SOURCES = configs/draw_points.c
corpus_sources = $(dist_man_MANS) $(libapt_a_SOURCES) $(isa_sources) $(apt_train_SOURCES)
CLEANFILES = $(configs_DATA)

examples/corpus.txt: $(corpus_sources)
	$(AM_V_GEN)$(MKDIR_P) examples && (cd $(srcdir) && cat $(corpus_sources)) >$@.partial && \
	mv $@.partial $@

examples/points.safetensors: configs/draw-points$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) examples && configs/draw-points $@

# An uninstalled binary finds the models beside itself.
all-local:
	@test -e models || $(LN_S) $(srcdir)/models models

distclean-local:
	@test ! -L models || rm models

include tests/local.mk
