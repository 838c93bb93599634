//go:build cuda

package driver

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"github.com/stoic-llm/stoic/kernels/cuda/internal/image"
)

func open(t *testing.T) *GPU {
	g, err := Open(0)
	if errors.Is(err, ErrNoGPU) && os.Getenv("STOIC_TEST_FULL") != "1" {
		t.Skip("needs a GPU, or the emulator's folder in LD_LIBRARY_PATH: ", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	return g
}

func needEmulator(t *testing.T) {
	g := open(t)
	if !strings.Contains(g.Name, "emulator") {
		t.Skip("only the emulator can be told to misbehave")
	}
	require.NoError(t, g.Close())
}

func inside(t *testing.T, test func(g *GPU)) {
	g := open(t)
	require.NoError(t, g.Do(func() error { test(g); return nil }))
}

// buffers returns random bytes in pinned memory, and as much room on the card.
func buffers(t *testing.T, g *GPU) (pinned []byte, card Pointer) {
	pinned, err := g.AllocPinned(4096)
	require.NoError(t, err)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pinned)
	card, err = g.Alloc(int64(len(pinned)))
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, g.Do(func() error { return errors.Join(g.Free(card), g.FreePinned(pinned)) }))
	})
	return pinned, card
}

func requireCopiesWork(t *testing.T, g *GPU) {
	pinned, card := buffers(t, g)
	want := bytes.Clone(pinned)
	clear(want[100:300])
	require.NoError(t, errors.Join(g.Upload(card, pinned), g.Zero(card+100, 200), g.Download(pinned, card), g.Synchronize()))
	require.Equal(t, want, pinned)
}

func loadKernel(t *testing.T, g *GPU, sharedBytes int) Kernel {
	fatbin, err := image.Fatbin()
	require.NoError(t, err)
	require.NoError(t, g.LoadModule(fatbin))
	k, err := g.Kernel("embed", sharedBytes)
	require.NoError(t, err)
	return k
}

func TestWorkRunsInTheOrderThatItWasQueued(t *testing.T) {
	inside(t, func(g *GPU) { requireCopiesWork(t, g) })
}

func TestAThreadThatWaitsForTheCardSleeps(t *testing.T) {
	inside(t, func(*GPU) {
		flags, err := cu.CurrentFlags()
		require.NoError(t, err)
		assert.Equal(t, cu.SchedBlockingSync, flags&(cu.SchedSpin|cu.SchedYield|cu.SchedBlockingSync))
	})
}

// The emulator reads a module's image whenever a kernel is looked up.
func TestAModuleOutlivesItsCallersImage(t *testing.T) {
	inside(t, func(g *GPU) {
		fatbin, err := image.Fatbin()
		require.NoError(t, err)
		require.NoError(t, g.LoadModule(fatbin))
		clear(fatbin)
		_, err = g.Kernel("embed", 0)
		require.NoError(t, err)
	})
}

func TestClosingOneLeavesAnotherOpen(t *testing.T) {
	first := open(t)
	inside(t, func(second *GPU) {
		require.NoError(t, first.Close())
		requireCopiesWork(t, second)
	})
	assert.EqualError(t, first.Do(first.Synchronize), "the GPU is closed")
}

func TestAMachineThatWillNotDoGetsOneClearLine(t *testing.T) {
	needEmulator(t)
	for _, c := range []struct {
		variable, value, want string
		noGPU                 bool
	}{
		{"DEVICES", "0", "no NVIDIA GPU found: the driver sees no device; check nvidia-smi and CUDA_VISIBLE_DEVICES", true},
		{"DRIVER", "11080", "the NVIDIA driver supports CUDA 11.8; Stoic needs 12.0 or newer: install driver 525 or later", false},
		{"CAPABILITY", "75", "Stoic CUDA emulator has compute capability 7.5; Stoic needs 8.0 or newer (A100, RTX 30 series and later)", false},
	} {
		t.Run(c.variable, func(t *testing.T) {
			t.Setenv("STOIC_EMULATOR_"+c.variable, c.value)
			_, err := Open(0)
			assert.EqualError(t, err, c.want)
			assert.Equal(t, c.noGPU, errors.Is(err, ErrNoGPU))
		})
	}
}

func TestRunningOutOfMemoryIsAnErrorThatPasses(t *testing.T) {
	inside(t, func(g *GPU) {
		free, total, err := g.Memory()
		require.NoError(t, err)
		require.True(t, 0 < free && free <= total)
		_, err = g.Alloc(1 << 42)
		assert.ErrorIs(t, err, ErrOutOfMemory)
		assert.EqualError(t, err, "cuMemAlloc of 4398046511104 bytes: out of memory (CUDA_ERROR_OUT_OF_MEMORY)")
		requireCopiesWork(t, g)
	})
}

func TestAGraphRunsAtEachReplayAndNotBefore(t *testing.T) {
	inside(t, func(g *GPU) {
		pinned, card := buffers(t, g)
		graph, err := g.Capture(func() error { return errors.Join(g.Upload(card, pinned[:1]), g.Download(pinned[1:2], card)) })
		require.NoError(t, err)
		pinned[0], pinned[1] = 1, 0
		require.NoError(t, g.Synchronize())
		require.Zero(t, pinned[1])
		for pinned[0] = 1; pinned[0] < 4; pinned[0]++ {
			require.NoError(t, errors.Join(g.Replay(graph), g.Synchronize()))
			require.Equal(t, pinned[0], pinned[1])
		}
		require.NoError(t, g.DestroyGraph(graph))
	})
}

func TestAFailedCaptureLeavesTheStreamUsable(t *testing.T) {
	inside(t, func(g *GPU) {
		broken := errors.New("broken")
		_, card := buffers(t, g)
		_, err := g.Capture(func() error { return errors.Join(g.Zero(card, 1), broken) })
		require.ErrorIs(t, err, broken)
		requireCopiesWork(t, g)

		_, err = g.Capture(g.Synchronize)
		require.ErrorContains(t, err, "cuStreamSynchronize: ")
		requireCopiesWork(t, g)

		_, err = g.Capture(func() error { _ = g.Synchronize(); return nil })
		require.ErrorContains(t, err, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")
		requireCopiesWork(t, g)

		require.Panics(t, func() { _, _ = g.Capture(func() error { panic(broken) }) })
		requireCopiesWork(t, g)
	})
}

// The launches here are captured and never run, so their parameters can be zero.
func TestLaunchAllocatesNothingAndNamesWhatIsRefused(t *testing.T) {
	inside(t, func(g *GPU) {
		k := loadKernel(t, g, 99<<10)
		_, err := g.Kernel("embed", 1) // must not lower the limit under k
		require.NoError(t, err)
		_, err = g.Kernel("embed", 1<<20)
		assert.ErrorContains(t, err, "giving embed 1048576 bytes of shared memory: cuFuncSetAttribute: ")
		_, err = g.Kernel("nothing", 0)
		assert.ErrorContains(t, err, "cuModuleGetFunction of nothing: ")

		graph, err := g.Capture(func() (err error) {
			assert.Zero(t, testing.AllocsPerRun(10, func() {
				var params [32]uint64
				err = errors.Join(err, g.Launch(k, [3]int{2, 3, 4}, 32, unsafe.Pointer(&params)))
			}))
			return err
		})
		require.NoError(t, err)
		require.NoError(t, g.DestroyGraph(graph))

		var params [32]uint64
		assert.ErrorContains(t, g.Launch(k, [3]int{1, 1, 1}, 2048, unsafe.Pointer(&params)), "cuLaunchKernel of embed in [1 1 1] blocks of 2048 threads: ")
	})
}

func TestTheCardCanBeOpenedAgainAfterAFault(t *testing.T) {
	needEmulator(t)
	g := open(t)
	t.Setenv("STOIC_EMULATOR_FAULT", "1")
	err := g.Do(func() error {
		var params [32]uint64
		require.NoError(t, g.Launch(loadKernel(t, g, 0), [3]int{1, 1, 1}, 32, unsafe.Pointer(&params)))
		return g.Synchronize()
	})
	require.ErrorContains(t, err, "cuStreamSynchronize: ")
	require.EqualError(t, g.Close(), err.Error())
	inside(t, func(g *GPU) { requireCopiesWork(t, g) })
}
