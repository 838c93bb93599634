//go:build cuda && cgo && linux && amd64

package driver

/*
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "trampolines.h"

// NCCL's results and types are enums, and a communicator is an opaque pointer.
typedef struct Communicator* Communicator;
enum { NCCL_UINT8 = 1 };

typedef struct {
  int (*GetVersion)(int* version);
  const char* (*GetErrorString)(int result);
  int (*CommInitAll)(Communicator* communicators, int count, const int* devices);
  int (*AllGather)(CUdeviceptr send, CUdeviceptr receive, size_t count, int type, Communicator, CUstream);
  int (*CommGetAsyncError)(Communicator, int* result);
  int (*CommAbort)(Communicator);
  int (*CommDestroy)(Communicator);
  char failure[256];  // what the loader said, if it failed
} NCCL;

static NCCL load_nccl(const char* path) {
  NCCL n = {0};
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FIND(name) (*(void**)&n.name = dlsym(library, "nccl" #name))
  if (!(library && FIND(GetVersion) && FIND(GetErrorString) && FIND(CommInitAll) && FIND(AllGather) &&
        FIND(CommGetAsyncError) && FIND(CommAbort) && FIND(CommDestroy))) {
    snprintf(n.failure, sizeof n.failure, "%s", dlerror());
  }
  return n;
}

// Unless the user says otherwise, NCCL connects the cards at once, and not in the middle of a
// step, when it would allocate beside waiting kernels and outside the memory plan.
static int start(NCCL* n, Communicator* communicators, int count) {
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  return n->CommInitAll(communicators, count, NULL);
}

static int get_version(NCCL* n, int* version) { return n->GetVersion(version); }
static const char* error_string(NCCL* n, int result) { return n->GetErrorString(result); }
static int abort_communicator(NCCL* n, Communicator c) { return n->CommAbort(c); }
static int destroy(NCCL* n, Communicator c) { return n->CommDestroy(c); }

static int all_gather(NCCL* n, CUdeviceptr send, CUdeviceptr receive, size_t bytes, Communicator c, CUstream stream) {
  return n->AllGather(send, receive, bytes, NCCL_UINT8, c, stream);
}

static int async_error(NCCL* n, Communicator c) {
  int later = 0, now = n->CommGetAsyncError(c, &later);
  return now ? now : later;
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// Older versions allocate on the card for each gather that is captured, outside the memory plan.
	oldestNCCL = 22200 // 10000 × major + 100 × minor + patch
	// ncclVariable may hold the path of NCCL's library, as it does for vLLM.
	ncclVariable = "VLLM_NCCL_SO_PATH"
)

// Clique is NCCL's communicators for the first few cards. Each card's calls of AllGather come
// from a thread of its own, since a call may wait for the other cards'.
type Clique struct {
	nccl  *C.NCCL
	ranks []rank
	// asking keeps Abort from starting while Err uses the communicators.
	asking  sync.Mutex
	aborted atomic.Bool
}

type rank struct {
	gpu          *GPU
	communicator C.Communicator
	inCall       sync.Mutex
}

// Connect loads NCCL, and joins the cards, which are those from 0 up.
func Connect(gpus []*GPU) (*Clique, error) {
	path := C.CString(cmp.Or(os.Getenv(ncclVariable), "libnccl.so.2"))
	defer C.free(unsafe.Pointer(path))
	c := &Clique{nccl: new(C.load_nccl(path)), ranks: make([]rank, len(gpus))}
	if reason := C.GoString(&c.nccl.failure[0]); reason != "" {
		return nil, fmt.Errorf("several GPUs need NCCL, which did not load (%s); install libnccl2, or set %s to the path of libnccl.so.2", reason, ncclVariable)
	}
	var version C.int
	if err := c.check("ncclGetVersion", C.get_version(c.nccl, &version)); err != nil {
		return nil, err
	}
	if version < oldestNCCL {
		return nil, fmt.Errorf("NCCL's version is %d; several GPUs need 2.22 (%d) or newer", version, oldestNCCL)
	}
	communicators := make([]C.Communicator, len(gpus))
	if err := c.check("ncclCommInitAll", C.start(c.nccl, &communicators[0], C.int(len(gpus)))); err != nil {
		return nil, fmt.Errorf("connecting the GPUs: %w", err)
	}
	for i := range c.ranks {
		c.ranks[i].gpu, c.ranks[i].communicator = gpus[i], communicators[i]
	}
	return c, nil
}

func (c *Clique) check(call string, result C.int) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", call, C.GoString(C.error_string(c.nccl, result)))
}

// AllGather queues a card's part in filling slots, which has so many bytes for each card, from
// the cards that own them. It is called inside that card's Do, and may be captured.
func (c *Clique) AllGather(card int, slots Pointer, bytes int64) error {
	r := &c.ranks[card]
	r.inCall.Lock()
	defer r.inCall.Unlock()
	if c.aborted.Load() {
		return errors.New("ncclAllGather: the communicators were aborted")
	}
	own := slots + Pointer(int64(card)*bytes)
	return c.check("ncclAllGather", C.all_gather(c.nccl, C.CUdeviceptr(own), C.CUdeviceptr(slots), C.size_t(bytes), r.communicator, r.gpu.rawStream()))
}

// Err returns a failure that NCCL met outside any call, and the card that met it. After one, work may never end.
func (c *Clique) Err() (card int, err error) {
	c.asking.Lock()
	defer c.asking.Unlock()
	for i := 0; i < len(c.ranks) && !c.aborted.Load(); i++ {
		if err := c.check("ncclCommGetAsyncError", C.async_error(c.nccl, c.ranks[i].communicator)); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// Abort makes all gathers stop waiting, soon, and fails later ones.
//
// In NCCL, aborting a communicator only raises its flag, but for the last of a process's clique.
// That one then waits until every graph with a gather is destroyed, which after a fault may be
// never, and frees them all. So nobody waits for an abort, and the last is of a card that is not inside a call.
func (c *Clique) Abort() {
	c.asking.Lock()
	defer c.asking.Unlock()
	if c.aborted.Swap(true) {
		return
	}
	abort := func(r *rank) { C.abort_communicator(c.nccl, r.communicator) }
	var idle, busy []*rank
	for i := range c.ranks {
		if r := &c.ranks[i]; r.inCall.TryLock() {
			r.inCall.Unlock()
			idle = append(idle, r)
		} else {
			busy = append(busy, r)
			go abort(r)
		}
	}
	go func() {
		for _, r := range busy {
			r.inCall.Lock()
			r.inCall.Unlock() //nolint:staticcheck // the lock only waits for the call to end
		}
		for _, r := range idle {
			go abort(r)
		}
	}()
}

// Close destroys the communicators, unless they were aborted. Destroy the graphs that gather first.
func (c *Clique) Close() (err error) {
	if c.aborted.Swap(true) {
		return nil
	}
	for i := range c.ranks {
		err = cmp.Or(err, c.check("ncclCommDestroy", C.destroy(c.nccl, c.ranks[i].communicator)))
	}
	return err
}
