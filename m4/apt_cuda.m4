# APT_CHECK_CUDA: sets NVCC, CUDA_CPPFLAGS, CUDA_LIBS and CUDA_ARCHITECTURES, and the conditionals
# CUDA and NCCL. Only the runtime is linked; the libraries are loaded when a GPU is used.
AC_DEFUN([APT_CHECK_CUDA], [
  AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [the CUDA toolkit, with cuDNN's headers (default: if nvcc is found)])])
  AC_ARG_WITH([nccl], [AS_HELP_STRING([--with-nccl@<:@=DIR@:>@], [NCCL (default: if found)])])
  AC_ARG_VAR([NVCC], [the CUDA compiler])
  AC_ARG_VAR([NVCCFLAGS], [its flags])
  AC_ARG_VAR([CUDA_ARCHITECTURES], [the code that it makes; by default PTX, and sm_80 to sm_120])
  : "${NVCCFLAGS=-O2 -lineinfo}"

  cuda_lack=
  AS_CASE([$with_cuda],
    [no], [cuda_lack="it was turned off"],
    [yes|""], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:${CUDA_HOME:-/usr/local/cuda}/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])
  AS_IF([test -z "$cuda_lack$NVCC"], [cuda_lack="nvcc is missing"])
  AS_IF([test -z "$cuda_lack"], [APT_CHECK_CUDA_TOOLKIT])
  AS_IF([test -n "$cuda_lack"], [
    AS_IF([test -n "$with_cuda" && test "$with_cuda" != no],
      [AC_MSG_ERROR([CUDA was asked for, but $cuda_lack])])
    AC_MSG_NOTICE([building without CUDA, as $cuda_lack])
    CUDA_CPPFLAGS= CUDA_LIBS=])

  have_nccl=no
  AS_IF([test -z "$cuda_lack" && test "$with_nccl" != no], [APT_CHECK_NCCL])
  AS_IF([test -n "$with_nccl" && test "$with_nccl$have_nccl" != nono && test "$have_nccl" = no],
    [AC_MSG_ERROR([NCCL was asked for, but ${cuda_lack:-nccl.h is missing}])])
  AC_SUBST([CUDA_CPPFLAGS])
  AC_SUBST([CUDA_LIBS])
  AC_SUBST([CUDA_LIBRARY_DIR])
  AM_CONDITIONAL([CUDA], [test -z "$cuda_lack"])
  AM_CONDITIONAL([NCCL], [test "$have_nccl" = yes])
])

# APT_CUDA_HEADER(HEADER, IF-MISSING)
AC_DEFUN([APT_CUDA_HEADER], [
  apt_saved_cppflags=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
  AC_CHECK_HEADER([$1], [], [$2], [ ])
  CPPFLAGS=$apt_saved_cppflags
])

AC_DEFUN([APT_CHECK_CUDA_TOOLKIT], [
  cuda_root=$(dirname "$(dirname "$NVCC")")
  # Arm servers' files. In a conda or a cross toolkit, include and lib64 do not lead there.
  AS_IF([test "$host_cpu" = aarch64 && test -d "$cuda_root/targets/sbsa-linux"],
    [cuda_root=$cuda_root/targets/sbsa-linux])
  CUDA_LIBRARY_DIR=$cuda_root/lib64
  test -d "$CUDA_LIBRARY_DIR" || CUDA_LIBRARY_DIR=$cuda_root/lib
  test "$cuda_root" = /usr || CUDA_CPPFLAGS="-isystem $cuda_root/include"
  CUDA_CPPFLAGS="$CUDA_CPPFLAGS -DCUDA_LIBRARY_DIR=\\\"$CUDA_LIBRARY_DIR\\\""
  cuda_code=$("$NVCC" --list-gpu-code | grep -Ex 'sm_(80|89|90|100|120)' | tr '\n' ,)
  : "${CUDA_ARCHITECTURES=-arch=compute_80 -code=${cuda_code}compute_80}"
  CUDA_LIBS="-L$CUDA_LIBRARY_DIR -lcudart_static -lrt -lstdc++"
  APT_CUDA_HEADER([cublasLt.h], [cuda_lack="cuBLAS's headers are missing"])
  APT_CUDA_HEADER([curand.h], [cuda_lack="cuRAND's headers are missing"])
  APT_CUDA_HEADER([nvtx3/nvToolsExt.h], [cuda_lack="NVTX's headers are missing"])
  APT_CUDA_HEADER([cudnn_graph.h], [cuda_lack="the headers of cuDNN 9 are missing"])
])

AC_DEFUN([APT_CHECK_NCCL], [
  nccl_library_dir=$CUDA_LIBRARY_DIR
  AS_CASE([$with_nccl], [yes|""], [], [
    CUDA_CPPFLAGS="-isystem $with_nccl/include $CUDA_CPPFLAGS"
    nccl_library_dir=$with_nccl/lib])
  CUDA_CPPFLAGS="$CUDA_CPPFLAGS -DNCCL_LIBRARY_DIR=\\\"$nccl_library_dir\\\""
  have_nccl=yes
  APT_CUDA_HEADER([nccl.h], [have_nccl=no])
  AS_IF([test "$nccl_library_dir" != "$CUDA_LIBRARY_DIR" && test ! -f "$with_nccl/include/nccl.h"],
    [have_nccl=no])
])
