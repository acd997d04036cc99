/* threads.c: a block's threads on fibers. Each runs as far as it can before the next has a turn, so
 * a missing barrier shows. Threads start upward in one block and downward in the next, and leave a
 * barrier in the reverse order of their arrival. One that ends hands its fiber on to the next, so a
 * kernel without barriers never switches. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#include "emulated/emulator.h"

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 * 1024 };

struct thread_place running;

struct fiber {
    void *saved; /* its stack pointer */
    const void *bottom;
    size_t bytes;
    struct fiber *next; /* in the one list that it is on */
};

struct barrier {
    unsigned arrived, generation;
    struct fiber *newest, *oldest; /* that wait */
};

static struct {
    void (*thread)(const void *);
    const void *arguments;
    bool is_downward, skips_barriers;
    unsigned blocks_begun, threads_begun, threads_ended; /* the threads are the block's */

    struct fiber host, *current, *previous;
    struct fiber *ready, *idle; /* lists */
    struct barrier block, warps[MOST_THREADS / WARP];
    float offered[2][MOST_THREADS]; /* by the warp's generation, so one barrier is enough */
} grid = {.current = &grid.host};

/* swapcontext would make a system call, and take a hundred times as long. */
void switch_stacks(void **save, void *resume);
__asm__(".text\n"
        "switch_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n");

#ifndef __SANITIZE_ADDRESS__
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define __sanitizer_start_switch_fiber(save, bottom, bytes) ((void)(save))
#define __sanitizer_finish_switch_fiber(save, bottom, bytes) ((void)(save))
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

static inline void switch_to(struct fiber *fiber)
{
    void *fake_stack = NULL;

    grid.previous = grid.current;
    grid.current = fiber;
    __sanitizer_start_switch_fiber(&fake_stack, fiber->bottom, fiber->bytes);
    switch_stacks(&grid.previous->saved, fiber->saved);
    __sanitizer_finish_switch_fiber(fake_stack, &grid.previous->bottom, &grid.previous->bytes);
}

static struct fiber *pop(struct fiber **list)
{
    struct fiber *first = *list;

    *list = first->next;
    return first;
}

/* Makes `running` the next thread to start. False if the grid has ended. */
static bool begin_thread(void)
{
    unsigned threads = running.threads.x, blocks = running.blocks.x;

    if (grid.threads_begun == threads) {
        bool all_threads_reach_each_barrier = grid.threads_ended == threads;

        REQUIRE(all_threads_reach_each_barrier);
        if (grid.blocks_begun == blocks)
            return false;
        running.block.x = grid.is_downward ? blocks - 1 - grid.blocks_begun : grid.blocks_begun;
        grid.blocks_begun++;
        grid.threads_begun = grid.threads_ended = 0;
    }

    bool is_downward = grid.is_downward == (grid.blocks_begun % 2 == 1);
    running.thread.x = is_downward ? threads - 1 - grid.threads_begun : grid.threads_begun;
    grid.threads_begun++;
    return true;
}

static void serve(void)
{
    __sanitizer_finish_switch_fiber(NULL, &grid.previous->bottom, &grid.previous->bytes);
    for (;;) {
        for (; !grid.ready && begin_thread(); grid.threads_ended++)
            grid.thread(grid.arguments);
        grid.current->next = grid.idle;
        grid.idle = grid.current;
        switch_to(grid.ready ? pop(&grid.ready) : &grid.host);
    }
}

static struct fiber *idle_fiber(void)
{
    enum { SAVED_REGISTERS = 6 };
    static struct fiber fibers[MOST_THREADS + 1];
    static int made;

    if (grid.idle)
        return pop(&grid.idle);

    char *stack = aligned_alloc(16, STACK_BYTES);
    REQUIRE(stack && made <= MOST_THREADS);

    void (**entry)(void) = (void (**)(void))(stack + STACK_BYTES) - 2;
    entry[0] = serve;
    entry[1] = NULL;
    fibers[made] =
        (struct fiber){.saved = entry - SAVED_REGISTERS, .bottom = stack, .bytes = STACK_BYTES};
    return &fibers[made++];
}

static inline void arrive(struct barrier *barrier, unsigned expected)
{
    unsigned thread = running.thread.x;

    if (++barrier->arrived < expected) {
        grid.current->next = barrier->newest;
        barrier->newest = grid.current;
        if (!barrier->oldest)
            barrier->oldest = grid.current;
        switch_to(grid.ready ? pop(&grid.ready) : idle_fiber());
        running.thread.x = thread;
        return;
    }
    if (barrier->oldest) {
        barrier->oldest->next = grid.ready;
        grid.ready = barrier->newest;
    }
    *barrier = (struct barrier){.generation = barrier->generation + 1};
}

void block_barrier(void)
{
    if (!grid.skips_barriers)
        arrive(&grid.block, running.threads.x);
}

float warp_exchange(float value, int lane_mask)
{
    unsigned thread = running.thread.x;
    struct barrier *warp = &grid.warps[thread / WARP];
    float *offered = grid.offered[warp->generation % 2];

    REQUIRE(lane_mask > 0 && lane_mask < WARP);
    offered[thread] = value;
    arrive(warp, WARP);
    return offered[thread ^ (unsigned)lane_mask];
}

void run_grid(unsigned blocks, unsigned threads, void (*thread)(const void *),
              const void *arguments)
{
    (is_metered() ? meter_start : memory_open)();
    grid.thread = thread;
    grid.arguments = arguments;
    grid.skips_barriers = is_planted("barrier");
    grid.is_downward = !grid.is_downward;
    grid.blocks_begun = 0;
    grid.threads_begun = grid.threads_ended = threads;
    running.blocks.x = blocks;
    running.threads.x = threads;
    switch_to(idle_fiber());
    if (is_metered())
        meter_stop();
}
