# Included by the top Makefile.am.
if NCCL
libapt_a_SOURCES += src/comm/nccl.c
else
libapt_a_SOURCES += src/comm/no_nccl.c
endif

if CUDA
libapt_a_SOURCES += $(cuda_host_sources)
# The kernels stand apart, so that the tests can link an emulation in their place.
cuda_kernels = libkernels.a
noinst_LIBRARIES += libkernels.a
libkernels_a_SOURCES = $(cuda_kernel_sources)
else
libapt_a_SOURCES += src/backend/cuda/no_cuda.c
endif

# The headers shared with C leave members out of initialisers, and have compound literals.
nvcc_flags = -std=c++17 --extended-lambda --threads 0 -Xptxas --warn-on-spills \
	-Xcompiler -Wall,-fno-exceptions,-Wno-missing-field-initializers,-Wno-narrowing $(WERROR_NVCCFLAGS)

SUFFIXES = .cu
.cu.o:
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(NVCC) -I$(srcdir)/src $(nvcc_flags) $(CUDA_ARCHITECTURES) \
		$(NVCCFLAGS) -c -o $@ $<

# Automake tracks no headers for a suffix that it does not know.
$(libkernels_a_OBJECTS): src/backend/cuda/kernels/chunks.cuh src/backend/cuda/kernels/reductions.cuh \
	src/backend/cuda/kernels/dropout.cuh src/backend/cuda/state.h src/backend/cuda/attention.h \
	src/backend/backend.h src/backend/gpu.h src/backend/product.h src/graph/op.h src/graph/graph.h \
	src/graph/axes.h src/graph/placement.h src/graph/shape.h src/base/box.h src/base/dtype.h src/base/random.h
