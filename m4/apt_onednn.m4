# APT_CHECK_ONEDNN: sets have_onednn, ONEDNN_LIBS and the conditional ONEDNN.
AC_DEFUN([APT_CHECK_ONEDNN], [
  AC_ARG_WITH([onednn],
    [AS_HELP_STRING([--without-onednn], [use only the built-in matrix products])])
  have_onednn=no
  AS_IF([test "$with_onednn" != no], [
    AC_CHECK_HEADER([oneapi/dnnl/dnnl.h], [
      AC_CHECK_LIB([dnnl], [dnnl_primitive_execute], [have_onednn=yes ONEDNN_LIBS=-ldnnl])])])
  AS_IF([test "$with_onednn$have_onednn" = yesno], [AC_MSG_ERROR([oneDNN is missing])])
  AC_SUBST([ONEDNN_LIBS])
  AM_CONDITIONAL([ONEDNN], [test "$have_onednn" = yes])
])
