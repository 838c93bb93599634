// Tests use the emulator through the driver API. Each runs in a process of its
// own, so it starts before cuInit and may leave a fault behind.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

struct Test {
  Test(std::string name, void (*body)());
};

#define TEST(name)                            \
  static void name();                         \
  static const Test name##_test(#name, name); \
  static void name()

void check(bool holds, const char* what, const char* file, int line);
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == CUDA_SUCCESS)

// Whether this test's stderr holds the text.
bool said(const std::string& text);

// Gpu is a current context with a stream and the module.
struct Gpu {
  CUcontext context;
  CUstream stream;
  CUmodule module;

  Gpu(int card = 0);
  CUfunction function(const std::string& name) const;
  CUresult synchronize() const { return cuStreamSynchronize(stream); }

  struct Shape {
    unsigned blocks = 1, threads = 32, shared_bytes = 0, blocks_y = 1, blocks_z = 1;
  };

  template <typename Params>
  CUresult launch(const std::string& name, Shape shape, Params params) const {
    void* arguments[] = {&params};
    return cuLaunchKernel(function(name), shape.blocks, shape.blocks_y, shape.blocks_z, shape.threads, 1, 1, shape.shared_bytes, stream,
                          arguments, nullptr);
  }

  // Launches, and gives the result of waiting.
  template <typename Params>
  CUresult run(const std::string& name, Shape shape, Params params) const {
    OK(launch(name, shape, params));
    return synchronize();
  }

  template <typename T>
  T* allocate(size_t count) const {
    CUdeviceptr pointer;
    OK(cuMemAlloc(&pointer, count * sizeof(T)));
    return reinterpret_cast<T*>(pointer);
  }

  template <typename T>
  T* pin(size_t count) const {
    void* pointer;
    OK(cuMemHostAlloc(&pointer, count * sizeof(T), 0));
    return static_cast<T*>(pointer);
  }

  template <typename T>
  T* upload(const std::vector<T>& values) const {
    T *device = allocate<T>(values.size()), *pinned = pin<T>(values.size());
    std::copy(values.begin(), values.end(), pinned);
    OK(cuMemcpyHtoDAsync(CUdeviceptr(device), pinned, values.size() * sizeof(T), stream));
    return device;
  }

  template <typename T>
  std::vector<T> download(const T* device, size_t count) const {
    T* pinned = pin<T>(count);
    OK(cuMemcpyDtoHAsync(pinned, CUdeviceptr(device), count * sizeof(T), stream));
    OK(synchronize());
    return {pinned, pinned + count};
  }
};
