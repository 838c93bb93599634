#include "context.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace emulator {
namespace {

constexpr size_t ALLOCATION_ALIGNMENT = 256;

CUresult result_of(FaultKind kind) {
  return kind == ILLEGAL_ADDRESS      ? CUDA_ERROR_ILLEGAL_ADDRESS
         : kind == MISALIGNED_ADDRESS ? CUDA_ERROR_MISALIGNED_ADDRESS
                                      : CUDA_ERROR_LAUNCH_FAILED;
}

void count_gather(const Operation& operation) {
  if (const Gather* gather = std::get_if<Gather>(&operation)) gather->clique->ranks[gather->rank].queued++;
}

}  // namespace

thread_local Context* current_context;

Driver& driver() {
  static Driver& only = *new Driver;  // never destroyed: other threads may be calling at exit
  return only;
}

int64_t setting(const char* name, int64_t otherwise) {
  char variable[64] = "STOIC_EMULATOR_";
  const char* value = getenv(strcat(variable, name));
  return value && *value ? strtoll(value, nullptr, 10) : otherwise;
}

void* Allocations::allocate(size_t bytes) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is zero");
  require(bytes < size_t(1) << 46, CUDA_ERROR_OUT_OF_MEMORY);
  auto mapping = std::make_unique<Mapping>(bytes, ALLOCATION_ALIGNMENT, setting("NULL", 0) ? Mapping::ZEROED : Mapping::POISONED);
  void* start = mapping->data();
  mappings[start] = std::move(mapping);
  total += bytes;
  return start;
}

void Allocations::free(void* start) {
  const auto found = mappings.find(start);
  require(found != mappings.end(), CUDA_ERROR_INVALID_VALUE, "no allocation starts there; was it freed already?");
  total -= found->second->size();
  mappings.erase(found);
}

bool Allocations::hold(const void* address, size_t bytes) const {
  const auto above = mappings.upper_bound(address);
  return above != mappings.begin() && std::prev(above)->second->holds(address, bytes);
}

const Mapping* Allocations::overrun() const {
  for (const auto& [start, mapping] : mappings) {
    if (!mapping->margins_intact()) return mapping.get();
  }
  return nullptr;
}

void Stream::submit(Operation operation) {
  if (capture) {
    require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    capture->operations.push_back(std::move(operation));
  } else {
    count_gather(operation);
    queue.emplace_back(std::move(operation));
  }
}

void Stream::submit(Graph graph) {
  for (const Operation& operation : *graph) count_gather(operation);
  queue.emplace_back(std::move(graph));
}

bool Context::holds(const Transfer& transfer) const {
  const Allocations& other = transfer.kind == Transfer::COPY ? device : pinned;
  return device.hold(transfer.device, transfer.bytes) && (transfer.kind == Transfer::FILL || other.hold(transfer.other, transfer.bytes));
}

void Context::forbid_during_capture() {
  bool allowed = true;
  for (auto& [handle, stream] : streams.objects) {
    auto& capture = stream.capture;
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || capture->thread == std::this_thread::get_id()) {
      capture->invalidated = true, allowed = false;
    }
  }
  require(allowed, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during capture");
}

void Context::finish(Stream& stream) {
  for (const auto& work : std::exchange(stream.queue, {})) {
    if (const Graph* graph = std::get_if<Graph>(&work)) {
      for (const Operation& operation : **graph) execute(operation);
    } else {
      execute(std::get<Operation>(work));
    }
  }
}

void Context::finish_all() {
  for (auto& [handle, stream] : streams.objects) finish(stream);
}

void Context::execute(const Operation& operation) {
  if (const Transfer* transfer = std::get_if<Transfer>(&operation)) {
    if (!holds(*transfer)) throw Refusal{fault = CUDA_ERROR_ILLEGAL_ADDRESS, "a graph's copy uses memory that has been freed"};
    if (transfer->kind == Transfer::FILL) memset(transfer->device, transfer->value, transfer->bytes);
    if (transfer->kind == Transfer::UPLOAD || transfer->kind == Transfer::COPY) memcpy(transfer->device, transfer->other, transfer->bytes);
    if (transfer->kind == Transfer::DOWNLOAD) memcpy(transfer->other, transfer->device, transfer->bytes);
    return;
  }
  if (const Gather* gather = std::get_if<Gather>(&operation)) return run(*gather);
  const Launch& launch = std::get<Launch>(operation);
  Fault outcome = {ILLEGAL_ADDRESS, "as STOIC_EMULATOR_FAULT asks"};
  if (!is_set_for("FAULT", card)) {
    if (setting("NULL", 0)) return;
    outcome = run(launch);
  }
  if (const Mapping* overrun = outcome ? nullptr : device.overrun()) {
    outcome.kind = ILLEGAL_ADDRESS;
    snprintf(outcome.what, sizeof outcome.what, "wrote just outside the allocation of %zu bytes at %p", overrun->size(),
             static_cast<void*>(overrun->data()));
  }
  if (!outcome) return;
  fprintf(stderr, "emulator: fault in kernel %s, %s\n", launch.kernel->name, outcome.what);
  throw Refusal{fault = result_of(outcome.kind), nullptr};
}

}  // namespace emulator
