package host

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Places divides the NUMA nodes that the process may use among n takers.
func Places(n int) []Place {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // if it fails, no processor is listed and the places are anywhere
	return places(os.DirFS("/sys"), allowed.IsSet, n)
}

// places deals the allowed processors' nodes, which sysfs lists, to n takers. Each gets
// all the nodes that its n-th of them overlaps. With one node, the places are empty.
func places(sysfs fs.FS, allowed func(cpu int) bool, n int) []Place {
	byNode := map[int]Place{}
	links, _ := fs.Glob(sysfs, "devices/system/node/node*/cpu[0-9]*") // the pattern is valid
	for _, link := range links {
		var node, cpu int
		if _, err := fmt.Sscanf(link, "devices/system/node/node%d/cpu%d", &node, &cpu); err == nil && allowed(cpu) {
			byNode[node] = append(byNode[node], cpu)
		}
	}
	nodes, dealt := slices.Sorted(maps.Keys(byNode)), make([]Place, n)
	for i := 0; i < n && len(nodes) > 1; i++ {
		for _, node := range nodes[i*len(nodes)/n : ((i+1)*len(nodes)+n-1)/n] {
			dealt[i] = append(dealt[i], byNode[node]...)
		}
	}
	return dealt
}

// Enter keeps the calling goroutine in the place until it calls leave. That only gains
// speed, so a refusal is no error.
func (p Place) Enter() (leave func()) {
	if len(p) == 0 {
		return func() {}
	}
	var before, inside unix.CPUSet
	for _, cpu := range p {
		inside.Set(cpu)
	}
	runtime.LockOSThread()
	if unix.SchedGetaffinity(0, &before) != nil || unix.SchedSetaffinity(0, &inside) != nil {
		return runtime.UnlockOSThread
	}
	return func() {
		_ = unix.SchedSetaffinity(0, &before)
		runtime.UnlockOSThread()
	}
}
