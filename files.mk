# The lists of files, included by Makefile.am.
apt_train_SOURCES = \
	src/cli/arguments.c src/cli/cache.c src/cli/cli.h src/cli/commands.c src/cli/download.c \
	src/cli/eval.c src/cli/export.c src/cli/inspect.c src/cli/main.c src/cli/options.c \
	src/cli/options.h src/cli/plan.c src/cli/preview.c src/cli/report.c src/cli/run_file.c \
	src/cli/sample.c src/cli/selftest.c src/cli/tokenize.c src/cli/train.c

common_sources = \
	src/backend/attention.h src/backend/backend.c src/backend/backend.h src/backend/carving.h \
	src/backend/cpu/cpu.c src/backend/cpu/cpu.h src/backend/cpu/onednn.h \
	src/backend/cpu/processor.c src/backend/cpu/processor.h src/backend/cpu/state.h \
	src/backend/cuda/cuda.h src/backend/documents.c src/backend/documents.h src/backend/epilogue.h \
	src/backend/exact.h src/backend/experts.h src/backend/gpu.h src/backend/head.h \
	src/backend/host_view.c src/backend/host_view.h src/backend/images.h src/backend/loops.c \
	src/backend/loops.h src/backend/loss.h src/backend/product.h src/backend/recurrent.h \
	src/backend/ref/attention.c src/backend/ref/dpo.c src/backend/ref/element.h \
	src/backend/ref/experts.c src/backend/ref/general.c src/backend/ref/head.c \
	src/backend/ref/images.c src/backend/ref/layers.c src/backend/ref/losses.c \
	src/backend/ref/pointwise.c src/backend/ref/recurrent.c src/backend/ref/ref.c \
	src/backend/ref/ref.h src/backend/ref/updates.c src/backend/siblings.c src/backend/siblings.h \
	src/backend/update.h src/base/anchor.c src/base/anchor.h src/base/arena.c src/base/arena.h \
	src/base/base.h src/base/box.c src/base/box.h src/base/buffer.h src/base/clock.h \
	src/base/dtype.h src/base/error.c src/base/error.h src/base/math/portable.h \
	src/base/math/wide_sum.c src/base/math/wide_sum.h src/base/name_table.c src/base/name_table.h \
	src/base/random.c src/base/random.h src/base/storage.c src/base/storage.h src/base/suggest.c \
	src/base/text.c src/base/text.h src/checkpoint/adapter_record.c \
	src/checkpoint/adapter_record.h src/checkpoint/checkpoint_open.c \
	src/checkpoint/checkpoint_open.h src/checkpoint/manifest.c src/checkpoint/manifest.h \
	src/checkpoint/manifest_json.c src/checkpoint/manifest_json.h src/checkpoint/margins.c \
	src/checkpoint/margins.h src/checkpoint/piece_index.c src/checkpoint/piece_index.h \
	src/checkpoint/places.c src/checkpoint/places.h src/checkpoint/run_claim.c \
	src/checkpoint/run_claim.h src/checkpoint/run_folder.c src/checkpoint/run_folder.h \
	src/comm/comm.h src/comm/launcher.c src/comm/launcher.h src/comm/mpi.c src/comm/nccl.h \
	src/comm/outbox.c src/comm/outbox.h src/comm/watchdog.c src/comm/watchdog.h src/comm/windows.c \
	src/comm/windows.h src/config/config.c src/config/config.h src/config/expr.c src/config/expr.h \
	src/config/foreign.c src/config/foreign.h src/config/groups.c src/config/guess.c \
	src/config/key_value.c src/config/keys.c src/config/keys.h src/config/keys_together.c \
	src/config/mend.c src/config/mend.h src/config/named_steps.c src/config/setting.c \
	src/config/setting.h src/config/syntax.c src/config/syntax.h src/config/typed.c \
	src/console/console.c src/console/console.h src/console/standard_streams.c \
	src/console/standard_streams.h src/console/terminal.c src/console/terminal.h \
	src/corpus/cache.c src/corpus/cache.h src/corpus/cache_key.c src/corpus/cache_key.h \
	src/corpus/cache_prune.c src/corpus/cache_prune.h src/corpus/cache_use.c \
	src/corpus/cache_use.h src/corpus/corpus.c src/corpus/corpus.h src/corpus/draft.c \
	src/corpus/draft.h src/corpus/progress.h src/cost/cost.c src/cost/cost.h src/cost/machine.c \
	src/cost/machine.h src/cost/machine_file.c src/cost/unfused.c src/cost/unfused.h \
	src/data/dataset.c src/data/dataset.h src/data/dataset_check.c src/data/dataset_files.c \
	src/data/dataset_spec.c src/data/dataset_steps.h src/data/dataset_text.c \
	src/data/dataset_tokenizer.c src/data/mix.c src/data/mix.h src/data/mix_resume.c \
	src/data/packing.c src/data/packing.h src/data/phases.c src/data/phases.h src/data/sampler.c \
	src/data/valid_sets.c src/data/valid_sets.h src/eval/completer.c src/eval/completer.h \
	src/eval/results.c src/eval/results.h src/eval/run_settings.c src/eval/run_settings.h \
	src/eval/validation.c src/eval/validation.h src/eval/weight_copy.c src/eval/weight_copy.h \
	src/execute/batch_io.c src/execute/batch_io.h src/execute/executor.c src/execute/executor.h \
	src/execute/kv_cache.c src/execute/kv_cache.h src/export/export.c src/export/export.h \
	src/export/export_peft.c src/export/export_write.c src/export/gguf/byte_level.c \
	src/export/gguf/characters.c src/export/gguf/contents.h src/export/gguf/format.c \
	src/export/gguf/format.h src/export/gguf/gguf.c src/export/gguf/gguf.h src/export/gguf/rope.c \
	src/export/gguf/settings.c src/export/gguf/tensors.c src/export/gguf/tokenizer.c \
	src/export/gguf/vocabulary.h src/export/gguf/write.c src/export/merge.c src/export/merge.h \
	src/family/family.c src/family/family.h src/family/family_map.c src/family/hf_apply.c \
	src/family/hf_check.c src/family/hf_config.h src/family/hf_match.c src/family/hf_read.c \
	src/family/hf_rope.c src/family/hf_write.c src/generate/chat_history.c \
	src/generate/chat_history.h src/generate/conversation.c src/generate/conversation.h \
	src/generate/generate.c src/generate/generate.h src/generate/predictor.c \
	src/generate/predictor.h src/generate/prompt_file.c src/generate/prompt_file.h \
	src/generate/sampling.c src/generate/sampling.h src/graph/annotation.h src/graph/axes.c \
	src/graph/axes.h src/graph/graph.c src/graph/graph.h src/graph/op.c src/graph/op.h \
	src/graph/placement.c src/graph/placement.h src/graph/rules.c src/graph/rules.h \
	src/graph/shape.c src/graph/shape.h src/host/cgroup.c src/host/cgroup.h src/host/cpu_ranks.c \
	src/host/cpu_ranks.h src/host/device_open.c \
	src/host/device_open.h src/host/devices.c src/host/devices.h src/host/resources.c \
	src/host/resources.h src/host/stop.c src/host/stop.h src/hub/cache.c src/hub/cache.h \
	src/hub/environment.c src/hub/environment.h src/hub/fetch.c src/hub/fetch.h src/hub/inputs.c \
	src/hub/inputs.h src/hub/name.c src/hub/name.h src/hub/needs.c src/hub/needs.h \
	src/hub/remote/api.c src/hub/remote/api.h src/hub/remote/checksum.c src/hub/remote/checksum.h \
	src/hub/remote/client.c src/hub/remote/client.h src/hub/remote/download.c \
	src/hub/remote/download.h src/hub/remote/http.c src/hub/remote/http.h src/hub/snapshot.c \
	src/hub/snapshot.h src/jinja/access.c src/jinja/builtins/builtin.c \
	src/jinja/builtins/builtin.h src/jinja/builtins/format.c src/jinja/builtins/functions.c \
	src/jinja/builtins/list_filters.c src/jinja/builtins/string_methods.c \
	src/jinja/builtins/tests.c src/jinja/builtins/text_filters.c src/jinja/compare.c \
	src/jinja/evaluate.c src/jinja/evaluate.h src/jinja/execute.c src/jinja/letters.c \
	src/jinja/loop.c src/jinja/object.c src/jinja/object.h src/jinja/operators.c src/jinja/print.c \
	src/jinja/rendering.c src/jinja/rendering.h src/jinja/scope.c src/jinja/string.c \
	src/jinja/string.h src/jinja/syntax/parse_expression.c src/jinja/syntax/parse_statement.c \
	src/jinja/syntax/parser.c src/jinja/syntax/parser.h src/jinja/syntax/tree.h \
	src/jinja/template.h src/jinja/turns.c src/jinja/variables.c src/job/exact_sums.c \
	src/job/exact_sums.h src/job/feed.h src/job/feed/batch.c src/job/feed/feed_state.h \
	src/job/feed/inputs.c src/job/feed/scores.c src/job/identity.c src/job/identity.h \
	src/job/job.c src/job/job.h src/job/job_compile.c src/job/job_data.c src/job/job_data.h \
	src/job/job_inputs.c src/job/job_inputs.h src/job/optimizer.c src/job/optimizer.h \
	src/job/reference.c src/job/reference.h src/job/summary.c src/job/summary.h \
	src/job/summary_settings.c src/job/totals.c src/job/totals.h src/model/adapter.c \
	src/model/adapter.h src/model/adapter_layers.c src/model/adapter_layers.h src/model/build.c \
	src/model/compare.c src/model/data_spec.c src/model/model.h src/model/outputs.c \
	src/model/pattern.c src/model/shard.c src/model/shard.h src/model/shard_groups.c \
	src/model/shard_groups.h src/model/source.c src/model/tie.c src/model/tie.h \
	src/model/vocabulary.c src/model/vocabulary.h src/ops/attention.c src/ops/attention.h \
	src/ops/builder.c src/ops/builder.h src/ops/dequantize.c src/ops/dequantize.h \
	src/ops/embedding.c src/ops/embedding.h src/ops/experts/dispatch.c src/ops/experts/dispatch.h \
	src/ops/experts/experts.c src/ops/experts/experts.h src/ops/experts/routing.c \
	src/ops/experts/routing.h src/ops/general/broadcast.c src/ops/general/broadcast.h \
	src/ops/general/formula.c src/ops/general/formula.h src/ops/general/labels.c \
	src/ops/general/labels.h src/ops/general/matmul.c src/ops/general/matmul.h \
	src/ops/general/parameter.c src/ops/general/parameter.h src/ops/general/reduce.c \
	src/ops/general/reshape.c src/ops/general/reshape.h src/ops/general/slice.c \
	src/ops/general/slice.h src/ops/general/softmax.c src/ops/general/softmax.h \
	src/ops/images/conv2d.c src/ops/images/conv2d.h src/ops/images/max_pool.c \
	src/ops/images/max_pool.h src/ops/images/window.c src/ops/images/window.h src/ops/kinds.c \
	src/ops/linear.c src/ops/linear.h src/ops/norm.c src/ops/norm.h src/ops/ops.h \
	src/ops/optimizers/adamw.c src/ops/optimizers/adamw.h src/ops/optimizers/muon.c \
	src/ops/optimizers/muon.h src/ops/optimizers/optimizer.c src/ops/optimizers/optimizer.h \
	src/ops/optimizers/sgd.c src/ops/optimizers/sgd.h src/ops/plumbing.c src/ops/plumbing.h \
	src/ops/pointwise/activation.c src/ops/pointwise/activation.h src/ops/pointwise/dropout.c \
	src/ops/pointwise/dropout.h src/ops/pointwise/elementwise.c src/ops/pointwise/elementwise.h \
	src/ops/pointwise/epilogue.c src/ops/pointwise/epilogue.h src/ops/pointwise/gated.c \
	src/ops/pointwise/softcap.c src/ops/pointwise/softcap.h src/ops/positions/position.c \
	src/ops/positions/position.h src/ops/positions/rope.c src/ops/positions/rope.h \
	src/ops/positions/rope_scaling.c src/ops/positions/rope_scaling.h \
	src/ops/recurrent/causal_conv.c src/ops/recurrent/causal_conv.h src/ops/recurrent/delta_rule.c \
	src/ops/recurrent/delta_rule.h src/ops/reductions/cross_entropy.c \
	src/ops/reductions/cross_entropy.h src/ops/reductions/dpo.c src/ops/reductions/dpo.h \
	src/ops/reductions/head.c src/ops/reductions/head.h src/ops/reductions/mse.c \
	src/ops/reductions/mse.h src/ops/siblings.c src/ops/siblings.h \
	src/os/file.c src/os/file.h src/os/folder.c src/os/glob.c src/os/glob.h src/os/held_file.c \
	src/os/held_file.h src/os/interrupt.c src/os/interrupt.h src/os/library.c src/os/library.h \
	src/os/output.c src/os/output.h src/os/path.c src/os/program.c src/os/program.h \
	src/os/shared_memory.c src/os/shared_memory.h src/os/signature.c src/os/signature.h \
	src/os/task.c src/os/task.h src/parallel/annotations.c src/parallel/annotations.h \
	src/parallel/collectives/bucket.c src/parallel/collectives/bucket.h \
	src/parallel/collectives/flat_route.c src/parallel/collectives/flat_route.h \
	src/parallel/collectives/move.c src/parallel/collectives/move.h src/parallel/complete.c \
	src/parallel/complete.h src/parallel/context.c src/parallel/context.h \
	src/parallel/exact/leaves.c src/parallel/exact/leaves.h src/parallel/experts/counted_route.c \
	src/parallel/experts/counted_route.h src/parallel/experts/dispatch.c \
	src/parallel/experts/dispatch.h src/parallel/granule.c src/parallel/granule.h \
	src/parallel/layout.c src/parallel/layout.h src/parallel/meshes.c src/parallel/meshes.h \
	src/parallel/owners.c src/parallel/owners.h src/parallel/reshard.c src/parallel/reshard.h \
	src/parallel/route.c src/parallel/route.h src/parallel/sync.c src/parallel/sync.h \
	src/parallel/zero.c src/parallel/zero.h src/passes/autodiff.c src/passes/autodiff.h \
	src/passes/exact/loss_terms.c src/passes/exact/loss_terms.h src/passes/exact/rounding.c \
	src/passes/exact/rounding.h src/passes/fusion.c src/passes/fusion.h src/passes/graph_verify.c \
	src/passes/graph_verify.h src/passes/hidden_matrices.c src/passes/hidden_matrices.h \
	src/passes/padding.c src/passes/padding.h src/passes/positions.c src/passes/positions.h \
	src/passes/recompute.c src/passes/recompute.h src/passes/stacking.c src/passes/stacking.h \
	src/passes/types/precision.c src/passes/types/precision.h src/passes/types/storage.c \
	src/passes/types/storage.h src/passes/types/widening.c src/passes/types/widening.h \
	src/passes/update.c src/passes/update.h src/pipeline/bucketing.c src/pipeline/bucketing.h \
	src/pipeline/cut_reductions.c src/pipeline/cut_reductions.h src/pipeline/cuts.c \
	src/pipeline/cuts.h src/pipeline/partition.c src/pipeline/partition.h src/pipeline/program.c \
	src/pipeline/program.h src/pipeline/schedule.c src/pipeline/schedule.h src/pipeline/simulate.c \
	src/pipeline/timeline.c src/pipeline/timeline.h src/pipeline/verify.c src/plan/alike.c \
	src/plan/alike.h src/plan/compile.c src/plan/estimate.c src/plan/estimate.h src/plan/make.c \
	src/plan/memplan.c src/plan/memplan.h src/plan/memplan_verify.c src/plan/notices.c \
	src/plan/pack.c src/plan/pack.h src/plan/plan.c src/plan/plan.h src/plan/search/advice.c \
	src/plan/search/choices.c src/plan/search/choices.h src/plan/search/repetitions.c \
	src/plan/search/repetitions.h src/plan/search/search.c src/plan/search/search.h \
	src/plan/search/sketch.c src/plan/search/sketch.h src/plan/timing.c src/plan/timing.h \
	src/plan/traffic.c src/plan/traffic.h src/readers/csv_rows.c src/readers/decompress.c \
	src/readers/decompress.h src/readers/format.c src/readers/format.h src/readers/json_rows.c \
	src/readers/parquet.h src/readers/parquet_rows.c src/readers/row_reader.c \
	src/readers/row_reader.h src/readers/text_file.c src/readers/text_file.h \
	src/report/completions.c src/report/completions.h src/report/events.c src/report/events.h \
	src/report/flops.c src/report/flops.h src/report/history.c src/report/history.h \
	src/report/lineage.c src/report/lineage.h src/report/metrics.c src/report/metrics.h \
	src/report/page/charts.c src/report/page/memory.c src/report/page/page.c \
	src/report/page/page.h src/report/page/parts.h src/report/page/pipeline.c \
	src/report/page/plot.c src/report/page/plot.h src/report/page/results.c \
	src/report/page/scale.c src/report/page/scale.h src/report/page/settings.c \
	src/report/page/texts.c src/report/progress.c src/report/progress.h src/report/rows.c \
	src/report/rows.h src/report/say.c src/report/say.h src/report/show/fold.c \
	src/report/show/fold.h src/report/show/show.h src/report/show/show_graph.c \
	src/report/show/show_json.c src/report/show/show_sample.c src/report/show/show_sample.h \
	src/report/show/show_schedule.c src/report/show/show_settings.c src/report/show/show_summary.c \
	src/report/trace.c src/report/trace.h src/rows/chat.c src/rows/chat.h src/rows/chat/answers.c \
	src/rows/chat/answers.h src/rows/chat/choose.c src/rows/chat/format.c src/rows/chat/format.h \
	src/rows/chat/messages.c src/rows/chat/messages.h src/rows/chat/omissions.c \
	src/rows/chat/omissions.h src/rows/members.c src/rows/members.h src/rows/recipe.c \
	src/rows/recipe.h src/rows/roles.c src/rows/roles.h src/rows/row.c src/rows/row.h \
	src/rows/row_ids.c src/rows/row_pairs.c src/rows/row_pairs.h src/rows/row_shapes.c \
	src/rows/row_shapes.h src/rows/tally.c src/rows/tally.h src/rows/targets.h src/save/audit.c \
	src/save/audit.h src/save/contents.c src/save/contents.h src/save/identity_load.c \
	src/save/identity_load.h src/save/restore.c src/save/restore.h src/save/saver.c \
	src/save/saver.h src/selftest/kernel_trial.c src/selftest/kernel_trial.h \
	src/selftest/measure.c src/selftest/measure.h src/selftest/probe.c src/selftest/probe.h \
	src/selftest/selftest.h src/selftest/selftest_kernels.c src/selftest/selftest_transfers.c \
	src/sources/pinned_file.c src/sources/pinned_file.h src/sources/question.c \
	src/sources/question.h src/sources/source.c src/sources/source.h src/sources/source_check.c \
	src/sources/source_count.c src/sources/source_list.c src/sources/source_read.c \
	src/sources/source_read.h src/sources/source_rows.c src/sources/source_rows.h \
	src/sources/source_text.c src/sources/source_text.h src/sources/token_file.c \
	src/sources/token_file.h src/sources/token_record.c src/sources/token_record.h \
	src/store/drawn.c src/store/drawn.h src/store/file_set.c src/store/file_set.h \
	src/store/json_file.c src/store/json_file.h src/store/pieces.c src/store/pieces.h \
	src/store/safetensors.h src/store/safetensors_read.c src/store/safetensors_write.c \
	src/store/schema.c src/store/schema.h src/store/tensor_sum.c src/store/tensor_sum.h \
	src/store/tiling.c src/store/tiling.h src/store/weights_files.c src/store/weights_files.h \
	src/text/encoding.c src/text/encoding.h src/text/escape.c src/text/escape.h src/text/json.c \
	src/text/json.h src/text/json_text.c src/text/json_text.h src/text/rewrite.c \
	src/text/rewrite.h src/text/unicode.c src/text/unicode.h src/tokenizer/bpe/added.c \
	src/tokenizer/bpe/added.h src/tokenizer/bpe/bpe.h src/tokenizer/bpe/bpe_encode.c \
	src/tokenizer/bpe/bpe_learn.c src/tokenizer/bpe/bpe_learn.h src/tokenizer/bpe/bpe_merge.c \
	src/tokenizer/bpe/bpe_merge.h src/tokenizer/bpe/bpe_model.c src/tokenizer/bpe/bpe_read.c \
	src/tokenizer/bpe/bpe_steps.c src/tokenizer/bpe/bpe_steps.h src/tokenizer/bpe/decoder.c \
	src/tokenizer/bpe/pattern.c src/tokenizer/bpe/pattern.h src/tokenizer/cut.c \
	src/tokenizer/encoder.c src/tokenizer/encoder.h src/tokenizer/tokenizer.c \
	src/tokenizer/tokenizer.h src/tokenizer/tokenizer_add.c src/tokenizer/tokenizer_assemble.c \
	src/tokenizer/tokenizer_export.c src/tokenizer/tokenizer_files.c \
	src/tokenizer/tokenizer_files.h src/tokenizer/tokenizer_learn.c \
	src/tokenizer/tokenizer_learn.h src/tokenizer/tokenizer_older.c src/tokenizer/tokenizer_open.c \
	src/tokenizer/tokenizer_parts.h src/tokenizer/tokenizer_specials.c \
	src/tokenizer/tokenizer_templates.c src/tokenizer/word_counts.c src/tokenizer/word_counts.h \
	src/train/announce.c src/train/announce.h src/train/branch.c src/train/branch.h \
	src/train/budget.c src/train/control.c src/train/control.h src/train/control_changes.c \
	src/train/loop/loop.c src/train/loop/loop.h src/train/loop/step.c src/train/loop/validate.c \
	src/train/record.c src/train/record.h src/train/run_watch.c src/train/run_watch.h \
	src/train/train.h src/train/train_changes.c src/train/train_changes.h src/train/train_mix.c \
	src/train/train_mix.h src/train/train_prepare.c src/train/train_reference.c \
	src/train/train_reference.h src/train/train_scores.c src/train/train_scores.h \
	src/transfer/gpu_round.c src/transfer/gpu_round.h src/transfer/mpi_rounds.c \
	src/transfer/mpi_rounds.h src/transfer/rank_group.c src/transfer/rank_group.h \
	src/transfer/transfer.c src/transfer/transfer.h src/transfer/transport.h \
	src/transfer/transport_host.c src/transfer/transport_nccl.c src/transfer/transport_pinned.c \
	src/weights/base.c src/weights/base.h src/weights/checksums.c src/weights/checksums.h \
	src/weights/file_types.c src/weights/file_types.h src/weights/hf_folder.c \
	src/weights/hf_folder.h src/weights/originals.c src/weights/originals.h \
	src/weights/peft_config.c src/weights/peft_config.h src/weights/peft_folder.c \
	src/weights/peft_folder.h src/weights/stored.c src/weights/stored.h \
	src/weights/stored_configured.c src/weights/stored_model.c src/weights/stored_tokenizer.c \
	src/weights/tensor_names.h src/weights/weights.c src/weights/weights.h

isa_sources = \
	src/backend/cpu/isa/attention.c src/backend/cpu/isa/convert.c src/backend/cpu/isa/dequantize.c \
	src/backend/cpu/isa/exact/leaves.h src/backend/cpu/isa/exact/sums.c \
	src/backend/cpu/isa/exact/sums.h src/backend/cpu/isa/experts/experts.c \
	src/backend/cpu/isa/experts/routing.c src/backend/cpu/isa/experts/rows.c \
	src/backend/cpu/isa/experts/rows.h src/backend/cpu/isa/experts/tasks.c \
	src/backend/cpu/isa/experts/tasks.h src/backend/cpu/isa/experts/work.c \
	src/backend/cpu/isa/experts/work.h src/backend/cpu/isa/functions.h \
	src/backend/cpu/isa/gemm/blocks.c src/backend/cpu/isa/gemm/engine.h src/backend/cpu/isa/gemm/exact.c \
	src/backend/cpu/isa/gemm/exact_tile.c src/backend/cpu/isa/gemm/exact_tile.h \
	src/backend/cpu/isa/gemm/few_rows.c src/backend/cpu/isa/gemm/gemm.h \
	src/backend/cpu/isa/gemm/group.c src/backend/cpu/isa/gemm/lookahead.h \
	src/backend/cpu/isa/gemm/pack.c src/backend/cpu/isa/gemm/threads.c \
	src/backend/cpu/isa/general/formulas.c src/backend/cpu/isa/general/matmul.c \
	src/backend/cpu/isa/general/softmax.c src/backend/cpu/isa/head.c \
	src/backend/cpu/isa/images/channels_last.c src/backend/cpu/isa/images/channels_last.h \
	src/backend/cpu/isa/images/conv2d.c src/backend/cpu/isa/images/max_pool.c \
	src/backend/cpu/isa/images/unfold.c src/backend/cpu/isa/images/unfold.h \
	src/backend/cpu/isa/images/winograd.c src/backend/cpu/isa/images/winograd.h \
	src/backend/cpu/isa/isa.h src/backend/cpu/isa/lanes.h src/backend/cpu/isa/losses.c \
	src/backend/cpu/isa/muon.c src/backend/cpu/isa/norms.c src/backend/cpu/isa/pointwise.c \
	src/backend/cpu/isa/products.c src/backend/cpu/isa/recurrent/causal_conv.c \
	src/backend/cpu/isa/recurrent/delta_rule.c src/backend/cpu/isa/recurrent/sheets.c \
	src/backend/cpu/isa/recurrent/sheets.h src/backend/cpu/isa/softmax.h \
	src/backend/cpu/isa/table.c src/backend/cpu/isa/tables.c src/backend/cpu/isa/tile.h \
	src/backend/cpu/isa/transpose.h src/backend/cpu/isa/updates.c src/backend/cpu/isa/words.h

amx_sources = \
	src/backend/cpu/isa/amx/engine.c src/backend/cpu/isa/amx/pieces.c \
	src/backend/cpu/isa/amx/pieces.h src/backend/cpu/isa/amx/terms.c \
	src/backend/cpu/isa/amx/terms.h

cuda_host_sources = \
	src/backend/cuda/attention.c src/backend/cuda/attention.h src/backend/cuda/attention_blocks.c \
	src/backend/cuda/attention_fused.c src/backend/cuda/attention_graph.c \
	src/backend/cuda/attention_graph.h src/backend/cuda/attention_plans.c \
	src/backend/cuda/attention_rehearsal.c src/backend/cuda/attention_tiles.c \
	src/backend/cuda/blas.c src/backend/cuda/cuda.c src/backend/cuda/experts/grouped.c \
	src/backend/cuda/experts/grouped.h src/backend/cuda/fusion_graph.c \
	src/backend/cuda/fusion_graph.h src/backend/cuda/products.c src/backend/cuda/products.h \
	src/backend/cuda/state.h src/backend/cuda/streams.c

cuda_kernel_sources = \
	src/backend/cuda/kernels/activations.cuh src/backend/cuda/kernels/boxes.cu \
	src/backend/cuda/kernels/chunks.cuh src/backend/cuda/kernels/dequantize.cu \
	src/backend/cuda/kernels/documents.cu src/backend/cuda/kernels/dpo.cu \
	src/backend/cuda/kernels/dropout.cuh src/backend/cuda/kernels/experts/experts.cu \
	src/backend/cuda/kernels/experts/routing.cu src/backend/cuda/kernels/experts/rows.cuh \
	src/backend/cuda/kernels/general.cu src/backend/cuda/kernels/head.cu \
	src/backend/cuda/kernels/images.cu src/backend/cuda/kernels/losses.cu \
	src/backend/cuda/kernels/norms.cu src/backend/cuda/kernels/pointwise.cu \
	src/backend/cuda/kernels/recurrent/causal_conv.cu \
	src/backend/cuda/kernels/recurrent/delta_backward.cuh \
	src/backend/cuda/kernels/recurrent/delta_call.cuh \
	src/backend/cuda/kernels/recurrent/delta_forward.cuh \
	src/backend/cuda/kernels/recurrent/delta_rule.cu \
	src/backend/cuda/kernels/recurrent/instructions.cuh \
	src/backend/cuda/kernels/recurrent/tiles.cuh src/backend/cuda/kernels/reductions.cuh \
	src/backend/cuda/kernels/rope.cu src/backend/cuda/kernels/softmax.cu \
	src/backend/cuda/kernels/tables.cu src/backend/cuda/kernels/updates.cu

unit_sources = \
	tests/unit/compiler/test_buckets.c tests/unit/compiler/test_config.c \
	tests/unit/compiler/test_context.c tests/unit/compiler/test_cuts.c \
	tests/unit/compiler/test_experts.c tests/unit/compiler/test_fusion.c \
	tests/unit/compiler/test_hf.c tests/unit/compiler/test_lifetimes.c \
	tests/unit/compiler/test_lora.c tests/unit/compiler/test_machine.c \
	tests/unit/compiler/test_memory.c tests/unit/compiler/test_model.c \
	tests/unit/compiler/test_muon.c tests/unit/compiler/test_ops.c \
	tests/unit/compiler/test_placements.c tests/unit/compiler/test_precision.c \
	tests/unit/compiler/test_repetitions.c tests/unit/compiler/test_routes.c \
	tests/unit/compiler/test_schedules.c tests/unit/compiler/test_search.c \
	tests/unit/compiler/test_spmd_rules.c tests/unit/compiler/test_suggest.c \
	tests/unit/data/test_corpus.c tests/unit/data/test_data.c tests/unit/data/test_formats.c \
	tests/unit/data/test_jinja.c tests/unit/data/test_mix.c tests/unit/data/test_packing.c \
	tests/unit/data/test_pinned_file.c tests/unit/data/test_rows.c \
	tests/unit/data/test_tokenizer.c tests/unit/main.c tests/unit/runtime/test_amx.c \
	tests/unit/runtime/test_checksums.c tests/unit/runtime/test_control.c \
	tests/unit/runtime/test_dpo.c tests/unit/runtime/test_exact_products.c \
	tests/unit/runtime/test_formulas.c tests/unit/runtime/test_gguf.c \
	tests/unit/runtime/test_gradients.c tests/unit/runtime/test_kernels.c \
	tests/unit/runtime/test_key_ranges.c tests/unit/runtime/test_manifest.c \
	tests/unit/runtime/test_outputs.c tests/unit/runtime/test_processor.c \
	tests/unit/runtime/test_recurrent.c tests/unit/runtime/test_report.c \
	tests/unit/runtime/test_runtime.c tests/unit/runtime/test_storage.c \
	tests/unit/runtime/test_store.c tests/unit/runtime/test_tilings.c \
	tests/unit/runtime/test_windows.c tests/unit/test_base.c tests/unit/test_escape.c \
	tests/unit/unit.h

dist_man_MANS = \
	man/apt-train-chat.7 man/apt-train-checkpoint.5 man/apt-train-cluster.7 \
	man/apt-train-context.7 man/apt-train-control.7 man/apt-train-cuda.7 man/apt-train-data.7 \
	man/apt-train-dpo.7 man/apt-train-eval.7 man/apt-train-exact.7 man/apt-train-experts.7 \
	man/apt-train-family.5 man/apt-train-finetune.7 man/apt-train-gguf.7 man/apt-train-hub.7 \
	man/apt-train-lora.7 man/apt-train-migration.7 man/apt-train-model.5 man/apt-train-muon.7 \
	man/apt-train-parallel.7 man/apt-train-performance.7 man/apt-train-planner.7 \
	man/apt-train-tokenizer.7 man/apt-train.1 man/apt-train.cfg.5

model_files = \
	models/convnet.cfg models/encoder.cfg models/every_op.cfg models/gemma2.cfg models/gemma3.cfg \
	models/general_ops.cfg models/gpt2.cfg models/gpt_neox.cfg models/granite.cfg \
	models/hf/common/any.cfg models/hf/common/decoder.cfg models/hf/common/gemma.cfg \
	models/hf/common/llama-like.cfg models/hf/common/llava-like.cfg models/hf/common/moe.cfg \
	models/hf/common/qwen-moe.cfg models/hf/common/qwen.cfg models/hf/common/wrapper.cfg \
	models/hf/gemma2.cfg models/hf/gemma3.cfg models/hf/gemma3_text.cfg models/hf/gpt2.cfg \
	models/hf/gpt_neox.cfg models/hf/granite.cfg models/hf/llama.cfg models/hf/ministral.cfg \
	models/hf/mistral.cfg models/hf/mistral3.cfg models/hf/mixtral.cfg models/hf/olmo2.cfg \
	models/hf/olmo3.cfg models/hf/olmoe.cfg models/hf/phi3.cfg models/hf/qwen2.cfg \
	models/hf/qwen2_moe.cfg models/hf/qwen3.cfg models/hf/qwen3_5.cfg models/hf/qwen3_5_text.cfg \
	models/hf/qwen3_moe.cfg models/hf/smollm3.cfg models/llama.cfg models/mlp.cfg models/moe.cfg \
	models/olmo.cfg models/qwen3_5.cfg models/vit.cfg

config_files = \
	configs/clusters/a100.cfg configs/clusters/b200.cfg configs/clusters/h100.cfg \
	configs/clusters/h200.cfg configs/clusters/l40s.cfg configs/clusters/rtx4090.cfg \
	configs/convnet.cfg configs/gpt-2x2x2.cfg configs/gpt.cfg configs/gpt2-124m.cfg \
	configs/mlp.cfg configs/moe.cfg configs/smollm2-dpo.cfg configs/smollm2-finetune.cfg \
	configs/smollm2-lora.cfg configs/vit.cfg
