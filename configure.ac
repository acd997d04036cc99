AC_PREREQ([2.69])
AC_INIT([apt-train], [0.1.0])
AC_CONFIG_SRCDIR([src/cli/main.c])
AC_CONFIG_AUX_DIR([.build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects -Wall -Werror])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_SUBST([ARFLAGS], [${ARFLAGS-cr}])
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_LN_S
AC_SYS_LARGEFILE
AC_C_BIGENDIAN([AC_MSG_ERROR([the file formats are little-endian, and so must the machine be])],
               [:], [:], [:])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

AC_OPENMP
AS_IF([test -z "$OPENMP_CFLAGS"], [AC_MSG_ERROR([the compiler must support OpenMP])])
APT_ADD_CFLAGS([VECTOR_CFLAGS], [-fvect-cost-model=dynamic -fpeel-loops -funswitch-loops -Wno-pass-failed])
# On Arm, gcc would move a tile's loads up until it had to spill the sums.
AS_IF([test "$host_cpu" = aarch64], [APT_ADD_CFLAGS([NEON_CFLAGS], [-fno-schedule-insns])])
AC_SEARCH_LIBS([exp], [m])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])
# libcurl is loaded only for a download, so it is not linked.
AC_CHECK_HEADER([curl/curl.h], [], [AC_MSG_ERROR([the libcurl headers are missing])])
AC_CHECK_HEADER([Random123/philox.h], [], [AC_MSG_ERROR([the Random123 headers are missing])])
PKG_CHECK_MODULES([DEPS], [libconfig >= 1.5 jansson >= 2.11 libxxhash >= 0.8 libutf8proc hwloc
                           libpcre2-8 libarchive zlib nettle])
APT_CHECK_MPI
APT_CHECK_AMX
APT_CHECK_ONEDNN
APT_CHECK_CUDA
APT_CHECK_DUCKDB

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AC_CHECK_PROG([have_bats], [bats], [yes], [no])
AM_CONDITIONAL([CAN_TEST], [test "$have_cmocka$have_bats" = yesyes])

AC_CHECK_LIB([blas], [sgemm_], [have_blas=yes], [have_blas=no])
AM_CONDITIONAL([EMULATOR], [test "$have_cmocka$have_bats$have_nccl$have_blas$host_cpu" = yesyesyesyesx86_64])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror WERROR_NVCCFLAGS="-Werror all-warnings"])
AC_SUBST([WERROR_NVCCFLAGS])
AC_SUBST([WERROR_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
