// The driver's state, and what all its calls share.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <variant>

#include "gather.h"
#include "launch.h"
#include "mapping.h"

namespace emulator {

constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 99 << 10;
constexpr Dim3 MAX_GRID = {0x7fffffff, 65535, 65535}, MAX_BLOCK = {MAX_THREADS, MAX_THREADS, 64};

// The value of STOIC_EMULATOR_<name> now.
int64_t setting(const char* name, int64_t otherwise);
// Whether that has the card's bit.
inline bool is_set_for(const char* name, int card) { return setting(name, 0) >> card & 1; }

// Refusal is thrown inside a driver call, to be its result. Mistakes in the
// caller's code have a reason, which goes to stderr.
struct Refusal {
  CUresult result;
  const char* reason;
};

inline void require(bool condition, CUresult result, const char* reason = nullptr) {
  if (!condition) throw Refusal{result, reason};
}

// Handles names objects by numbers that are never reused, so a stale one is refused.
template <typename Handle, typename Object>
struct Handles {
  std::map<Handle, Object> objects;

  Handle add(Object object) {
    static uintptr_t last = 0x1000;
    return objects.emplace(reinterpret_cast<Handle>(++last), std::move(object)).first->first;
  }
  Object& operator[](Handle handle) {
    const auto found = objects.find(handle);
    require(found != objects.end(), CUDA_ERROR_INVALID_HANDLE, "the handle is null, destroyed or unknown");
    return found->second;
  }
  void remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }
};

class Allocations {
 public:
  void* allocate(size_t bytes);
  void free(void* start);
  bool hold(const void* address, size_t bytes) const;
  // Null if no kernel has written just outside any of them.
  const Mapping* overrun() const;
  size_t used() const { return total; }

 private:
  std::map<const void*, std::unique_ptr<Mapping>> mappings;
  size_t total = 0;
};

struct Transfer {
  enum { FILL, UPLOAD, DOWNLOAD, COPY } kind;
  void *device, *other;  // which is pinned, or the source of a COPY
  size_t bytes;
  unsigned char value;
};

using Operation = std::variant<Launch, Transfer, Gather>;
using Graph = std::shared_ptr<const std::vector<Operation>>;

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool invalidated;
  std::vector<Operation> operations;
};

// Work waits in its stream for as long as it may: until the host synchronises.
struct Stream {
  std::vector<std::variant<Operation, Graph>> queue;
  std::optional<Capture> capture;

  // The capture, if there is one, takes the operation in place of the queue.
  void submit(Operation operation);
  void submit(Graph graph);
};

struct Function {
  const Kernel* kernel;
  unsigned max_shared_bytes;
};

struct Module {
  const void* image;  // the caller's, which the driver reads again as it loads each kernel
  std::map<const Kernel*, CUfunction> functions;
};

// Context is a card's primary context. Its last release resets it.
struct Context {
  int card = 0;
  unsigned flags = CU_CTX_SCHED_AUTO;
  int retained = 0;
  CUresult fault = CUDA_SUCCESS;
  Allocations device, pinned;
  Handles<CUstream, Stream> streams;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executables;

  bool holds(const Transfer& transfer) const;

  // For calls that allocate or synchronise, which a graph cannot hold.
  void forbid_during_capture();

  // Both run what is queued, and throw if it faults.
  void finish(Stream& stream);
  void finish_all();

 private:
  void execute(const Operation& operation);
};

struct Driver {
  std::mutex mutex;  // held for the whole of each call, but while it waits for `changed`
  std::condition_variable_any changed;  // a gather has ended, or a graph has gone
  bool initialised = false;
  std::map<int, Context> contexts;  // by card
};

Driver& driver();
extern thread_local Context* current_context;

// Runs the body of the driver call `name`, any time after cuInit.
template <typename Body>
CUresult call(const char* name, Body body) {
  const std::lock_guard lock(driver().mutex);
  try {
    require(driver().initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (refusal.reason) fprintf(stderr, "emulator: %s: %s\n", name, refusal.reason);
    return refusal.result;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

// Likewise for a call that needs a current, working context.
template <typename Body>
CUresult call_in_context(const char* name, Body body) {
  return call(name, [&] {
    require(current_context, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    Context& context = *current_context;
    require(context.retained > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
    require(context.fault == CUDA_SUCCESS, context.fault);
    body(context);
  });
}

}  // namespace emulator
