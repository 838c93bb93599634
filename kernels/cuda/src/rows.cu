// Kernels that give each row a block, and each thread 16-byte pieces of it. Memory
// bounds their speed, or with few rows the latency of a launch.
#include "reduce.cuh"

constexpr int ROW_THREADS = 512;

// Converts rows of a checkpoint, and lays them out in the tiles of their stack.
KERNEL(pack_rows, PackParams, ROW_THREADS) {
  const int64_t start = int64_t(blockIdx.x) * p.inputs;
  const int number = p.start + blockIdx.x, row = number / p.part_rows * p.matrix_rows + p.first + number % p.part_rows * p.step;
  for (int column = threadIdx.x * PIECE; column < p.inputs; column += blockDim.x * PIECE) {
    float values[PIECE] = {};
#pragma unroll
    for (int i = 0; i < PIECE; i++) {
      if (column + i >= p.inputs) continue;
      values[i] = p.src_type == TYPE_F32 ? static_cast<const float*>(p.src)[start + column + i]
                                         : widen(p.src_type, static_cast<const uint16_t*>(p.src)[start + column + i]);
    }
    store_piece(p.dst, row, column, values);
  }
}

// Loads a piece of an input's first `width` values, padded with zeros.
INLINE void load_input(float (&values)[PIECE], const float* input, int column, int width) {
#pragma unroll
  for (int i = 0; i < PIECE; i++) values[i] = column + i < width ? input[column + i] : 0;
}

KERNEL(embed, EmbedParams, ROW_THREADS) {
  const int token = token_of(p.lookup);
  if (token >= p.lookup.tokens) return;
  for (int column = threadIdx.x * PIECE; column < p.table.width; column += blockDim.x * PIECE) {
    float values[PIECE];
    if (token < 0) {
      load_input(values, input_of(*p.lookup.step, token), column, p.width);
    } else {
      const uint4 piece = *reinterpret_cast<const uint4*>(at(p.table, token, column));
      const uint32_t pairs[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
      for (int i = 0; i < PIECE; i++) values[i] = widen(p.table.type, uint16_t(pairs[i / 2] >> (i % 2 * 16))) * p.scale;
    }
    store_floats(at(p.residual, blockIdx.x, column), values);
  }
}

KERNEL(import_rows, ImportParams, ROW_THREADS) {
  const int token = p.step->rows[blockIdx.x].token;
  if (token >= 0) return;  // a row that pads the step has no input
  for (int column = threadIdx.x * PIECE; column < p.dst.width; column += blockDim.x * PIECE) {
    float values[PIECE];
    load_input(values, input_of(*p.step, token), column, p.width);
    store_piece(p.dst, blockIdx.x, column, values);
  }
}

// The next three serve only pictures and encoders of text, so they move single values, and take any width.
KERNEL(add_input, AddInputParams, ROW_THREADS) {
  const int token = p.step->rows[blockIdx.x].token;
  if (token >= 0) return;
  for (int column = threadIdx.x; column < p.width; column += blockDim.x) *at(p.sums, blockIdx.x, column) += input_of(*p.step, token)[p.first + column];
}

KERNEL(concat_sums, ConcatSumsParams, ROW_THREADS) {
  for (int column = threadIdx.x; column < p.width * p.run; column += blockDim.x) {
    *at(p.dst, blockIdx.x, column) = *at(p.src, blockIdx.x * p.run + column / p.width, column % p.width);
  }
}

KERNEL(concat_rows, ConcatParams, ROW_THREADS) {
  for (int column = threadIdx.x; column < p.width * p.run; column += blockDim.x) {
    *at(p.dst, blockIdx.x, column) = *at(p.src, blockIdx.x * p.run + column / p.width, column % p.width);
  }
}

// Adds delta, scaled, to the residual stream, and norms it. Padding is zero throughout.
// Sums are a chain for each thread, and then the block's tree.
KERNEL(add_and_norm, NormParams, ROW_THREADS) {
  float values[PIECE], other[PIECE], sum = 0, squares = 0, mean = 0;
  auto each_piece = [&](auto visit) {
    for (int column = threadIdx.x * PIECE; column < p.dst.width; column += blockDim.x * PIECE) {
      load_floats(values, at(p.residual, blockIdx.x, column));
      visit(column);
    }
  };
  each_piece([&](int column) {
    if (p.delta.data) {
      load_floats(other, at(p.delta, blockIdx.x, column));
#pragma unroll
      for (int i = 0; i < PIECE; i++) values[i] = fmaf(other[i], p.delta_scale, values[i]);
      store_floats(at(p.residual, blockIdx.x, column), values);
    }
#pragma unroll
    for (int i = 0; i < PIECE; i++) sum += values[i], squares = fmaf(values[i], values[i], squares);
  });
  if (p.bias) {
    mean = reduce_block(sum, Sum()) / p.width, squares = 0;
    each_piece([&](int column) {
#pragma unroll
      for (int i = 0; i < PIECE; i++) squares += column + i < p.width ? (values[i] - mean) * (values[i] - mean) : 0;
    });
  }
  const float factor = rsqrtf(reduce_block(squares, Sum()) / p.width + p.eps);
  each_piece([&](int column) {
    float bias[PIECE] = {};
    if (p.bias) load_floats(bias, p.bias + column);
    load_floats(other, p.weight + column);
#pragma unroll
    for (int i = 0; i < PIECE; i++) values[i] = fmaf((values[i] - mean) * factor, other[i], bias[i]);
    store_piece(p.dst, blockIdx.x, column, values);
    if (p.replaces) store_floats(at(p.residual, blockIdx.x, column), values);
  });
}

// Collects the rows that a slice of the outputs names.
KERNEL(gather, GatherParams, ROW_THREADS) {
  const int output = p.first + blockIdx.x;
  if (output >= p.step->output_count) return;
  const int row = p.step->outputs[output].row;
  for (int column = threadIdx.x * PIECE; column < p.src.width; column += blockDim.x * PIECE) {
    *reinterpret_cast<uint4*>(at(p.dst, blockIdx.x, column)) = *reinterpret_cast<const uint4*>(at(p.src, row, column));
  }
}
