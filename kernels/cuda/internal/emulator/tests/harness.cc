// Runs every test whose name contains the argument. Benchmarks run only if it names them.
#include "harness.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

namespace {

constexpr unsigned SECONDS_TO_HANG = 120;

std::map<std::string, void (*)()>& tests() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::string contents(int file) {
  std::string text(lseek(file, 0, SEEK_END), 0);
  text.resize(pread(file, text.data(), text.size(), 0));
  return text;
}

bool passes(const std::string& name, void (*body)()) {
  const int log = memfd_create("stderr", 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(log, STDERR_FILENO);
    alarm(SECONDS_TO_HANG);
    body();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  printf("%s %s\n", status == 0 ? "ok  " : "FAIL", name.c_str());
  if (status != 0) printf("%s%s\n", contents(log).c_str(), WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
  close(log);
  return status == 0;
}

}  // namespace

Test::Test(std::string name, void (*body)()) { tests()[name] = body; }

void check(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
  _exit(1);
}

bool said(const std::string& text) { return contents(STDERR_FILENO).find(text) != std::string::npos; }

Gpu::Gpu(int card) {
  static const unsigned char fatbin[16] = {0x50, 0xed, 0x55, 0xba};
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, card));
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuModuleLoadData(&module, fatbin));
}

CUfunction Gpu::function(const std::string& name) const {
  CUfunction found;
  OK(cuModuleGetFunction(&found, module, name.c_str()));
  return found;
}

int main(int count, char** arguments) {
  clearenv();  // of the emulator's settings
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string wanted = count > 1 ? arguments[1] : "";
  int passed = 0, failed = 0;
  for (const auto& [name, body] : tests()) {
    if (name.find(wanted) == std::string::npos || (name.find("benchmark") == 0 && wanted.find("benchmark") != 0)) continue;
    (passes(name, body) ? passed : failed)++;
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
