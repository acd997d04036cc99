/* emulator.h: a GPU made of this process, for tests. The real kernels and host code run on it, over
 * stand-ins for the CUDA runtime, cuBLAS, cuDNN and NCCL that refuse what their manuals forbid.
 * It cannot show speed, a fault in generated code, or a race between blocks.
 *
 * EMULATED_GPUS   how many cards there are; 64 unless set
 * EMULATED_ORDER  which stream runs when several can: kernels-first (the default), transfers-first,
 *                 random, serial (the order of issue, one at a time) or eager
 * EMULATED_FAULT  a fault to plant: barrier, kernel-wait, transfer-wait, transpose, send, mask,
 *                 abort, with which the last member leaves NCCL without a word;
 *                 engine, with which cuDNN has none for over 64 positions; kernel, with which
 *                 cuBLASLt has none for 16 bits; or hang, with which no kernel of ours ends
 * EMULATED_TALLY  a file, to which the flops of cuBLAS's and cuDNN's products are appended,
 *                 with counts of launches, and of products that spare some multiprocessors
 * EMULATED_DRY    if set, launches are counted and not run, and the workspace is a real card's
 * EMULATED_METER  if set too, our own kernels do run, and their bytes are tallied, with copies'
 * EMULATED_PROCESSORS  a card's multiprocessors; 2 unless set
 * EMULATED_MISSING  part of the name of a library that is not to be found, or a function's name
 */
#ifndef APT_TESTS_EMULATED_EMULATOR_H
#define APT_TESTS_EMULATED_EMULATOR_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REQUIRE(condition) ((condition) ? (void)0 : emulator_refuse(__func__, #condition))
void emulator_refuse(const char *function, const char *condition) __attribute__((noreturn));
bool is_planted(const char *fault);
bool is_dry(void);
void tally(const char *library, double flops);
int current_card(void);

/* streams.c. Work runs only when the host waits. `step` is given a copy of the payload, and is
 * called until it gives true. */
void enqueue(cudaStream_t stream, bool (*step)(void *payload), const void *payload, size_t bytes);
/* The same for a kernel, ours or a library's. */
void enqueue_kernel(cudaStream_t stream, bool (*step)(void *payload), const void *payload,
                    size_t bytes);
/* Runs all that can run. */
void streams_advance(void);
/* While waiting for a peer, which may need this core. */
void nap(void);

/* memory.c. The host may touch device memory only while a step has it open. */
enum { PAGE_BYTES = 4096 };
void memory_open(void);
void memory_close(void);
bool is_device_memory(const void *start, size_t bytes);
bool is_pinned_memory(const void *start, size_t bytes);

/* meter.c. The two stand round a kernel, in place of memory_open. */
bool is_metered(void);
void meter_start(void);
void meter_stop(void);

/* threads.c */
extern struct thread_place {
    uint3 thread, block, threads, blocks;
} running;
void run_grid(unsigned blocks, unsigned threads, void (*thread)(const void *),
              const void *arguments);
void block_barrier(void);
float warp_exchange(float value, int lane_mask);

#ifdef __cplusplus
}
#endif

#endif
