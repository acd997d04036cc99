# APT_CHECK_MPI: sets MPI_CFLAGS and MPI_LIBS, unless the user has.
# A compiler that is itself an MPI wrapper (CC=mpicc) needs neither.
AC_DEFUN([APT_CHECK_MPI], [
  AC_CHECK_FUNC([MPI_Iallreduce], [], [
    PKG_CHECK_MODULES([MPI], [ompi-c], [], [
      PKG_CHECK_MODULES([MPI], [mpich], [], [
        AC_MSG_ERROR([MPI 3 is missing; install Open MPI, or configure with CC=mpicc])])])])
])
