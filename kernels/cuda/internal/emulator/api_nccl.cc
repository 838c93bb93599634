// A stand-in for the calls of NCCL that Stoic makes. libnccl.so.2 is a link to this library.
#include <algorithm>
#include <chrono>
#include <cstring>

#include "context.h"

namespace emulator {
namespace {

enum Result { SUCCESS, UNHANDLED_CUDA_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE };
constexpr int UINT8 = 1;
constexpr std::chrono::minutes PATIENCE{2};

struct Communicator {
  std::shared_ptr<Clique> clique;
  int rank;
};

Handles<void*, Communicator>& communicators() {
  static auto& all = *new Handles<void*, Communicator>;
  return all;
}

template <typename Body>
Result call_nccl(const char* name, Body body) {
  const CUresult result = call(name, body);
  return result == CUDA_SUCCESS                ? SUCCESS
         : result == CUDA_ERROR_INVALID_VALUE  ? INVALID_ARGUMENT
         : result == CUDA_ERROR_INVALID_HANDLE ? INVALID_USAGE
                                               : UNHANDLED_CUDA_ERROR;
}

void mismatch(Clique& clique, const char* how) {
  if (!clique.mismatched) fprintf(stderr, "emulator: ncclAllGather: %s\n", how);
  clique.mismatched = true;
}

void complete(Clique& clique) {
  const Gather& first = *clique.ranks[0].waiting;
  for (const Clique::Rank& rank : clique.ranks) {
    if (rank.waiting->bytes != first.bytes) return mismatch(clique, "the ranks' sizes differ");
    if (rank.waiting->capture != first.capture) return mismatch(clique, "the ranks' gathers are not from one capture");
  }
  if (setting("BROKEN_LINK", 0)) return;
  if (int64_t(++clique.completed) != setting("DROPPED_GATHER", 0)) {
    for (const Clique::Rank& to : clique.ranks) {
      for (const Clique::Rank& from : clique.ranks) {
        memmove(to.waiting->receive + from.waiting->rank * first.bytes, from.waiting->send, first.bytes);
      }
    }
  }
  for (Clique::Rank& rank : clique.ranks) rank.waiting = nullptr;
  driver().changed.notify_all();
}

// As in NCCL, the last rank to end waits for the graphs, and frees all the communicators.
void end(void* handle) {
  const auto [clique, rank] = communicators()[handle];
  require(!clique->ranks[rank].ended, CUDA_ERROR_INVALID_HANDLE, "the communicator has been ended already");
  clique->ranks[rank].ended = true;
  driver().changed.notify_all();
  if (!std::all_of(clique->ranks.begin(), clique->ranks.end(), [](const Clique::Rank& r) { return r.ended; })) return;
  driver().changed.wait(driver().mutex, [&graphs = clique->graphs] { return graphs.use_count() == 1; });
  auto& all = communicators().objects;
  for (auto i = all.begin(); i != all.end();) i = i->second.clique == clique ? all.erase(i) : std::next(i);
}

}  // namespace

bool Clique::is_gathering() const {
  return std::any_of(ranks.begin(), ranks.end(), [&](const Rank& rank) { return rank.queued > completed; }) &&
         std::none_of(ranks.begin(), ranks.end(), [](const Rank& rank) { return rank.ended; });
}

void forbid_while_gathering() {
  for (const auto& [handle, communicator] : communicators().objects) {
    require(!communicator.clique->is_gathering(), CUDA_ERROR_ILLEGAL_STATE, "a gather is waiting, so real cards could deadlock here");
  }
}

void run(const Gather& gather) {
  Clique& clique = *gather.clique;
  Clique::Rank& own = clique.ranks[gather.rank];
  if (own.ended) return;
  own.waiting = &gather;
  if (std::all_of(clique.ranks.begin(), clique.ranks.end(), [](const Clique::Rank& rank) { return rank.waiting; })) complete(clique);
  while (!driver().changed.wait_for(driver().mutex, PATIENCE, [&] { return !own.waiting || own.ended; })) {
    mismatch(clique, "a rank has not come for minutes");
  }
  own.waiting = nullptr;
}

extern "C" {

Result ncclGetVersion(int* version) {
  *version = setting("NCCL", 22705);
  return SUCCESS;
}

const char* ncclGetErrorString(Result result) {
  constexpr const char* TEXTS[] = {"no error", "unhandled cuda error", "unhandled system error", "internal error", "invalid argument", "invalid usage"};
  return unsigned(result) < std::size(TEXTS) ? TEXTS[result] : "unknown result code";
}

Result ncclCommInitAll(void** handles, int count, const int* devices) {
  return call_nccl(__func__, [&] {
    require(!devices, CUDA_ERROR_NOT_SUPPORTED, "a list of devices is not emulated");
    require(count > 0 && count <= setting("DEVICES", 1), CUDA_ERROR_INVALID_VALUE, "there are not so many devices");
    forbid_while_gathering();
    const auto clique = std::make_shared<Clique>();
    clique->ranks.resize(count);
    for (int rank = 0; rank < count; rank++) handles[rank] = communicators().add({clique, rank});
  });
}

Result ncclAllGather(const void* send, void* receive, size_t bytes, int type, void* handle, CUstream stream) {
  return call_nccl(__func__, [&] {
    const auto [clique, rank] = communicators()[handle];
    Context& context = driver().contexts[rank];
    const size_t all = clique->ranks.size() * bytes;
    Gather gather = {clique, rank, static_cast<const unsigned char*>(send), static_cast<unsigned char*>(receive), bytes, 0, nullptr};
    require(context.fault == CUDA_SUCCESS, context.fault);
    require(!clique->ranks[rank].ended, CUDA_ERROR_INVALID_HANDLE, "the communicator has been ended");
    require(type == UINT8, CUDA_ERROR_NOT_SUPPORTED, "only bytes are emulated");
    require(context.device.hold(send, bytes) && context.device.hold(receive, all), CUDA_ERROR_INVALID_VALUE,
            "a range is outside any allocation of the rank's card");
    require(gather.send == gather.receive + rank * bytes || gather.send + bytes <= gather.receive || gather.send >= gather.receive + all,
            CUDA_ERROR_INVALID_VALUE, "the ranges overlap, but not as in place");
    if (context.streams[stream].capture) gather.capture = ++clique->ranks[rank].captured, gather.in_graph = clique->graphs;
    context.streams[stream].submit(gather);
  });
}

Result ncclCommGetAsyncError(void* handle, Result* error) {
  return call_nccl(__func__, [&] {
    *error = communicators()[handle].clique->mismatched ? INVALID_USAGE : setting("BROKEN_LINK", 0) ? SYSTEM_ERROR : SUCCESS;
  });
}

Result ncclCommAbort(void* handle) {
  return call_nccl(__func__, [&] { end(handle); });
}

Result ncclCommDestroy(void* handle) {
  return call_nccl(__func__, [&] {
    const Clique& clique = *communicators()[handle].clique;
    require(!clique.is_gathering() && clique.graphs.use_count() == 1, CUDA_ERROR_INVALID_HANDLE, "a gather is left in a stream or a graph, so NCCL would hang");
    end(handle);
  });
}

}  // extern "C"
}  // namespace emulator
