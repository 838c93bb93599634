// The driver's calls for modules, streams, the work on them, and graphs.
#include <sys/mman.h>

#include <cstring>

#include "context.h"

using namespace emulator;

namespace {

constexpr uint32_t FATBIN_MAGIC = 0xba55ed50;

// Freed memory is unmapped, or starts with the allocator's own notes.
void check_image(const Module& module) {
  constexpr uintptr_t PAGE = 4096;
  const bool mapped = msync(reinterpret_cast<void*>(uintptr_t(module.image) / PAGE * PAGE), 1, MS_ASYNC) == 0;
  require(mapped && memcmp(module.image, &FATBIN_MAGIC, sizeof FATBIN_MAGIC) == 0, CUDA_ERROR_INVALID_IMAGE,
          "the module's image is gone, but kernels load from it lazily");
}

bool fits(Dim3 size, Dim3 limit) { return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z; }

// Stricter than the real driver, which would stage a copy of unpinned memory, and
// might block to do so.
CUresult submit_transfer(const char* name, CUstream stream, Transfer transfer) {
  return call_in_context(name, [&](Context& context) {
    if (transfer.bytes == 0) return;
    require(context.holds(transfer), CUDA_ERROR_INVALID_VALUE, "the range is outside any allocation of device or pinned memory");
    context.streams[stream].submit(transfer);
  });
}

void* address_of(CUdeviceptr pointer) { return reinterpret_cast<void*>(pointer); }

void forbid_if_capturing(Stream& stream) {
  if (stream.capture) stream.capture->invalidated = true;
  require(!stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed on a stream that is capturing");
}

}  // namespace

// Whatever the image holds, the module's kernels are those compiled into this library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call_in_context(__func__, [&](Context& context) {
    context.forbid_during_capture();
    forbid_while_gathering();
    require(image, CUDA_ERROR_INVALID_VALUE, "the image is null");
    require(memcmp(image, &FATBIN_MAGIC, sizeof FATBIN_MAGIC) == 0, CUDA_ERROR_INVALID_IMAGE, "the image is not a fatbin");
    *module = context.modules.add({image, {}});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call_in_context(__func__, [&](Context& context) {
    context.forbid_during_capture();
    forbid_while_gathering();
    context.finish_all();
    check_image(context.modules[module]);
    for (const auto& [kernel, function] : context.modules[module].functions) context.functions.remove(function);
    context.modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call_in_context(__func__, [&](Context& context) {
    forbid_while_gathering();
    check_image(context.modules[handle]);
    auto& module = context.modules[handle].functions;
    const Kernel* kernel = Kernel::find(name);
    require(kernel, CUDA_ERROR_NOT_FOUND);
    if (!module.count(kernel)) module[kernel] = context.functions.add({kernel, DEFAULT_SHARED_BYTES});
    *function = module[kernel];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call_in_context(__func__, [&](Context& context) {
    Function& function = context.functions[handle];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      return require(value >= -1 && value <= 100, CUDA_ERROR_INVALID_VALUE, "the carve-out is not a percentage");
    }
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE, "this attribute cannot be set");
    require(unsigned(value) <= MAX_SHARED_BYTES, CUDA_ERROR_INVALID_VALUE, "a block has at most 99 KB of shared memory");
    function.max_shared_bytes = value;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *stream = context.streams.add({});
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call_in_context(__func__, [&](Context& context) {
    context.finish(context.streams[stream]);
    context.streams.remove(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call_in_context(__func__, [&](Context& context) {
    forbid_if_capturing(context.streams[stream]);
    context.forbid_during_capture();
    context.finish(context.streams[stream]);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return submit_transfer(__func__, stream, {Transfer::FILL, address_of(to), nullptr, bytes, value});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return submit_transfer(__func__, stream, {Transfer::UPLOAD, address_of(to), const_cast<void*>(from), bytes, 0});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit_transfer(__func__, stream, {Transfer::DOWNLOAD, address_of(from), to, bytes, 0});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit_transfer(__func__, stream, {Transfer::COPY, address_of(to), address_of(from), bytes, 0});
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes, CUstream stream, void** params, void** extra) {
  return call_in_context(__func__, [&](Context& context) {
    const Function& function = context.functions[handle];
    const Kernel& kernel = *function.kernel;
    const Dim3 grid = {grid_x, grid_y, grid_z}, threads = {block_x, block_y, block_z};
    require(fits(grid, MAX_GRID), CUDA_ERROR_INVALID_VALUE, "the grid is empty or over the limit");
    require(fits(threads, MAX_BLOCK) && threads.count() <= MAX_THREADS, CUDA_ERROR_INVALID_VALUE, "the block is empty or over the limit");
    require(threads.count() <= kernel.max_threads, CUDA_ERROR_INVALID_VALUE, "the block is over the kernel's launch bound");
    require(shared_bytes <= function.max_shared_bytes, CUDA_ERROR_INVALID_VALUE, "shared memory is over the kernel's limit");
    require(!extra, CUDA_ERROR_NOT_SUPPORTED, "parameters in `extra` are not emulated");
    require(params && params[0], CUDA_ERROR_INVALID_VALUE, "the kernel's parameter is missing");
    require(!is_set_for("REFUSED_LAUNCH", context.card), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    const auto* bytes = static_cast<const unsigned char*>(params[0]);
    context.streams[stream].submit(Launch{&kernel, grid, threads, shared_bytes, {bytes, bytes + kernel.params_bytes}, int(setting("CAPABILITY", 80))});
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = context.streams[handle];
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture = Capture{mode, std::this_thread::get_id(), false, {}};
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = context.streams[handle];
    require(stream.capture.has_value(), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    require(stream.capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || stream.capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    Capture capture = std::move(*stream.capture);
    stream.capture.reset();
    require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = context.graphs.add(std::make_shared<const std::vector<Operation>>(std::move(capture.operations)));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return call_in_context(__func__, [&](Context& context) {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "flags are not emulated");
    forbid_while_gathering();
    *executable = context.executables.add(context.graphs[graph]);
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  return call_in_context(__func__, [&](Context& context) {
    context.executables[executable];
    forbid_if_capturing(context.streams[stream]);
    forbid_while_gathering();
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = context.streams[handle];
    forbid_if_capturing(stream);
    stream.submit(context.executables[executable]);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call_in_context(__func__, [&](Context& context) { context.graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call_in_context(__func__, [&](Context& context) {
    forbid_while_gathering();
    context.executables.remove(executable);
    driver().changed.notify_all();
  });
}
