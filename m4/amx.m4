# APT_CHECK_AMX: sets the conditional AMX, and HAVE_AMX, if the assembler knows those instructions.
# It links, since under -flto nothing is assembled before that.
AC_DEFUN([APT_CHECK_AMX], [
  have_amx=no
  AS_IF([test "$host_cpu" = x86_64], [
    AC_MSG_CHECKING([whether the assembler knows AMX])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([], [[__asm__("tdpbf16ps %tmm2, %tmm1, %tmm0");]])],
      [have_amx=yes; AC_DEFINE([HAVE_AMX])])
    AC_MSG_RESULT([$have_amx])
    AS_IF([test "$have_amx" = no],
      [AC_MSG_WARN([matrix products will not use AMX, which needs binutils 2.36 or later])])])
  AM_CONDITIONAL([AMX], [test "$have_amx" = yes])
])
