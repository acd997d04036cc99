# The Bats helpers, with the GPUs left visible.
visible=${CUDA_VISIBLE_DEVICES-all}
load ../cli/helpers
if [ "$visible" = all ]; then unset CUDA_VISIBLE_DEVICES; else CUDA_VISIBLE_DEVICES=$visible; fi

