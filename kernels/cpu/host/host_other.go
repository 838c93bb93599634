//go:build !linux

package host

import "runtime"

// Cores counts the processors that the process may run on.
func Cores() int { return runtime.NumCPU() }

// Yield lets another goroutine run, if one is waiting.
func Yield() { runtime.Gosched() }

// Places returns n places that are anywhere.
func Places(n int) []Place { return make([]Place, n) }

// Enter does nothing on this system.
func (Place) Enter() (leave func()) { return func() {} }
