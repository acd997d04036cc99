# APT_ADD_CFLAGS(VARIABLE, FLAGS): sets VARIABLE to those of the flags that the compiler takes.
AC_DEFUN([APT_ADD_CFLAGS], [
  apt_saved_cflags=$CFLAGS
  for apt_flag in $2; do
    AC_MSG_CHECKING([whether $CC takes $apt_flag])
    CFLAGS="$apt_saved_cflags -Werror $apt_flag"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM()], [$1="$$1 $apt_flag" apt_taken=yes], [apt_taken=no])
    AC_MSG_RESULT([$apt_taken])
  done
  CFLAGS=$apt_saved_cflags
  AC_SUBST([$1])
])
