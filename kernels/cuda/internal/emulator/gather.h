// All-gathers among the cards, for the stand-in for NCCL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace emulator {

struct Clique;

// Gather is one card's part in an all-gather, as its stream or a graph holds it.
struct Gather {
  std::shared_ptr<Clique> clique;
  int rank;
  const unsigned char* send;
  unsigned char* receive;
  size_t bytes;
  // Zero, or how many gathers the rank had captured with this one. NCCL needs all ranks to
  // launch graphs from the same capture.
  uint64_t capture;
  std::shared_ptr<void> in_graph;  // see Clique::graphs
};

struct Clique {
  struct Rank {
    const Gather* waiting = nullptr;  // that its stream has reached
    uint64_t queued = 0, captured = 0;
    bool ended = false;  // aborted or destroyed
  };

  std::vector<Rank> ranks;
  uint64_t completed = 0;
  bool mismatched = false;
  // Each captured gather holds a copy, so the count tells whether any graph is left.
  std::shared_ptr<void> graphs = std::make_shared<int>();

  // Whether a card has queued a gather that could be waiting on a real one.
  bool is_gathering() const;
};

// Waits until every rank's stream has reached its part, and only then copies. As on real
// cards, nothing but an abort ends the wait if one never comes or if the parts do not match.
void run(const Gather& gather);

// For calls that may hold up other cards' launches until the card that makes them is idle.
void forbid_while_gathering();

}  // namespace emulator
