package host

import (
	"fmt"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestPlacesFollowTheNodes(t *testing.T) {
	// Two sockets, whose cores' second threads are numbered after all the first. Node 2 is memory alone.
	sysfs := fstest.MapFS{"devices/system/node/node2/cpulist": {}, "devices/system/node/node0/cpumap": {}}
	for cpu := range 8 {
		sysfs[fmt.Sprintf("devices/system/node/node%d/cpu%d", cpu/2%2, cpu)] = &fstest.MapFile{}
	}
	all, first, second := func(int) bool { return true }, Place{0, 1, 4, 5}, Place{2, 3, 6, 7}
	require.Equal(t, []Place{first, second}, places(sysfs, all, 2))
	require.Equal(t, []Place{first, first, second, second}, places(sysfs, all, 4))
	require.Equal(t, []Place{first, {0, 1, 4, 5, 2, 3, 6, 7}, second}, places(sysfs, all, 3))
	require.Equal(t, []Place{{0, 1}, {2}}, places(sysfs, func(cpu int) bool { return cpu < 3 }, 2))
	require.Equal(t, []Place{nil, nil}, places(sysfs, func(cpu int) bool { return cpu < 2 }, 2), "numactl has left one node")
	require.Equal(t, []Place{nil, nil}, places(fstest.MapFS{}, all, 2))
}

func TestAThreadKeepsToItsPlaceUntilItLeaves(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	allowed := func() (set unix.CPUSet) {
		require.NoError(t, unix.SchedGetaffinity(0, &set))
		return set
	}
	before, cpu := allowed(), 0
	for !before.IsSet(cpu) {
		cpu++
	}
	var only unix.CPUSet
	only.Set(cpu)

	leave := Place{cpu}.Enter()
	require.Equal(t, only, allowed())
	leave()
	require.Equal(t, before, allowed())
}
