/*
 * bucketing.h: puts a program's small collectives of weights and their gradients into buckets, so
 * that a rank's calls follow the bytes that it moves, and not the count of tensors.
 *
 * Ensures: a gather's bucket stands where its first tensor is wanted. Any other stands where its
 *          last tensor is ready, and what reads the earlier ones follows it. Which gradients share
 *          a bucket depends on neither the schedule nor recomputation, since NCCL's order of
 *          summation follows a number's place in the bucket.
 * Method:  a tensor of an eighth of a bucket or more travels alone, and is seldom copied. The
 *          others fill one bucket after another.
 */
#ifndef APT_PIPELINE_BUCKETING_H
#define APT_PIPELINE_BUCKETING_H

#include "pipeline/program.h"

struct bucketer;

/* It lies in `scratch`, and what it makes in the graph's arena. */
struct bucketer *bucketer_new(struct arena *scratch, const struct graph *graph,
                              const struct layout *layout, int64_t bucket_bytes);

const struct bucket *bucket_of_reshard(struct bucketer *bucketer, const struct node *reshard);

/* Starts and runs, in an order that can run, in the scratch arena. */
instruction_list bucket_program(struct bucketer *bucketer, enum action_kind kind, node_list nodes);

/* A transfer within a micro-batch's program, of something that was there before it began. */
bool gathers_weight(const struct node *transfer, enum action_kind kind);
/* A transfer of a weight's gradient, which only the optimizer waits for. */
bool reduces_gradient(const struct node *transfer);

#endif
