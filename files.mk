# The lists of files, included by Makefile.am.
apt_train_SOURCES = \
	src/cli/arguments.c src/cli/cli.h src/cli/commands.c src/cli/eval.c src/cli/export.c \
	src/cli/inspect.c src/cli/main.c src/cli/options.c src/cli/options.h src/cli/plan.c \
	src/cli/report.c src/cli/run_file.c src/cli/sample.c src/cli/selftest.c src/cli/tokenize.c \
	src/cli/train.c

common_sources = \
	src/backend/backend.h src/backend/cpu/cpu.c src/backend/cpu/cpu.h src/backend/cpu/onednn.h \
	src/backend/cpu/state.h src/backend/cuda/cuda.h src/backend/gpu.h src/backend/host_view.c \
	src/backend/host_view.h src/backend/product.h src/backend/ref/attention.c \
	src/backend/ref/element.h src/backend/ref/layers.c src/backend/ref/losses.c \
	src/backend/ref/pointwise.c src/backend/ref/ref.c src/backend/ref/ref.h src/base/anchor.c \
	src/base/anchor.h src/base/arena.c src/base/arena.h src/base/base.h src/base/box.c \
	src/base/box.h src/base/buffer.h src/base/clock.h src/base/console.c src/base/console.h \
	src/base/dtype.h src/base/encoding.c src/base/encoding.h src/base/error.c src/base/error.h \
	src/base/escape.c src/base/escape.h src/base/file.c src/base/file.h src/base/glob.c \
	src/base/glob.h src/base/held_file.c src/base/held_file.h src/base/interrupt.c \
	src/base/interrupt.h src/base/json.c src/base/json.h src/base/json_text.c \
	src/base/json_text.h src/base/library.c src/base/library.h src/base/name_table.c \
	src/base/name_table.h src/base/output.c src/base/output.h src/base/random.c src/base/random.h \
	src/base/rewrite.c src/base/rewrite.h src/base/signature.c src/base/signature.h \
	src/base/standard_streams.c src/base/standard_streams.h src/base/suggest.c src/base/task.c \
	src/base/task.h src/base/terminal.c src/base/terminal.h src/base/text.c src/base/text.h \
	src/base/unicode.c src/base/unicode.h src/comm/comm.h src/comm/launcher.c src/comm/launcher.h \
	src/comm/mpi.c src/comm/nccl.h src/comm/watchdog.c src/comm/watchdog.h src/config/config.c \
	src/config/config.h src/config/expr.c src/config/expr.h src/config/foreign.c \
	src/config/foreign.h src/config/guess.c src/config/key_value.c src/config/keys.c \
	src/config/keys.h src/config/mend.c src/config/mend.h src/config/setting.c \
	src/config/setting.h src/config/syntax.c src/config/syntax.h src/config/typed.c \
	src/corpus/cache.c src/corpus/cache.h src/corpus/cache_key.c src/corpus/cache_key.h \
	src/corpus/chat.c src/corpus/chat.h src/corpus/chat_answers.c src/corpus/chat_answers.h \
	src/corpus/chat_choose.c src/corpus/chat_format.c src/corpus/chat_format.h \
	src/corpus/chat_messages.c src/corpus/chat_messages.h src/corpus/chat_omissions.c \
	src/corpus/chat_omissions.h src/corpus/corpus.c src/corpus/corpus.h src/corpus/csv_rows.c \
	src/corpus/decompress.c src/corpus/decompress.h src/corpus/draft.c src/corpus/draft.h \
	src/corpus/format.c src/corpus/format.h src/corpus/json_rows.c src/corpus/parquet.h \
	src/corpus/parquet_rows.c src/corpus/progress.h src/corpus/row.c src/corpus/row.h \
	src/corpus/row_ids.c src/corpus/row_reader.c src/corpus/row_reader.h src/corpus/row_shapes.c \
	src/corpus/row_shapes.h src/corpus/tally.c src/corpus/tally.h src/corpus/text_file.c \
	src/corpus/text_file.h src/cost/cost.c src/cost/cost.h src/cost/machine.c src/cost/machine.h \
	src/cost/machine_file.c src/data/dataset.c src/data/dataset.h src/data/dataset_files.c \
	src/data/dataset_text.c src/data/dataset_text.h src/data/dataset_tokenizer.c src/data/mix.c \
	src/data/mix.h src/data/mix_resume.c src/data/pinned_file.c src/data/pinned_file.h \
	src/data/sampler.c src/data/source.c src/data/source.h src/data/source_check.c \
	src/data/source_list.c src/data/source_read.c src/data/source_read.h src/data/source_text.c \
	src/data/source_text.h src/data/token_file.c src/data/token_file.h src/data/token_record.c \
	src/data/token_record.h src/graph/graph.c src/graph/graph.h src/graph/op.c src/graph/op.h \
	src/graph/placement.c src/graph/placement.h src/graph/rules.c src/graph/rules.h \
	src/graph/shape.c src/graph/shape.h src/jinja/access.c src/jinja/builtins/builtin.c \
	src/jinja/builtins/builtin.h src/jinja/builtins/format.c src/jinja/builtins/functions.c \
	src/jinja/builtins/list_filters.c src/jinja/builtins/string_methods.c \
	src/jinja/builtins/tests.c src/jinja/builtins/text_filters.c src/jinja/compare.c \
	src/jinja/evaluate.c src/jinja/evaluate.h src/jinja/execute.c src/jinja/letters.c \
	src/jinja/loop.c src/jinja/object.c src/jinja/object.h src/jinja/operators.c \
	src/jinja/parse_expression.c src/jinja/parse_statement.c src/jinja/parser.c \
	src/jinja/parser.h src/jinja/print.c src/jinja/rendering.c src/jinja/rendering.h \
	src/jinja/scope.c src/jinja/string.c src/jinja/string.h src/jinja/template.h src/jinja/tree.h \
	src/jinja/turns.c src/jinja/variables.c src/model/build.c src/model/compare.c \
	src/model/family.c src/model/family.h src/model/hf_check.c src/model/hf_config.h \
	src/model/hf_match.c src/model/hf_normalise.c src/model/hf_read.c src/model/model.h \
	src/model/pattern.c src/model/shard.c src/model/shard.h src/model/source.c \
	src/model/vocabulary.c src/model/vocabulary.h src/ops/activation.c src/ops/attention.c \
	src/ops/builder.c src/ops/builder.h src/ops/cross_entropy.c src/ops/dropout.c \
	src/ops/elementwise.c src/ops/embedding.c src/ops/kinds.c src/ops/linear.c src/ops/mean.c \
	src/ops/mse.c src/ops/norm.c src/ops/ops.h src/ops/plumbing.c src/ops/position.c \
	src/ops/rope.c src/ops/softcap.c src/parallel/complete.c src/parallel/complete.h \
	src/parallel/granule.c src/parallel/granule.h src/parallel/layout.c src/parallel/layout.h \
	src/parallel/reshard.c src/parallel/reshard.h src/parallel/route.c src/parallel/route.h \
	src/parallel/sync.c src/parallel/sync.h src/passes/autodiff.c src/passes/autodiff.h \
	src/passes/fusion.c src/passes/fusion.h src/passes/padding.c src/passes/padding.h \
	src/passes/precision.c src/passes/precision.h src/passes/recompute.c src/passes/recompute.h \
	src/pipeline/cuts.c src/pipeline/cuts.h src/pipeline/partition.c src/pipeline/partition.h \
	src/pipeline/program.c src/pipeline/program.h src/pipeline/schedule.c src/pipeline/schedule.h \
	src/pipeline/simulate.c src/pipeline/timeline.c src/pipeline/timeline.h src/pipeline/verify.c \
	src/plan/advice.c src/plan/choices.c src/plan/choices.h src/plan/compile.c \
	src/plan/estimate.c src/plan/estimate.h src/plan/make.c src/plan/memplan.c src/plan/memplan.h \
	src/plan/pack.c src/plan/pack.h src/plan/plan.c src/plan/plan.h src/plan/search.c \
	src/plan/search.h src/plan/sketch.c src/plan/sketch.h src/plan/timing.c src/plan/timing.h \
	src/report/events.c src/report/events.h src/report/flops.c src/report/flops.h \
	src/report/fold.c src/report/fold.h src/report/history.c src/report/history.h \
	src/report/metrics.c src/report/metrics.h src/report/page/charts.c src/report/page/memory.c \
	src/report/page/page.c src/report/page/page.h src/report/page/parts.h \
	src/report/page/pipeline.c src/report/page/settings.c src/report/progress.c \
	src/report/progress.h src/report/rows.c src/report/rows.h src/report/say.c src/report/say.h \
	src/report/show.h src/report/show_graph.c src/report/show_json.c src/report/show_schedule.c \
	src/report/show_settings.c src/report/show_summary.c src/report/trace.c src/report/trace.h \
	src/runtime/announce.c src/runtime/announce.h src/runtime/audit.c src/runtime/audit.h \
	src/runtime/cgroup.c src/runtime/cgroup.h src/runtime/checkpoint.c src/runtime/checkpoint.h \
	src/runtime/device_open.c src/runtime/device_open.h src/runtime/devices.c \
	src/runtime/devices.h src/runtime/executor.c src/runtime/executor.h src/runtime/export.c \
	src/runtime/export.h src/runtime/export_write.c src/runtime/feed.c src/runtime/feed.h \
	src/runtime/generate.c src/runtime/generate.h src/runtime/identity.c src/runtime/identity.h \
	src/runtime/identity_load.c src/runtime/identity_load.h src/runtime/job.c src/runtime/job.h \
	src/runtime/job_compile.c src/runtime/job_data.c src/runtime/job_data.h \
	src/runtime/job_inputs.c src/runtime/job_inputs.h src/runtime/kernel_trial.c \
	src/runtime/kernel_trial.h src/runtime/kv_cache.c src/runtime/kv_cache.h src/runtime/lanes.c \
	src/runtime/lanes.h src/runtime/measure.c src/runtime/measure.h src/runtime/optimizer.c \
	src/runtime/optimizer.h src/runtime/packing.c src/runtime/packing.h src/runtime/probe.c \
	src/runtime/probe.h src/runtime/record.c src/runtime/record.h src/runtime/relay.c \
	src/runtime/relay.h src/runtime/resources.c src/runtime/resources.h src/runtime/run_watch.c \
	src/runtime/run_watch.h src/runtime/sampling.c src/runtime/sampling.h src/runtime/saver.c \
	src/runtime/saver.h src/runtime/selftest.h src/runtime/selftest_kernels.c \
	src/runtime/selftest_transfers.c src/runtime/stop.c src/runtime/stop.h src/runtime/stored.c \
	src/runtime/stored.h src/runtime/stored_model.c src/runtime/summary.c src/runtime/summary.h \
	src/runtime/summary_settings.c src/runtime/train.c src/runtime/train.h \
	src/runtime/train_mix.c src/runtime/train_mix.h src/runtime/train_prepare.c \
	src/runtime/train_scores.c src/runtime/train_scores.h src/runtime/transfer.c \
	src/runtime/transfer.h src/runtime/weights.c src/runtime/weights.h \
	src/store/checkpoint_open.c src/store/checkpoint_open.h src/store/hf_folder.c \
	src/store/hf_folder.h src/store/json_file.c src/store/json_file.h src/store/manifest.c \
	src/store/manifest.h src/store/manifest_json.c src/store/manifest_json.h src/store/pieces.c \
	src/store/pieces.h src/store/places.c src/store/places.h src/store/run_claim.c \
	src/store/run_claim.h src/store/run_folder.c src/store/run_folder.h src/store/safetensors.h \
	src/store/safetensors_read.c src/store/safetensors_write.c src/store/schema.c \
	src/store/schema.h src/store/weights_files.c src/store/weights_files.h src/tokenizer/added.c \
	src/tokenizer/added.h src/tokenizer/bpe.h src/tokenizer/bpe_encode.c \
	src/tokenizer/bpe_merge.c src/tokenizer/bpe_merge.h src/tokenizer/bpe_model.c \
	src/tokenizer/bpe_read.c src/tokenizer/bpe_steps.c src/tokenizer/bpe_steps.h \
	src/tokenizer/cut.c src/tokenizer/decoder.c src/tokenizer/encoder.c src/tokenizer/encoder.h \
	src/tokenizer/pattern.c src/tokenizer/pattern.h src/tokenizer/tokenizer.c \
	src/tokenizer/tokenizer.h src/tokenizer/tokenizer_add.c src/tokenizer/tokenizer_config.c \
	src/tokenizer/tokenizer_export.c src/tokenizer/tokenizer_files.c \
	src/tokenizer/tokenizer_files.h src/tokenizer/tokenizer_open.c \
	src/tokenizer/tokenizer_templates.c

isa_sources = \
	src/backend/cpu/isa/attention.c src/backend/cpu/isa/convert.c \
	src/backend/cpu/isa/functions.h src/backend/cpu/isa/gemm.c src/backend/cpu/isa/gemm.h \
	src/backend/cpu/isa/gemm_threads.c src/backend/cpu/isa/isa.h \
	src/backend/cpu/isa/losses.c src/backend/cpu/isa/norms.c src/backend/cpu/isa/pack.c \
	src/backend/cpu/isa/pointwise.c src/backend/cpu/isa/products.c src/backend/cpu/isa/table.c \
	src/backend/cpu/isa/tables.c src/backend/cpu/isa/tile.h src/backend/cpu/isa/updates.c

cuda_host_sources = \
	src/backend/cuda/attention.c src/backend/cuda/attention.h \
	src/backend/cuda/attention_blocks.c src/backend/cuda/attention_fused.c \
	src/backend/cuda/attention_graph.c src/backend/cuda/attention_graph.h \
	src/backend/cuda/attention_rehearsal.c src/backend/cuda/blas.c src/backend/cuda/cuda.c \
	src/backend/cuda/fusion_graph.c src/backend/cuda/fusion_graph.h src/backend/cuda/products.c \
	src/backend/cuda/products.h src/backend/cuda/queues.c src/backend/cuda/state.h

cuda_kernel_sources = \
	src/backend/cuda/boxes.cu src/backend/cuda/chunks.cuh src/backend/cuda/dropout.cuh \
	src/backend/cuda/losses.cu src/backend/cuda/norms.cu src/backend/cuda/pointwise.cu \
	src/backend/cuda/reductions.cuh src/backend/cuda/softmax.cu src/backend/cuda/tables.cu \
	src/backend/cuda/updates.cu

unit_sources = \
	tests/unit/main.c tests/unit/test_base.c tests/unit/test_config.c tests/unit/test_corpus.c \
	tests/unit/test_cuts.c tests/unit/test_data.c tests/unit/test_escape.c \
	tests/unit/test_formats.c tests/unit/test_gradients.c tests/unit/test_hf.c \
	tests/unit/test_jinja.c tests/unit/test_kernels.c tests/unit/test_lifetimes.c \
	tests/unit/test_machine.c tests/unit/test_manifest.c tests/unit/test_memory.c \
	tests/unit/test_mix.c tests/unit/test_model.c tests/unit/test_pinned_file.c \
	tests/unit/test_placements.c tests/unit/test_precision.c tests/unit/test_report.c \
	tests/unit/test_routes.c tests/unit/test_rows.c tests/unit/test_runtime.c \
	tests/unit/test_schedules.c tests/unit/test_search.c tests/unit/test_store.c \
	tests/unit/test_suggest.c tests/unit/test_tokenizer.c tests/unit/unit.h

dist_man_MANS = \
	man/apt-train-chat.7 man/apt-train-checkpoint.5 man/apt-train-cluster.7 man/apt-train-cuda.7 \
	man/apt-train-data.7 man/apt-train-finetune.7 man/apt-train-migration.7 man/apt-train-model.5 \
	man/apt-train-parallel.7 man/apt-train-performance.7 man/apt-train-planner.7 \
	man/apt-train-tokenizer.7 man/apt-train.1 man/apt-train.cfg.5

model_files = \
	models/every_op.cfg models/gpt2.cfg models/hf/common/any.cfg models/hf/common/llama-like.cfg \
	models/hf/common/qwen.cfg models/hf/gpt2.cfg models/hf/llama.cfg models/hf/qwen2.cfg \
	models/hf/qwen3.cfg models/llama.cfg models/mlp.cfg

config_files = \
	configs/clusters/a100.cfg configs/clusters/h100.cfg configs/gpt-2x2x2.cfg configs/gpt.cfg \
	configs/gpt2-124m.cfg configs/mlp.cfg configs/smollm2-finetune.cfg
