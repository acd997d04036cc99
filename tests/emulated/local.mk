# Included by the top Makefile.am. None of the programs is installed.
EXTRA_DIST += tests/gpu

if CUDA
noinst_PROGRAMS += beside-waiting
beside_waiting_SOURCES = tests/gpu/beside_waiting.cu
-include $(beside_waiting_OBJECTS:.o=.o.d)
MOSTLYCLEANFILES += $(beside_waiting_OBJECTS:.o=.o.d)
endif

if EMULATOR
check_PROGRAMS += tests/apt-train-emulated cudnn-accepts
tests_apt_train_emulated_SOURCES = tests/emulated/cards.c tests/emulated/cublas.c \
	tests/emulated/cublas_grouped.c \
	tests/emulated/cudnn.c tests/emulated/emulator.h tests/emulated/include/cuda_runtime.h \
	tests/emulated/include/tile_instructions.h tests/emulated/kernels.cc tests/emulated/memory.c \
	tests/emulated/meter.c tests/emulated/nccl.c tests/emulated/streams.c \
	tests/emulated/threads.c tests/faults/calls.c tests/faults/calls.h
tests_apt_train_emulated_CPPFLAGS = -I$(srcdir)/tests/emulated/include -I$(srcdir)/tests $(AM_CPPFLAGS)
tests_apt_train_emulated_CXXFLAGS = -std=c++17 -fno-strict-aliasing -fno-exceptions -Wall \
	-Wno-unknown-pragmas -Wno-attributes $(WERROR_CFLAGS)
# The back end finds the stand-ins with dlsym.
tests_apt_train_emulated_LDFLAGS = $(OPENMP_CFLAGS) -rdynamic -Wl,--wrap=dlopen,--wrap=dlsym \
	-Wl,--wrap=backend_cuda,--wrap=comm_set_step
tests_apt_train_emulated_LDADD = $(apt_train_OBJECTS) $(host_libraries) libapt.a \
	$(system_libraries) -lblas

cudnn_accepts_SOURCES = tests/gpu/cudnn_accepts.c
launch_count = bench-launches
endif

.PHONY: bench-launches
bench: $(launch_count)
bench-launches: all-local tests/apt-train-emulated
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) $(srcdir)/tests/bench/launches.py .

.PHONY: bundle
bundle: all
	$(srcdir)/tests/gpu/bundle $(srcdir) . bundle

clean-local:
	rm -rf bundle bundle.tar.gz
