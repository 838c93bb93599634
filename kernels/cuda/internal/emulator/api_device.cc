// The driver's calls for errors, the devices, their contexts and memory.
#include <algorithm>
#include <cstdio>

#include "context.h"

using namespace emulator;

namespace {

struct Error {
  CUresult result;
  const char *name, *text;
};

#define ERROR(result, text) {result, #result, text}
constexpr Error ERRORS[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture was begun by another thread"),
};

CUresult describe(CUresult result, const char* Error::*field, const char** description) {
  *description = nullptr;
  for (const Error& error : ERRORS) {
    if (error.result == result) *description = error.*field;
  }
  return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void check_device(CUdevice device) { require(device >= 0 && device < setting("DEVICES", 1), CUDA_ERROR_INVALID_DEVICE); }

CUcontext handle_of(Context& context) { return reinterpret_cast<CUcontext>(&context); }

size_t total_memory() { return setting("MEMORY", int64_t(8) << 30); }
size_t free_memory(const Context& context) { return total_memory() - std::min(context.device.used(), total_memory()); }

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return setting("MULTIPROCESSORS", 4);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return setting("CAPABILITY", 80) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return setting("CAPABILITY", 80) % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return DEFAULT_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return MAX_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return 100 << 10;
    default:
      throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated"};
  }
}

// Freeing waits for the device, as the real driver's does.
void release(Context& context, Allocations& allocations, void* start) {
  context.forbid_during_capture();
  forbid_while_gathering();
  context.finish_all();
  if (start) allocations.free(start);
}

}  // namespace

CUresult cuGetErrorName(CUresult result, const char** name) { return describe(result, &Error::name, name); }
CUresult cuGetErrorString(CUresult result, const char** text) { return describe(result, &Error::text, text); }

CUresult cuDriverGetVersion(int* version) {
  *version = setting("DRIVER", 12020);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (setting("DEVICES", 1) == 0) return CUDA_ERROR_NO_DEVICE;
  const std::lock_guard lock(driver().mutex);
  driver().initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = setting("DEVICES", 1); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] {
    check_device(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    check_device(device);
    require(length > 0, CUDA_ERROR_INVALID_VALUE);
    snprintf(name, length, is_set_for("OTHER_KIND", device) ? "Another CUDA emulator" : "Stoic CUDA emulator");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    check_device(device);
    *value = attribute_value(attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call(__func__, [&] {
    check_device(device);
    Context& context = driver().contexts[device];
    context.card = device, context.retained++;
    *handle = handle_of(context);
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return call(__func__, [&] {
    check_device(device);
    require((flags & ~CU_CTX_SCHED_MASK) == 0, CUDA_ERROR_NOT_SUPPORTED, "only the flags for waiting are emulated");
    driver().contexts[device].flags = flags;
  });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return call_in_context(__func__, [&](Context& context) { *flags = context.flags; });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    Context& context = driver().contexts[device];
    require(context.retained > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--context.retained == 0) context = Context();
    driver().changed.notify_all();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, [&] {
    auto& all = driver().contexts;
    const bool known = std::any_of(all.begin(), all.end(), [&](auto& entry) { return handle == handle_of(entry.second); });
    require(!handle || known, CUDA_ERROR_INVALID_CONTEXT, "that is not a context");
    current_context = reinterpret_cast<Context*>(handle);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call_in_context(__func__, [&](Context& context) { *free = free_memory(context), *total = total_memory(); });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  return call_in_context(__func__, [&](Context& context) {
    context.forbid_during_capture();
    forbid_while_gathering();
    require(bytes <= free_memory(context), CUDA_ERROR_OUT_OF_MEMORY);
    *pointer = CUdeviceptr(context.device.allocate(bytes));
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return call_in_context(__func__, [&](Context& context) { release(context, context.device, reinterpret_cast<void*>(pointer)); });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    context.forbid_during_capture();
    forbid_while_gathering();
    constexpr unsigned KNOWN = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    require((flags & ~KNOWN) == 0, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *pointer = context.pinned.allocate(bytes);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call_in_context(__func__, [&](Context& context) { release(context, context.pinned, pointer); });
}
