// One block of a launch. Its threads are fibers that share one host thread.
//
// The lanes of a warp take turns, each running to its next collective, barrier or
// exit. The last to reach a collective performs it for all, so a warp runs alone
// until it reaches a barrier. Warps and lanes go in rising order between some
// barriers and in falling order between others, so of two accesses that nothing
// orders, each comes first some of the time.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "fiber.h"
#include "launch.h"
#include "mapping.h"

namespace emulator {

constexpr unsigned LANES = 32;

// Site is a line of a kernel's source: by default, that of the call.
struct Site {
  const char* file;
  int line;

  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

struct Thread;
struct Block;

struct alignas(32) Warp {
  // Operands and results of collectives. A lane touches only its own places.
  uint32_t a[16][8];  // row, pair of k
  uint32_t b[8][8];   // pair of k, column
  float c[16][8];
  uint32_t matrices[4][LANES];
  const void* rows[LANES];
  uint64_t offered[LANES], shuffled[LANES];
  unsigned sources[LANES];

  uint64_t meeting;  // the collective that the lanes are gathering at
  Site site;
  unsigned gathered;
  unsigned running;  // lanes that have neither exited nor reached the barrier
  Thread* lanes;
  Block* block;
};

// AsyncCopy is a cp.async that has read its source and not yet written.
struct AsyncCopy {
  void* to;
  uint64_t group;
  unsigned char data[16];
};

struct Thread : Fiber {
  Thread* next;  // in the ring of its warp's running lanes
  Warp* warp;
  Dim3 index;
  unsigned lane;
  bool exited;
  uint64_t open_group;
  std::vector<AsyncCopy> copies;
};

// A Block is reused for every block that its host thread runs.
struct Block {
  Block();

  // Runs the launch's block with this number. `falling` is the order up to its first barrier.
  Fault run(const Launch& launch, uint64_t number, bool falling);

  const Launch* launch;
  Dim3 index;
  unsigned char* shared;

  Fiber scheduler;
  Fault fault;
  Site barrier;
  unsigned at_barrier;

 private:
  void start_threads();
  void run_warp(Warp& warp, bool falling);

  Stacks stacks;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::map<unsigned, Mapping> shared_by_size;
};

// Null on a host thread that is not inside a kernel.
extern __thread Thread* current __attribute__((tls_model("initial-exec")));

// Abandons the launch, blaming the current thread.
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void fail(FaultKind kind, const char* format, ...);

void sync_threads(Site site);

// Collectives. Each works on the operands that the lanes have left in the warp.
enum Collective { MMA_BF16, MMA_F16, LOAD_2, LOAD_4, LOAD_4_TRANSPOSED, SHUFFLE, SYNC_WARP };
void perform(Warp& warp, Collective collective);
void multiply(Warp& warp, bool half);  // mma of f16, or else of bf16

[[noreturn, gnu::cold]] void fail_to_meet(Site site);

// Returns, with the current thread, once the whole warp has made this call and
// the collective is done.
[[gnu::always_inline]] inline Thread* meet(Thread* self, Collective collective, Site site) {
  Warp& warp = *self->warp;
  const uint64_t meeting = uint64_t(site.line) << 8 | collective;
  const unsigned before = warp.gathered++;
  if (before == 0) {
    if (warp.running != LANES) fail_to_meet(site);
    warp.meeting = meeting, warp.site = site;
  } else if (warp.meeting != meeting) {
    fail_to_meet(site);
  }
  if (before == LANES - 1) {
    warp.gathered = 0;
    perform(warp, collective);
    return self;
  }
  Thread* next = self->next;
  current = next;
  return static_cast<Thread*>(switch_fiber(self, next));
}

void copy_async(void* shared, const void* global, bool valid);
void wait_copies(unsigned pending);

}  // namespace emulator
