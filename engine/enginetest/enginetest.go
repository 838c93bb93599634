// Package enginetest loads tiny models for the project's own tests, and gives
// those outside package engine a way to its test seam. It is not an API.
package enginetest

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// Options says what to load.
type Options struct {
	Model   string // a name from modeltest; the default is "qwen3"
	Format  string // or one of modeltest.Formats, for a model that calls tools
	Dir     string // or a folder
	Config  engine.ModelConfig
	Threads int
	Shards  int
	Device  *Script // may be nil
}

// Device is what tests run on: the CPU, unless STOIC_TEST_DEVICE names another.
func Device() string { return cmp.Or(os.Getenv("STOIC_TEST_DEVICE"), "cpu") }

// Tolerance is how far a logprob may be from transformers' in float32. A CPU rounds
// the inputs of products to 16 bits, and a GPU more than those.
func Tolerance() float64 {
	if Device() == "cpu" {
		return 0.05
	}
	return 0.1
}

// Load loads a model on an engine of its own, which is closed at cleanup.
func Load(t testing.TB, opts Options) *engine.Model {
	t.Helper()
	return LoadAll(t, opts)[0]
}

// LoadAll loads models on one engine, which has the threads and shards of the first.
func LoadAll(t testing.TB, all ...Options) (loaded []*engine.Model) {
	t.Helper()
	eng, err := engine.New(engine.Config{Device: Device(), Threads: all[0].Threads, TensorParallelSize: all[0].Shards})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, eng.Close()) })
	for _, opts := range all {
		if opts.Format != "" {
			opts.Dir = modeltest.ToolFolder(t, opts.Format)
		} else if opts.Dir == "" {
			opts.Dir = modeltest.Folder(t, cmp.Or(opts.Model, "qwen3"))
		}
		script := cmp.Or(opts.Device, new(Script))
		t.Cleanup(script.Release)
		if Device() != "cpu" && opts.Config.KVCacheTokens == 0 {
			opts.Config.KVCacheTokens = 1 << 15 // a test may have several engines on one card
		}
		model, err := eng.Load(seam.With(t.Context(), script), opts.Dir, opts.Config)
		require.NoError(t, err)
		folders.Store(model, opts.Dir)
		t.Cleanup(func() { folders.Delete(model) })
		loaded = append(loaded, model)
	}
	return loaded
}

// folders has the folder of each model that Load has loaded.
var folders sync.Map

func tokenizerOf(t testing.TB, model *engine.Model) *tokenizer.Tokenizer {
	t.Helper()
	dir, _ := folders.Load(model)
	vocabulary, err := tokenizer.Load(dir.(string))
	require.NoError(t, err)
	return vocabulary
}

// Encode returns a text's tokens, special ones included, for [Script.Emit].
func Encode(t testing.TB, model *engine.Model, text string) []int {
	t.Helper()
	tokens, err := model.Tokenize(t.Context(), engine.Request{Prompt: text, BarePrompt: true})
	require.NoError(t, err)
	return tokens
}

// EOS returns the token that ends a model's turn.
func EOS(t testing.TB, model *engine.Model) int {
	t.Helper()
	id, ok := tokenizerOf(t, model).EOS()
	require.True(t, ok)
	return int(id)
}

// Tokens returns the id that spells exactly each piece. Where a byte has both a
// fallback token and one of its own, it is the latter.
func Tokens(t testing.TB, model *engine.Model, pieces ...string) []int {
	t.Helper()
	vocabulary := tokenizerOf(t, model)
	ids := map[string]int{}
	for id := range vocabulary.Size() {
		ids[string(vocabulary.Bytes(int32(id)))] = id
	}
	tokens := make([]int, len(pieces))
	for i, piece := range pieces {
		id, ok := ids[piece]
		require.True(t, ok, "no token spells %q", piece)
		tokens[i] = id
	}
	return tokens
}

// Script steers a model's steps. The zero value changes nothing. It is safe to
// use while requests run.
type Script struct {
	mu        sync.Mutex
	changed   *sync.Cond
	tokens    []int
	failIn    int // the number of the step that will fail, from 1; or 0
	holding   bool
	allowance int
	patience  time.Duration
	freeRows  bool
	oneQueue  bool
}

func (s *Script) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.changed != nil {
		s.changed.Broadcast()
	}
}

// Emit makes every sequence generate these tokens first. Logprobs stay real.
func (s *Script) Emit(tokens ...int) { s.update(func() { s.tokens = tokens }) }

// FailAfter lets so many more steps succeed, then fails one.
func (s *Script) FailAfter(steps int) { s.update(func() { s.failIn = steps + 1 }) }

// Hold blocks steps after they are scheduled and before they run.
func (s *Script) Hold() { s.update(func() { s.holding, s.allowance = true, 0 }) }

// Allow lets so many more steps through a hold.
func (s *Script) Allow(steps int) { s.update(func() { s.allowance += steps }) }

// Release ends a hold.
func (s *Script) Release() { s.update(func() { s.holding = false }) }

// SetPatience makes a step count as stuck after so long.
func (s *Script) SetPatience(d time.Duration) { s.update(func() { s.patience = d }) }

// DraftFreely makes speculation draft all that it can, however busy the step.
func (s *Script) DraftFreely() { s.update(func() { s.freeRows = true }) }

// SetOneQueue turns the sharing of the scheduler off or on, for requests that arrive later.
func (s *Script) SetOneQueue(one bool) { s.update(func() { s.oneQueue = one }) }

// OneQueue implements [seam.Hooks].
func (s *Script) OneQueue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.oneQueue
}

// FreeRows implements [seam.Hooks].
func (s *Script) FreeRows() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freeRows
}

// StuckAfter implements [seam.Hooks].
func (s *Script) StuckAfter() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.patience
}

// BeforeStep implements [seam.Hooks].
func (s *Script) BeforeStep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = sync.NewCond(&s.mu)
	}
	for s.holding && s.allowance == 0 {
		s.changed.Wait()
	}
	s.allowance = max(s.allowance-1, 0)
	failing := s.failIn == 1
	s.failIn = max(s.failIn-1, 0)
	if failing {
		return errors.New("a scripted fault")
	}
	return nil
}

// Token implements [seam.Hooks].
func (s *Script) Token(generated int) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if generated < len(s.tokens) {
		return int32(s.tokens[generated])
	}
	return kernels.Draw
}
