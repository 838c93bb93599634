// What the driver refuses, and when its work runs.
#include <sys/resource.h>

#include <ptx.cuh>
#include <thread>

#include "harness.h"

namespace {

struct Add {
  uint32_t* to;
  uint32_t amount;
};

KERNEL(add, Add, 1024) {
  if (threadIdx.x == 0) atomicAdd(p.to, p.amount);
}

KERNEL(bounded, int, 64) {}

// A Gpu with a word of device memory, which is zero, and one of pinned memory.
struct Counter : Gpu {
  uint32_t *device = upload(std::vector<uint32_t>{0}), *pinned = pin<uint32_t>(1);

  CUresult send() const { return cuMemcpyHtoDAsync(CUdeviceptr(device), pinned, 4, stream); }
  CUresult receive() const { return cuMemcpyDtoHAsync(pinned, CUdeviceptr(device), 4, stream); }
  CUresult add(uint32_t amount, Shape shape = {}) const { return launch("add", shape, Add{device, amount}); }
  uint32_t value() const { return download(device, 1)[0]; }

  void begin_capture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) const { OK(cuStreamBeginCapture(stream, mode)); }

  CUgraphExec end_capture() const {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
  }
};

TEST(calls_before_init_are_refused) {
  int count;
  CUdeviceptr pointer;
  CHECK(cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
  CHECK(cuMemAlloc(&pointer, 4) == CUDA_ERROR_NOT_INITIALIZED);
  OK(cuDriverGetVersion(&count));
  OK(cuInit(0));
  OK(cuDeviceGetCount(&count));
}

TEST(calls_from_a_thread_with_no_current_context_are_refused) {
  const Counter gpu;
  std::thread([&] {
    CHECK(gpu.send() == CUDA_ERROR_INVALID_CONTEXT);
    CHECK(gpu.synchronize() == CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxSetCurrent(gpu.context));
    OK(gpu.synchronize());
    OK(cuCtxSetCurrent(nullptr));
    CHECK(gpu.synchronize() == CUDA_ERROR_INVALID_CONTEXT);
  }).join();
  OK(cuDevicePrimaryCtxRelease(0));
  CHECK(gpu.synchronize() == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CHECK(cuDevicePrimaryCtxRelease(0) == CUDA_ERROR_INVALID_CONTEXT);
}

TEST(launch_over_the_limit_of_threads_is_refused) {
  const Counter gpu;
  OK(gpu.add(1, {1, 1024}));
  CHECK(gpu.add(1, {1, 1025}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(gpu.add(1, {1, 0}) == CUDA_ERROR_INVALID_VALUE);
  OK(gpu.launch("bounded", {1, 64}, 0));
  CHECK(gpu.launch("bounded", {1, 65}, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(gpu.value() == 1);
}

TEST(launch_over_the_limits_of_the_grid_is_refused) {
  const Counter gpu;
  using Shape = Gpu::Shape;
  for (Shape shape : {Shape{65536, 1, 0, 1, 1}, {1, 1, 0, 65535, 1}, {1, 1, 0, 1, 65535}}) OK(gpu.add(1, shape));
  for (Shape shape : {Shape{0, 1, 0, 1, 1}, {1, 1, 0, 0, 1}, {1, 1, 0, 1, 0}, {1u << 31, 1, 0, 1, 1}, {1, 1, 0, 65536, 1}, {1, 1, 0, 1, 65536}}) {
    CHECK(gpu.add(1, shape) == CUDA_ERROR_INVALID_VALUE);
  }
  CHECK(gpu.value() == 65536 + 2 * 65535);
}

TEST(launch_over_the_limit_of_shared_memory_is_refused) {
  const Counter gpu;
  auto raise_to = [&](int bytes) { return cuFuncSetAttribute(gpu.function("add"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes); };
  OK(gpu.add(1, {1, 1, 48 << 10}));
  CHECK(gpu.add(1, {1, 1, (48 << 10) + 1}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(raise_to((99 << 10) + 1) == CUDA_ERROR_INVALID_VALUE);
  OK(raise_to(99 << 10));
  OK(gpu.add(1, {1, 1, 99 << 10}));
  CHECK(gpu.add(1, {1, 1, (99 << 10) + 1}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(gpu.launch("bounded", {1, 1, 99 << 10}, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(gpu.value() == 2);
}

TEST(synchronising_or_allocating_during_capture_is_refused_and_spoils_it) {
  const Counter gpu;
  auto check_spoils = [&](auto call) {
    gpu.begin_capture();
    OK(gpu.add(1));
    CHECK(call() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK(gpu.add(1) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph graph;
    CHECK(cuStreamEndCapture(gpu.stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && !graph);
    CHECK(gpu.value() == 0);
  };
  CUdeviceptr device;
  void* pinned;
  check_spoils([&] { return gpu.synchronize(); });
  check_spoils([&] { return cuMemAlloc(&device, 4); });
  check_spoils([&] { return cuMemHostAlloc(&pinned, 4, 0); });
  check_spoils([&] { return cuMemFree(CUdeviceptr(gpu.device)); });
  check_spoils([&] { return cuMemFreeHost(gpu.pinned); });
}

TEST(only_a_global_capture_binds_other_threads) {
  const Counter gpu;
  auto allocate_elsewhere = [&](CUresult expected) {
    std::thread([&] {
      CUdeviceptr pointer;
      CUgraph graph;
      OK(cuCtxSetCurrent(gpu.context));
      CHECK(cuMemAlloc(&pointer, 4) == expected);
      CHECK(cuStreamEndCapture(gpu.stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    }).join();
  };
  gpu.begin_capture();
  allocate_elsewhere(CUDA_SUCCESS);
  gpu.end_capture();
  gpu.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
  allocate_elsewhere(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST(captures_must_pair_up) {
  const Counter gpu;
  CUgraph graph;
  CHECK(cuStreamEndCapture(gpu.stream, &graph) == CUDA_ERROR_ILLEGAL_STATE);
  gpu.begin_capture();
  CHECK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) == CUDA_ERROR_ILLEGAL_STATE);
}

TEST(copy_outside_an_allocation_is_refused) {
  const Gpu gpu;
  const CUdeviceptr device = CUdeviceptr(gpu.allocate<char>(100));
  char *pinned = gpu.pin<char>(100), unpinned[100];
  OK(cuMemcpyHtoDAsync(device + 1, pinned + 1, 99, gpu.stream));
  CHECK(cuMemcpyHtoDAsync(device + 1, pinned, 100, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyHtoDAsync(device - 1, pinned, 2, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyHtoDAsync(device, unpinned, 100, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyDtoHAsync(pinned + 1, device, 100, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemsetD8Async(device, 0, 101, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  OK(gpu.synchronize());
}

TEST(double_free_is_refused) {
  const Counter gpu;
  gpu.begin_capture();
  const CUgraphExec graph = gpu.end_capture();
  for (bool again : {false, true}) {
    CHECK(cuMemFree(CUdeviceptr(gpu.device)) == (again ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS));
    CHECK(cuMemFreeHost(gpu.pinned) == (again ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS));
    CHECK(cuGraphExecDestroy(graph) == (again ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS));
    CHECK(cuStreamDestroy(gpu.stream) == (again ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS));
    CHECK(cuModuleUnload(gpu.module) == (again ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS));
  }
}

TEST(allocation_past_the_memory_is_refused) {
  setenv("STOIC_EMULATOR_MEMORY", "10000", 1);
  const Gpu gpu;
  CUdeviceptr first, second;
  size_t free, total;
  OK(cuMemAlloc(&first, 6000));
  OK(cuMemGetInfo(&free, &total));
  CHECK(free == 4000 && total == 10000 && first % 256 == 0);
  CHECK(cuMemAlloc(&second, 4001) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAlloc(&second, 0) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree(first));
  OK(cuMemAlloc(&second, 10000));
}

TEST(unknown_kernel_is_refused) {
  CUfunction function;
  CHECK(cuModuleGetFunction(&function, Gpu().module, "subtract") == CUDA_ERROR_NOT_FOUND);
}

TEST(image_without_the_fatbin_magic_is_refused) {
  const Gpu gpu;
  CUmodule module;
  CHECK(cuModuleLoadData(&module, "not a fatbin") == CUDA_ERROR_INVALID_IMAGE);
}

TEST(kernel_whose_image_is_gone_is_refused) {
  const Gpu gpu;
  auto* image = new uint32_t[1 << 20]{0xba55ed50};
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, image));
  OK(cuModuleGetFunction(&function, module, "add"));
  delete[] image;
  CHECK(cuModuleGetFunction(&function, module, "embed") == CUDA_ERROR_INVALID_IMAGE);
}

TEST(fresh_memory_is_nan_and_costs_nothing_until_written) {
  const Gpu gpu;
  constexpr size_t COUNT = size_t(7) << 28, STEP = 1 << 22;
  uint32_t* device = gpu.allocate<uint32_t>(COUNT);
  OK(cuMemsetD8Async(CUdeviceptr(device + COUNT - 2), 1, 4, gpu.stream));
  CHECK(gpu.download(device + COUNT - 2, 2) == (std::vector<uint32_t>{0x01010101, 0xffffffff}));
  // The write shows in no other repeat of the poison.
  for (size_t back = STEP; back < COUNT; back += STEP) CHECK(gpu.download(device + COUNT - 2 - back, 1)[0] == 0xffffffff);
  CHECK(std::isnan(*gpu.pin<float>(1)) && std::isnan(*gpu.pin<double>(1)));
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  CHECK(usage.ru_maxrss < 200 << 10);  // in KiB
}

TEST(copies_touch_pinned_memory_only_at_synchronisation) {
  const Counter gpu;
  *gpu.pinned = 1;
  OK(gpu.send());
  *gpu.pinned = 2;  // reused too early
  OK(gpu.add(10));
  OK(gpu.receive());
  CHECK(*gpu.pinned == 2);  // read too early
  OK(gpu.synchronize());
  CHECK(*gpu.pinned == 12);
}

TEST(parameters_are_copied_at_launch) {
  const Counter gpu;
  Add params = {gpu.device, 1};
  void* arguments[] = {&params};
  OK(cuLaunchKernel(gpu.function("add"), 1, 1, 1, 1, 1, 1, 0, gpu.stream, arguments, nullptr));
  params.amount = 2;
  CHECK(gpu.value() == 1);
}

TEST(graph_runs_only_when_launched_and_reads_pinned_memory_afresh) {
  const Counter gpu;
  gpu.begin_capture();
  OK(gpu.send());
  OK(gpu.add(10));
  OK(gpu.receive());
  const CUgraphExec graph = gpu.end_capture();
  CHECK(gpu.value() == 0);
  *gpu.pinned = 1;
  OK(cuGraphLaunch(graph, gpu.stream));
  OK(cuGraphLaunch(graph, gpu.stream));
  OK(cuGraphExecDestroy(graph));  // its launches still run
  OK(gpu.synchronize());
  CHECK(*gpu.pinned == 21);
}

TEST(graph_that_outlives_its_memory_faults) {
  const Counter gpu;
  gpu.begin_capture();
  OK(gpu.send());
  const CUgraphExec graph = gpu.end_capture();
  OK(cuMemFreeHost(gpu.pinned));
  OK(cuGraphLaunch(graph, gpu.stream));
  CHECK(gpu.synchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(fault_shows_at_synchronisation_and_sticks_until_the_last_release) {
  const Counter gpu, other;
  setenv("STOIC_EMULATOR_FAULT", "1", 1);
  OK(gpu.add(1));
  CHECK(gpu.synchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
  unsetenv("STOIC_EMULATOR_FAULT");
  for (int i = 0; i < 2; i++) {
    CHECK(other.send() == CUDA_ERROR_ILLEGAL_ADDRESS);
    OK(cuDevicePrimaryCtxRelease(0));
  }
  const Counter fresh;
  OK(fresh.add(1));
  CHECK(fresh.value() == 1);
}

TEST(null_device_runs_no_kernels_and_has_zeroed_memory) {
  setenv("STOIC_EMULATOR_NULL", "1", 1);
  const Counter gpu;
  OK(gpu.add(1));
  CHECK(gpu.value() == 0 && *gpu.pinned == 0);
  CHECK(gpu.download(gpu.allocate<uint32_t>(1), 1)[0] == 0);
}

TEST(settings_describe_the_machine) {
  setenv("STOIC_EMULATOR_DEVICES", "0", 1);
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
  unsetenv("STOIC_EMULATOR_DEVICES");
  OK(cuInit(0));
  auto description = [] {
    std::vector<int> values(4);
    OK(cuDriverGetVersion(&values[0]));
    OK(cuDeviceGetAttribute(&values[1], CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    OK(cuDeviceGetAttribute(&values[2], CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    OK(cuDeviceGetAttribute(&values[3], CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    return values;
  };
  CHECK(description() == (std::vector<int>{12020, 8, 0, 4}));
  setenv("STOIC_EMULATOR_DRIVER", "11080", 1);
  setenv("STOIC_EMULATOR_CAPABILITY", "75", 1);
  setenv("STOIC_EMULATOR_MULTIPROCESSORS", "132", 1);
  CHECK(description() == (std::vector<int>{11080, 7, 5, 132}));
  char name[64];
  OK(cuDeviceGetName(name, sizeof name, 0));
  CHECK(strstr(name, "emulator"));
}

}  // namespace
