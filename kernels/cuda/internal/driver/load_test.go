//go:build cuda

package driver

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const childVariable = "STOIC_TEST_CHILD"

// A process loads one driver for life, so each library is tried in a child.
func TestMain(m *testing.M) {
	switch os.Getenv(childVariable) {
	case "start":
	case "open":
		_, err := Open(0)
		fmt.Print(errors.Is(err, ErrNoGPU), " ", err)
	default:
		m.Run()
	}
}

func child(t *testing.T, job, libraryDir string) string {
	self, err := os.Executable()
	require.NoError(t, err)
	command := exec.Command(self)
	command.Env = append(os.Environ(), childVariable+"="+job, "LD_LIBRARY_PATH="+libraryDir)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// library builds a libcuda.so.1 from C, and returns its folder.
func library(t *testing.T, source string) string {
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("needs a C compiler")
	}
	dir := t.TempDir()
	command := exec.Command("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", filepath.Join(dir, "libcuda.so.1"))
	command.Stdin = strings.NewReader(source)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

func TestTheBinaryNeitherNeedsNorOffersTheDriver(t *testing.T) {
	file, err := elf.Open("/proc/self/exe")
	require.NoError(t, err)
	defer file.Close()
	needed, err := file.ImportedLibraries()
	require.NoError(t, err)
	assert.NotContains(t, strings.Join(needed, " "), "libcuda")
	symbols, err := file.DynamicSymbols()
	require.NoError(t, err)
	for _, symbol := range symbols {
		assert.NotRegexp(t, "^cu[A-Z]", symbol.Name)
	}
}

func TestOnlyOpenLoadsTheDriver(t *testing.T) {
	dir := library(t, "#include <unistd.h>\n"+`__attribute__((constructor)) void announce(void) { write(1, "loaded ", 7); }`)
	assert.Empty(t, child(t, "start", dir))
	assert.Regexp(t, "^loaded ", child(t, "open", dir))
}

func TestNoDriverIsNoGPU(t *testing.T) {
	// An empty file ends the loader's search, on machines that have a driver too.
	empty := filepath.Join(t.TempDir(), "libcuda.so.1")
	require.NoError(t, os.WriteFile(empty, nil, 0o644))
	assert.Regexp(t, `^true no NVIDIA GPU found: no driver is installed \(.*libcuda\.so\.1.*\)$`, child(t, "open", filepath.Dir(empty)))
}

func TestABrokenDriverGetsOneClearLine(t *testing.T) {
	for source, want := range map[string]string{
		"int cuInit(unsigned flags) { return 34; }":  "true no NVIDIA GPU found: libcuda.so.1 is the toolkit's stub, not a driver; check LD_LIBRARY_PATH",
		"int cuInit(unsigned flags) { return 803; }": "false the NVIDIA driver did not start; check nvidia-smi: cuInit: CUDA error 803",
		"int cuInit(unsigned flags) { return 0; }":   "false the NVIDIA driver did not start; check nvidia-smi: cuDeviceGetCount: the NVIDIA driver lacks this call; update it",
	} {
		assert.Equal(t, want, child(t, "open", library(t, source)))
	}
}
