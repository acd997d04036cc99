# Included by the top Makefile.am.
if NCCL
libapt_a_SOURCES += src/comm/nccl.c
else
libapt_a_SOURCES += src/comm/no_nccl.c
endif

libapt_a_SOURCES += src/backend/cuda/workspaces.c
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
		$(NVCCFLAGS) -MMD -MP -MT $@ -MF $@.d -c -o $@ $<

# Automake tracks no headers for a suffix that it does not know.
-include $(libkernels_a_OBJECTS:.o=.o.d)
MOSTLYCLEANFILES = $(libkernels_a_OBJECTS:.o=.o.d)
