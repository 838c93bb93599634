// The stand-in for NCCL. Package cuda tests what it refuses, and its aborts.
#include <cstdlib>
#include <thread>

#include "harness.h"

extern "C" int ncclCommInitAll(void** communicators, int count, const int* devices);
extern "C" int ncclAllGather(const void* send, void* receive, size_t count, int type, void* communicator, CUstream stream);

namespace {

TEST(gather_copies_only_when_every_stream_runs_and_forbids_allocating_until_then) {
  setenv("STOIC_EMULATOR_DEVICES", "2", 1);
  const Gpu gpus[] = {Gpu(0), Gpu(1)};
  void* communicators[2];
  CHECK(ncclCommInitAll(communicators, 2, nullptr) == 0);
  char* slots[2];  // which the emulator lets the host touch
  for (int i = 0; i < 2; i++) {
    OK(cuCtxSetCurrent(gpus[i].context));
    slots[i] = gpus[i].allocate<char>(2);
    slots[i][0] = slots[i][1] = 'a' + i;
  }
  CHECK(ncclAllGather(slots[1], slots[1], 1, 1, communicators[0], gpus[0].stream) != 0 && said("rank's card"));
  for (int i = 0; i < 2; i++) CHECK(ncclAllGather(slots[i] + i, slots[i], 1, 1, communicators[i], gpus[i].stream) == 0);
  CHECK(std::string(slots[0], 2) == "aa");
  slots[1][1] = 'c';  // reused too early
  CUdeviceptr more;
  CHECK(cuMemAlloc(&more, 1) != CUDA_SUCCESS && said("could deadlock"));

  std::thread other([&] {
    OK(cuCtxSetCurrent(gpus[0].context));
    OK(gpus[0].synchronize());
  });
  OK(gpus[1].synchronize());
  other.join();
  CHECK(std::string(slots[0], 2) == "ac" && std::string(slots[1], 2) == "ac");
  OK(cuMemAlloc(&more, 1));
}

}  // namespace
