/* kernels.cc: the back end's kernels, unchanged, as C++ for the emulator. */
#include <cuda_runtime.h>
#include <tile_instructions.h>

#include "backend/cuda/kernels/boxes.cu"
#include "backend/cuda/kernels/dequantize.cu"
#include "backend/cuda/kernels/documents.cu"
#include "backend/cuda/kernels/dpo.cu"
#include "backend/cuda/kernels/experts/experts.cu"
#include "backend/cuda/kernels/experts/routing.cu"
#include "backend/cuda/kernels/general.cu"
#include "backend/cuda/kernels/head.cu"
#include "backend/cuda/kernels/images.cu"
#include "backend/cuda/kernels/losses.cu"
#include "backend/cuda/kernels/norms.cu"
#include "backend/cuda/kernels/pointwise.cu"
#include "backend/cuda/kernels/recurrent/causal_conv.cu"
#include "backend/cuda/kernels/recurrent/delta_rule.cu"
#include "backend/cuda/kernels/rope.cu"
#include "backend/cuda/kernels/softmax.cu"
#include "backend/cuda/kernels/tables.cu"
#include "backend/cuda/kernels/updates.cu"
