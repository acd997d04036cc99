/* threads.c: a block's threads as fibers. Each runs as far as it can before the next has a turn, so
 * a missing barrier shows. Turns go up in one block and down in the next. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#include "emulated/emulator.h"

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 * 1024 };

struct thread_place running;

struct barrier {
    unsigned arrived, generation;
};

struct fiber {
    char *stack;
    void *saved; /* its stack pointer */
    bool is_done;
};

static struct {
    void (*thread)(const void *);
    const void *arguments;
    struct fiber fibers[MOST_THREADS], scheduler;
    const void *scheduler_bottom;
    size_t scheduler_bytes;
    struct barrier block, warps[MOST_THREADS / WARP];
    float offered[2][MOST_THREADS]; /* by the warp's generation, so one barrier is enough */
    unsigned progress;
    bool skips_barriers;
} grid;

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

static void pass_turn(void)
{
    void *fake_stack = NULL;

    __sanitizer_start_switch_fiber(&fake_stack, grid.scheduler_bottom, grid.scheduler_bytes);
    switch_stacks(&grid.fibers[running.thread.x].saved, grid.scheduler.saved);
    __sanitizer_finish_switch_fiber(fake_stack, &grid.scheduler_bottom, &grid.scheduler_bytes);
}

/* A fiber serves its thread index in every block of every grid. */
static void serve(void)
{
    __sanitizer_finish_switch_fiber(NULL, &grid.scheduler_bottom, &grid.scheduler_bytes);
    for (;;) {
        grid.thread(grid.arguments);
        grid.fibers[running.thread.x].is_done = true;
        grid.progress++;
        pass_turn();
    }
}

static void give_turn(struct fiber *fiber)
{
    enum { SAVED_REGISTERS = 6 };
    void *fake_stack = NULL;

    if (!fiber->stack) {
        REQUIRE((fiber->stack = aligned_alloc(16, STACK_BYTES)));

        void (**entry)(void) = (void (**)(void))(fiber->stack + STACK_BYTES) - 2;
        entry[0] = serve;
        entry[1] = NULL;
        fiber->saved = entry - SAVED_REGISTERS;
    }
    __sanitizer_start_switch_fiber(&fake_stack, fiber->stack, STACK_BYTES);
    switch_stacks(&grid.scheduler.saved, fiber->saved);
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static void arrive(struct barrier *barrier, unsigned expected)
{
    unsigned generation = barrier->generation;

    grid.progress++;
    if (++barrier->arrived == expected)
        *barrier = (struct barrier){.arrived = 0, .generation = generation + 1};
    while (barrier->generation == generation)
        pass_turn();
}

void block_barrier(void)
{
    if (!grid.skips_barriers)
        arrive(&grid.block, running.threads.x);
}

float warp_exchange(float value, int lane_mask)
{
    struct barrier *warp = &grid.warps[running.thread.x / WARP];
    float *offered = grid.offered[warp->generation % 2];

    REQUIRE(lane_mask > 0 && lane_mask < WARP);
    offered[running.thread.x] = value;
    arrive(warp, WARP);
    return offered[running.thread.x ^ (unsigned)lane_mask];
}

static void run_block(bool downward)
{
    for (unsigned i = 0; i < running.threads.x; i++)
        grid.fibers[i].is_done = false;
    for (unsigned left = running.threads.x; left > 0;) {
        unsigned before = grid.progress;

        for (unsigned i = 0; i < running.threads.x; i++) {
            struct fiber *fiber =
                &grid.fibers[running.thread.x = downward ? running.threads.x - 1 - i : i];

            if (fiber->is_done)
                continue;
            give_turn(fiber);
            left -= fiber->is_done;
        }

        bool all_threads_reach_each_barrier = grid.progress != before;
        REQUIRE(all_threads_reach_each_barrier);
    }
}

void run_grid(unsigned blocks, unsigned threads, void (*thread)(const void *),
              const void *arguments)
{
    static bool downward;

    (is_metered() ? meter_start : memory_open)();
    grid.thread = thread;
    grid.arguments = arguments;
    grid.skips_barriers = is_planted("barrier");
    running.blocks.x = blocks;
    running.threads.x = threads;
    downward = !downward;
    for (unsigned i = 0; i < blocks; i++) {
        running.block.x = downward ? blocks - 1 - i : i;
        run_block(downward == (i % 2 == 0));
    }
    if (is_metered())
        meter_stop();
}
