# A libcuda.so.1 for tests, which runs the shipped kernels on the CPU. It needs
# g++ 11 or later, Linux, and x86-64 with AVX2.
#
#   make CUDA_HOME=ROOT OUT=DIR        builds DIR/libcuda.so.1, and libnccl.so.2 as a link to it
#   make CUDA_HOME=ROOT OUT=DIR test   runs the emulator's own tests
#   make CUDA_HOME=ROOT OUT=DIR bench  measures its speed
#
# Variables named STOIC_EMULATOR_… describe the machine, and are read at each use:
#
#   DEVICES, MEMORY, MULTIPROCESSORS   how many cards, and what each has
#   CAPABILITY, DRIVER, NCCL           versions, such as 90, 12020 and 22705
#   NULL                               runs no kernels
#   FAULT, REFUSED_LAUNCH, OTHER_KIND  have a bit for each card whose kernels fault, whose launches fail, or whose name differs
#   BROKEN_LINK                        makes gathers wait for ever, and NCCL report an error
#   DROPPED_GATHER                     numbers the gather, from 1, that copies nothing

ifeq ($(and $(CUDA_HOME),$(OUT)),)
$(error set CUDA_HOME to what ../../toolchain/find.sh prints, and OUT to a folder for the build)
endif

SRC := ../../src
CXXFLAGS := -std=c++17 -O2 -mavx2 -mfma -mf16c -ffp-contract=off -fno-math-errno -fno-strict-aliasing \
	-fcf-protection=none -fPIC -fno-semantic-interposition -pthread -MMD -MP -I. \
	-isystem $(CUDA_HOME)/targets/x86_64-linux/include -isystem $(CUDA_HOME)/include
WARNINGS := -Wall -Wextra -Werror
# traps.cc turns a failed check into a fault.
CHECKS := -fsanitize=alignment,bounds,signed-integer-overflow -fno-sanitize-recover=all

OBJECTS := $(OUT)/kernels.o $(patsubst %.cc,$(OUT)/%.o,$(wildcard *.cc))

$(OUT)/libcuda.so.1: $(OBJECTS) exports.map
	$(CXX) -shared -pthread -Wl,-soname,libcuda.so.1,--version-script=exports.map,-z,nodelete,-z,defs -o $@ $(OBJECTS)
	ln -sf libcuda.so.1 $(OUT)/libnccl.so.2

$(OUT)/kernels.o: $(SRC)/all.cu Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(CHECKS) -x c++ -c -o $@ $<

$(OUT)/%.o: %.cc Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(WARNINGS) -c -o $@ $<

$(OUT)/tests/%.o: tests/%.cu Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(WARNINGS) $(CHECKS) -x c++ -c -o $@ $<

# Each mutant is gemm.cu after one edit, which must still find its line.
EDIT_no_barrier := /if (step == STEPS - 1)/,/}/s/__syncthreads();//
EDIT_weak_wait := /if (step == STEPS - 1)/,/}/s/Stages - 2/Stages - 1/
EDIT_past_global := s/if (slice < slices)/if (slice <= slices)/
EDIT_past_shared := s/reading + 1 == Stages/reading == Stages/
MUTANTS := $(patsubst %,$(OUT)/tests/%.cu,unchanged no_barrier weak_wait past_global past_shared)

$(MUTANTS): $(OUT)/tests/%.cu: $(SRC)/gemm.cu Makefile
	@mkdir -p $(@D)
	@if [ $* != unchanged ] && sed '$(EDIT_$*)' $< | cmp -s - $<; then echo "EDIT_$* no longer matches $<"; exit 1; fi
	sed -e '$(EDIT_$*)' -e 's/KERNEL(gemm_/KERNEL($*_gemm_/' -e 's/GEMM_KERNELS/KERNELS_$*/' $< > $@

# These take far longer to optimise than to run.
$(OUT)/tests/%.o: CXXFLAGS += -Og
$(OUT)/tests/mutants.o: $(MUTANTS)
$(OUT)/tests/mutants.o: WARNINGS += -Wno-unknown-pragmas -I$(SRC) -I$(OUT)/tests

$(OUT)/tests/run: $(OBJECTS) $(patsubst %,$(OUT)/%.o,$(basename $(wildcard tests/*.cc tests/*.cu)))
	$(CXX) -pthread -o $@ $^

.PHONY: test bench
test: $(OUT)/tests/run
	$<

bench: $(OUT)/tests/run
	$< benchmark

-include $(wildcard $(OUT)/*.d $(OUT)/tests/*.d)
