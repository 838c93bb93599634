// What the Go host code and the kernels agree on. cgo reads this file as C and
// the kernels as C++, so both see one layout of every struct.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
#define DEVICE(type) type*
#else
#define DEVICE(type) uint64_t
#endif

enum {
  PAGE_SIZE_TOKENS = 16,  // kernels.PageSize
  MAX_TOP = 20,           // kernels.MaxTop
  DRAW = -1,              // kernels.Draw
  INVALID = -1,           // kernels.Invalid
  NO_MASK = -1,

  // A matrix is padded with zeros to these multiples, which every tile divides.
  INPUT_UNIT = 128,
  OUTPUT_UNIT = 256,
  STRIP_ROWS = 8,  // see tiles.cuh

  // Quantised weights: see panels.cuh.
  PANEL_COLUMNS = 16,
  PANEL_UNIT = 128,  // a piece's columns are padded to a multiple, which every tile divides
  SLICE = 64,
  LARGE_BLOCK = 256,
  LOOKUP_BIAS = 64,  // see levels.cuh
  MAX_PIECES = 3,
  K_SPLITS = 4,
  REORDER_THREADS = 128,

  KEY_TILE = 32,
  SPLIT_KEYS = 256,
  ATTENTION_STAGES = 3,
  WARP_QUERIES = 16,
  WIDE_WARPS = 4,
  MAX_HEAD = 256,
  BLOCK_VALUES = 128,  // of a larger head's values, a block weighs so many
  PARTIAL_EXTRA = 2,  // floats after a partial's values: its top and total

  MAX_DELTA_SIZE = 128,  // kernels.MaxDeltaSize
  MAX_TAPS = 8,          // kernels.MaxTaps
  DELTA_CHUNK = 8,       // rows
  DELTA_SHARED_BYTES = 24 << 10,

  MAX_EXPERTS = 1024,  // kernels.MaxExperts
  MAX_CHOSEN = 32,     // kernels.MaxChosen
  BUNDLE_ROWS = 32,    // that one block routes
  COMBINE_THREADS = 128,
  DISPATCH_SHARED_BYTES = 9 << 10,

  // Adapters: see adapters.cu.
  MAX_UPDATES = 4,  // kernels.MaxUpdates
  MAX_RANK = 512,   // kernels.MaxRank
  GROUP_ROWS = 16,
  RANK_TILE = 16,
  ADAPTER_THREADS = 256,
  SHRINK_INPUTS = 1024,  // that a block takes at once
  SHRINK_SPLITS = 8,     // at most
  SHRINK_SHARED_BYTES = 8 << 10,
  EXPAND_COLUMNS = 512,

  MAX_MEMBERS = 32,  // of a team
  SPREAD_THREADS = 128,

  ID_BITS = 23,  // see ranks.cuh
  SAMPLE_SHARED_BYTES = 25 << 10,
  BLOCK_SCRATCH_BYTES = 256,
};

enum { TYPE_BF16, TYPE_F16, TYPE_F32 };  // kernels.DType

// The formats of panels.cuh, each named for one of the types that it serves.
enum {
  FORMAT_BF16,
  FORMAT_Q8_0,
  FORMAT_Q4_0,
  FORMAT_Q5_0,
  FORMAT_Q4_1,
  FORMAT_Q5_1,
  FORMAT_Q2_K,
  FORMAT_Q3_K,
  FORMAT_Q4_K,
  FORMAT_Q5_K,
  FORMAT_Q6_K,
  FORMAT_IQ4_NL,
  FORMAT_IQ4_XS,
  FORMAT_NVFP4,
  FORMAT_INT4,
  FORMAT_INT8,
  FORMAT_FP8,
};

// kernels.Activation, and then the halves of a gated product whose types differ:
// the first writes silu(gate), and the second multiplies that in place.
enum { IDENTITY, GATED, GELU, QUICK_GELU, TANH_GELU, GATE_ALONE, UP_ALONE };

// The tiles of the matrix product: rows, columns and depth of a stage, warps
// down and across, and stages. Each fits in 99 KB of shared memory.
#define GEMM_TILES(X)      \
  X(16, 32, 128, 1, 4, 6)  \
  X(32, 64, 128, 1, 4, 4)  \
  X(64, 64, 64, 2, 2, 5)   \
  X(128, 64, 64, 2, 2, 4)  \
  X(128, 128, 32, 2, 2, 4) \
  X(128, 256, 32, 2, 4, 4)

// The tiles for quantised weights: rows and columns, a team's warps down and
// across, teams, and KB of shared memory.
#define QUANTISED_TILES(X) \
  X(8, 32, 1, 2, 4, 80)    \
  X(16, 32, 1, 2, 4, 96)   \
  X(32, 64, 1, 4, 1, 48)   \
  X(64, 64, 1, 4, 1, 64)   \
  X(128, 128, 2, 4, 1, 98)

// Per-step values. They live in device memory, not in a kernel's parameters, so
// that a captured graph serves any step of its size.

typedef struct {
  int32_t token;  // or, complemented, which of Step.inputs replaces it
  int32_t position[3];
  int32_t page, slot;  // page is -1 in a row that only pads the step
} Row;

// Band is a run of one sequence's queries that share a KV head, numbered by
// token and then by head, and a range of whole splits of its keys.
typedef struct {
  int32_t row, offset;  // of the sequence's first token in this step; see Query
  int32_t pages;        // where its page table starts in Step.pages
  int32_t first, queries;
  int32_t first_split, splits;
  int32_t partial;  // its first partial, or -1 if it has all the splits that its queries see
} Band;

typedef struct {
  DEVICE(const Band) bands;
  int64_t count;
} Bands;

// Plan is a step's work for the attentions that have one window. The plans follow the Step in memory.
typedef struct {
  Bands narrow, wide;
  Bands folds;  // bands whose splits were computed apart
} Plan;

// Sequence is one that has recurrent state.
typedef struct {
  int32_t row;    // its first in this step
  int32_t state;  // the slot that it starts from, or -1 for zeros
  int32_t first_save, saves;
} Sequence;

typedef struct {
  int32_t rows, slot;  // the state after so many of the sequence's rows goes to the slot
} Save;

typedef struct {
  int32_t token;
  float bias, repetition, penalty;
} Edit;

typedef struct {
  uint64_t random;
  int32_t row, token, logprobs, top;
  int32_t ranked, processed, as_logits;
  float temperature, top_p, min_p;
  int32_t top_k, first_edit, edits;
  int32_t first_mask_word, mask_words;  // the first is NO_MASK if any token may be drawn
} Output;

// Update is kernels.Update, with weights in the type of the activations.
typedef struct {
  DEVICE(const uint16_t) a;
  DEVICE(const uint16_t) b;
  int32_t first, end;    // of the matrix's stacked rows
  int32_t rank, inputs;  // A's rows are padded with zeros to a multiple of 8 inputs
  int32_t first_job, splits;
  float scale;
} Update;

// AdaptedMatrix is what one adapter does to one matrix.
typedef struct {
  int32_t count, jobs;
  Update updates[MAX_UPDATES];  // in the order of their rows
} AdaptedMatrix;

// RowGroup is rows of a step that have one adapter, or none.
typedef struct {
  DEVICE(const AdaptedMatrix) adapter;  // null, or an entry for each stack
  int32_t count;
  int32_t rows[GROUP_ROWS];  // past count, they repeat the first
} RowGroup;

typedef struct {
  DEVICE(const Row) rows;
  DEVICE(const int32_t) pages;
  DEVICE(const Output) outputs;
  DEVICE(Edit) edits;
  DEVICE(const uint32_t) masks;
  DEVICE(const Sequence) sequences;
  DEVICE(const Save) saves;
  DEVICE(const float) inputs;
  int32_t input_width, sequence_count;
  int32_t output_count, padding;
  int32_t group_count;  // the groups follow the plans in memory
} Step;

typedef struct {
  int32_t token;
  float logprob;
} Candidate;

typedef struct {
  Candidate chosen;
  int32_t rank;
  Candidate top[MAX_TOP];
} Result;

// The parameters of each kernel.

// Tiled is a matrix of 16-bit values in the layout of tiles.cuh.
typedef struct {
  DEVICE(uint16_t) data;
  int32_t width, type;
} Tiled;

// Plain is a row-major matrix of floats.
typedef struct {
  DEVICE(float) data;
  int64_t stride;
} Plain;

// Piece is a run of a product's columns that have one type.
typedef struct {
  DEVICE(const uint8_t) panels;  // in a stack, those of each matrix in turn
  int32_t first, columns;        // both even; a row's last piece includes its padding
  int32_t format;
  // What differs among the types of one format.
  int32_t block_shift;  // a block has 2 to this power weights
  int32_t half_type;    // of 16-bit scales
  uint32_t table[4];    // see levels.cuh
} Piece;

// Quantised is a matrix in the layout of panels.cuh.
typedef struct {
  Piece pieces[MAX_PIECES];
  int32_t slices;
} Quantised;

// RowTile is the rows of a product that one block multiplies, by one matrix of a stack.
typedef struct {
  int32_t first, end;  // the block stops at end or at its own height; they are equal if it has nothing to do
  int32_t matrix;
} RowTile;

// Terms has a row for each of the step's, and a column for each of a matrix's stacked rows.
typedef struct {
  Tiled values;     // its data is null unless the step has an adapter
  int32_t first;    // the column of values for the product's first
  int32_t up;       // if the product's columns alternate between a gate and an up, where the up starts; else 0
  int32_t columns;  // of the product, unpadded
} Terms;

typedef struct {
  DEVICE(const Step) step;
  DEVICE(const RowGroup) groups;
  Tiled src, terms;
  Plain shrunk;    // RANK_TILE values for each job
  int32_t matrix;  // which of an adapter's entries
} AdaptParams;

// src is a run of rows of one part of each matrix in a stack, counted end to end.
typedef struct {
  Tiled dst;
  DEVICE(const void) src;
  int32_t src_type, inputs;
  int32_t start;                   // the number of src's first row
  int32_t part_rows, matrix_rows;  // the latter with its padding
  int32_t first, step;             // row i of the part becomes row first + i*step of its matrix
} PackParams;

// Lookup says which rows a launch embeds, and which tokens its table holds. A row
// whose token is another member's is left as it is.
typedef struct {
  DEVICE(const Step) step;
  int32_t first_row;  // of the step; it becomes row 0 of the residual
  int32_t first_token, tokens;
} Lookup;

typedef struct {
  Lookup lookup;
  Tiled table;
  Plain residual;
  int32_t width;  // unpadded
  float scale;    // of the table's rows
} EmbedParams;

typedef struct {
  Lookup lookup;
  Quantised table;
  Plain residual;
  int32_t width, padded;
  float scale;
} EmbedQuantisedParams;

typedef struct {
  DEVICE(const Step) step;
  Tiled dst;
  int32_t width;  // unpadded
} ImportParams;

typedef struct {
  DEVICE(const Step) step;
  Plain sums;
  int32_t first, width;
} AddInputParams;

typedef struct {
  Plain dst, src;
  int32_t width, run;  // as in ConcatParams
} ConcatSumsParams;

typedef struct {
  Tiled dst, src;
  int32_t width, run;  // of src, unpadded; and how many of its rows make one
} ConcatParams;

typedef struct {
  Tiled dst;
  Plain residual, delta;  // delta.data may be null
  DEVICE(const float) weight;
  DEVICE(const float) bias;  // null in an RMS norm
  int32_t width;
  float delta_scale, eps;
  int32_t replaces;  // the norm becomes the residual stream
} NormParams;

typedef struct {
  Tiled src, weights;
  Plain dst;
  Tiled activated;           // replaces dst unless the activation is IDENTITY
  DEVICE(const float) bias;  // may be null
  // Null, unless weights is a stack of experts. Then rows is the table's length times the tile's height.
  DEVICE(const RowTile) tiles;
  int32_t rows, activation;
  int32_t matrix_rows;  // of each matrix in the stack, padded
  Terms terms;
} GemmParams;

// As GemmParams. Its 16-bit matrices are bf16.
typedef struct {
  Tiled src;
  Quantised weights;
  Plain dst;
  Tiled activated;
  DEVICE(const float) bias;
  DEVICE(const RowTile) tiles;
  int32_t rows, activation;
  Terms terms;
} QuantisedParams;

typedef struct {
  Tiled dst, src;
  DEVICE(const int32_t) orders;  // for each matrix of the stack and each column of dst, a column of src, or -1 for zero
  DEVICE(const RowTile) tiles;   // as in GemmParams
  int32_t rows, height;
} ReorderParams;

// Choice is one of the experts that a row chose.
typedef struct {
  int32_t expert;
  int32_t place;  // among its bundle's choices of that expert
  int32_t slot;
  float weight;
} Choice;

typedef struct {
  DEVICE(const Step) step;
  DEVICE(Choice) choices;  // by row, and then from the highest score down
  DEVICE(int32_t) counts;  // of choices, by bundle and then by expert
  int32_t rows, experts, chosen;
} Routing;

typedef struct {
  Routing routing;
  Plain scores;
  int32_t normalised;
} RouteParams;

typedef struct {
  DEVICE(RowTile) tiles;
  int32_t height, length;
} TileTable;

typedef struct {
  Routing routing;
  Tiled dst, src;
  TileTable up, down;
} DispatchParams;

typedef struct {
  Routing routing;
  Plain dst, outputs;
  Plain scores, shared;  // shared.data may be null
  int32_t width;         // a multiple of 4
} CombineParams;

typedef struct {
  int32_t heads, kv_heads;
  int32_t size, padded;  // of a head
  int32_t query_stride;  // more than size if a gate follows each query
} Heads;

typedef struct {
  DEVICE(const Step) step;
  DEVICE(const float) frequencies;
  DEVICE(const int32_t) axes;  // the number of a position that each frequency takes
  DEVICE(float) angles;        // for each row, the cosines and then the sines
  int32_t pairs;
  float scale;
} AnglesParams;

// Cache is one attention's share of the paged cache.
typedef struct {
  DEVICE(uint16_t) data;
  int64_t page_stride;
} Cache;

typedef struct {
  DEVICE(const Step) step;
  Plain qkv;
  DEVICE(const float) angles;      // null without RoPE
  DEVICE(const float) query_norm;  // either may be null
  DEVICE(const float) key_norm;
  DEVICE(uint16_t) queries;
  Cache cache;
  Heads heads;
  int32_t pairs;  // of a head's elements that turn
  float eps;
} RotateParams;

typedef struct {
  DEVICE(const Step) step;
  DEVICE(const Plan) plan;
  DEVICE(const uint16_t) queries;
  DEVICE(float) partials;
  Cache cache;
  Tiled dst;
  Plain qkv;  // for the gates
  Heads heads;
  int32_t window, causal;
  float factor;  // of the scores, for powers of 2
} AttendParams;

// kernels.DeltaHead
typedef struct {
  int32_t query, key, value, gate, write, forget;
  float rate, bias;
} DeltaHead;

typedef struct {
  DEVICE(const Step) step;
  Tiled dst;
  Plain src, rates;
  DEVICE(const DeltaHead) heads;
  DEVICE(const float) filter;
  DEVICE(const float) norm;
  DEVICE(float) states;  // this layer's part of slot 0
  int64_t slot_stride;
  int32_t key_size, value_size, taps;
  float eps;
} RecurParams;

typedef struct {
  DEVICE(const Step) step;
  Tiled dst, src;
  int32_t first;  // output
} GatherParams;

typedef struct {
  DEVICE(const Step) step;
  Plain logits;
  DEVICE(Result) results;
  int32_t first;  // output
  int32_t vocabulary;
} SampleParams;

// Gathered is the slots of a team's members, end to end. See spread.cu.
typedef struct {
  int64_t slot_bytes;
  int32_t members;
  int32_t starts[MAX_MEMBERS + 1];  // of each member's share, and then the end of the last
} Gathered;

typedef struct {
  Gathered gathered;
  Plain dst, first_slot;
  int32_t width;  // padded
} SpreadSumsParams;

typedef struct {
  Gathered gathered;
  Tiled dst, first_slot;
  int32_t rows;
} SpreadOperandParams;

typedef struct {
  DEVICE(const Step) step;
  Gathered gathered;
  Plain dst, first_slot;
  int32_t first_row, width;  // as in Lookup; padded
} PickParams;
