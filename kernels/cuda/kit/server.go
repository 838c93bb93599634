//go:build cuda

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// server is a client of one `stoic serve`.
type server struct {
	url    string
	client *http.Client
}

// serve starts `stoic serve` with args, under the command wrapper if there is
// one, calls use, and stops the server. It quotes the log.
func (k *kit) serve(ctx context.Context, wrapper, args []string, use func(*server) error) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	// The shell tells us the server's id, so that we can stop it and let a wrapper finish.
	idFile := filepath.Join(k.scratch, "server.pid")
	p, err := k.start(ctx, slices.Concat(wrapper, []string{
		"sh", "-c", `echo $$ >"$0" && exec "$@"`, idFile,
		k.packed("stoic"), "serve", "--device", "cuda", "--host", "127.0.0.1", "--port", "0",
	}, args)...)
	if err != nil {
		return err
	}
	defer func() {
		kill()
		_ = p.Wait(ctx)
		k.say("the server's log, without its requests:")
		k.quote(regexp.MustCompile(`(?m)^.* level=INFO .* status=200\b.*\n`).ReplaceAllString(p.Output(), ""))
	}()

	url, err := p.AwaitURL(ctx)
	if err != nil {
		return err
	}
	stoic, err := findProcess(idFile)
	if err != nil {
		return err
	}
	defer func() { _, _ = stoic.Kill(), stoic.Release() }() // in case a wrapper gave it a group of its own

	transport := &http.Transport{MaxIdleConnsPerHost: slices.Max(k.size.clients[:]), DisableCompression: true}
	err = use(&server{url, &http.Client{Transport: transport}})
	transport.CloseIdleConnections()
	if err != nil {
		return err
	}
	if err := stoic.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stopping the server: %w", err)
	}
	if err := p.Wait(ctx); err != nil {
		return fmt.Errorf("stopping the server: %w", err)
	}
	return nil
}

func findProcess(idFile string) (*os.Process, error) {
	text, err := os.ReadFile(idFile)
	if err != nil {
		return nil, err
	}
	id, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, err
	}
	return os.FindProcess(id)
}

type request struct {
	Model       string  `json:"model,omitempty"`
	Prompt      []int   `json:"prompt"`
	MaxTokens   int     `json:"max_tokens"`
	Temperature float64 `json:"temperature"`
	TopP        float64 `json:"top_p,omitempty"`
	Seed        int     `json:"seed"`
	Echo        bool    `json:"echo"`
	Logprobs    *int    `json:"logprobs"`
	TokenIDs    bool    `json:"return_token_ids"`
	IgnoreEOS   bool    `json:"ignore_eos"`
	CacheSalt   string  `json:"cache_salt"`
}

type reply struct {
	TokenIDs []int `json:"token_ids"`
	Logprobs struct {
		Chosen []float64 `json:"token_logprobs"`
	} `json:"logprobs"`
}

// complete makes an unstreamed request that finds nothing in the prefix cache
// and generates exactly MaxTokens.
func (s *server) complete(ctx context.Context, r request) (reply, error) {
	r.IgnoreEOS, r.CacheSalt = true, fmt.Sprint(rand.Uint64())
	body, err := json.Marshal(r)
	if err != nil {
		return reply{}, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/completions", bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	response, err := s.client.Do(post)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return reply{}, err
	}
	var answer struct {
		Choices []reply
		Usage   struct {
			Tokens int `json:"completion_tokens"`
		}
	}
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil || len(answer.Choices) != 1 {
		return reply{}, fmt.Errorf("the server answered %s: %.300s", response.Status, bytes.TrimSpace(body))
	}
	if answer.Usage.Tokens != r.MaxTokens {
		return reply{}, fmt.Errorf("a reply has %d tokens, not %d", answer.Usage.Tokens, r.MaxTokens)
	}
	return answer.Choices[0], nil
}

// score returns the logprob of each token but the first.
func (s *server) score(ctx context.Context, model string, tokens []int) ([]float64, error) {
	scored, err := s.complete(ctx, request{Model: model, Prompt: tokens, Echo: true, Logprobs: new(0)})
	if err != nil {
		return nil, err
	}
	if len(scored.Logprobs.Chosen) != len(tokens) {
		return nil, fmt.Errorf("%d tokens got %d logprobs", len(tokens), len(scored.Logprobs.Chosen))
	}
	return scored.Logprobs.Chosen[1:], nil
}

func (k *kit) randomPrompt(seed, length int) []int {
	rng := rand.New(rand.NewPCG(uint64(seed), uint64(length)))
	tokens := make([]int, length)
	for i := range tokens {
		tokens[i] = rng.IntN(k.size.model.Vocabulary)
	}
	return tokens
}
