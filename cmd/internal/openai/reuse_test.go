package openai_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/cmd/internal/mock"
	"github.com/stoic-llm/stoic/cmd/internal/openai"
)

// outcomes sends four requests in turn to a server that drops those that drop picks.
func outcomes(t *testing.T, drop func(request int, reused bool) bool) (got []openai.Outcome) {
	var lock sync.Mutex
	requests, closing := 0, true
	c := mock.Connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lock.Lock()
		defer lock.Unlock()
		reused := !closing && !r.Close
		requests++
		if closing = r.Close; drop(requests, reused) {
			closing = true
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, events(word, stop, done))
	}), openai.Config{})
	for range 4 {
		got = append(got, c.Stream(t.Context(), hello, nil).Outcome)
	}
	return got
}

func TestAServerMayCloseItsConnectionsWithoutNotice(t *testing.T) {
	require.Equal(t, []openai.Outcome{openai.Succeeded, openai.Succeeded, openai.Succeeded, openai.Succeeded},
		outcomes(t, func(_ int, reused bool) bool { return reused }))
}

func TestAServerThatDropsRequestsIsStillCaught(t *testing.T) {
	require.Equal(t, []openai.Outcome{openai.Succeeded, openai.Succeeded, openai.Errored, openai.Succeeded},
		outcomes(t, func(request int, _ bool) bool { return request%2 == 0 }))
	require.Equal(t, openai.Errored, outcomes(t, func(request int, _ bool) bool { return request == 1 })[0])
}
