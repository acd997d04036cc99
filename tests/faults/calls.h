/* calls.h: counts the sends, receives and collectives that a rank starts, at MPI's profiling
 * interface. If COUNTED_CALLS names a folder, each rank begins each step by writing the count of
 * the one before to a file there, whose name is the rank. */
#ifndef APT_TESTS_FAULTS_CALLS_H
#define APT_TESTS_FAULTS_CALLS_H

/* For another library's calls. */
void count_call(void);

#endif
