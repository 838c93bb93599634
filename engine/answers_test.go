package engine_test

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// These tests hold every processor, and every later build, to the answers in one file. That
// the answers are also right is for the tests against transformers to show.

const answersFile = "testdata/answers.json"

var recordAnswers = flag.Bool("record-answers", false, "write the answers of new fingerprints to "+answersFile)

// knownAnswer is a model's replies to some requests.
type knownAnswer struct {
	Fingerprint string `json:"fingerprint"`
	// Start is the first tokens with their logprobs, for people. SHA256 covers all events.
	Start  string `json:"start"`
	SHA256 string `json:"sha256"`
}

// hashedEvent fixes what is hashed, so that a new field of an event changes no answer.
type hashedEvent struct {
	Choice          int
	Text, Reasoning string
	ToolCalls       []engine.ToolCallDelta
	Token           *engine.Token
	Echo            bool
	Finish          engine.FinishReason
}

// floored replaces minus infinity, which JSON lacks.
func floored(token *engine.Token) *engine.Token {
	if token != nil {
		token.Logprob = max(token.Logprob, -math.MaxFloat64)
		for i := range token.Top {
			floored(&token.Top[i])
		}
	}
	return token
}

func answerOf(t *testing.T, model *engine.Model, requests []engine.Request) knownAnswer {
	hash, first := sha256.New(), ""
	for i, request := range requests {
		request.Seed, request.Logprobs, request.TopLogprobs = new(int64(i)), true, 5
		stream := start(t, model, request)
		events := finish(t, stream)
		hashed := make([][]hashedEvent, len(events))
		for choice := range events {
			for _, e := range events[choice] {
				hashed[choice] = append(hashed[choice], hashedEvent{e.Choice, e.Text, e.Reasoning, e.ToolCalls, floored(e.Token), e.Echo, e.Finish})
			}
		}
		require.NoError(t, json.NewEncoder(hash).Encode([]any{stream.Prompt(), hashed}))
		if i == 0 {
			for _, event := range events[0][:3] {
				first += fmt.Sprintf("%d:%v ", event.Token.ID, float32(event.Token.Logprob))
			}
		}
	}
	return knownAnswer{model.Info().Fingerprint, strings.TrimSpace(first), fmt.Sprintf("%x", hash.Sum(nil))}
}

// requireKnown records only under a new fingerprint, so an answer cannot change under an old one.
func requireKnown(t *testing.T, name string, got knownAnswer) {
	data, err := os.ReadFile(answersFile)
	require.NoError(t, err)
	var known map[string]knownAnswer
	require.NoError(t, json.Unmarshal(data, &known))
	if *recordAnswers && known[name].Fingerprint != got.Fingerprint {
		known[name] = got
		data, err = json.MarshalIndent(known, "", "  ")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(answersFile, append(data, '\n'), 0o600))
	}
	if unicode.Version != "15.0.0" { // a newer Go classes more characters, and so has other fingerprints
		got.Fingerprint = known[name].Fingerprint
	}
	assert.Equal(t, known[name], got, "%s: if the change is meant, see docs/development.md", name)
}

type answerCase struct {
	enginetest.Options
	requests []engine.Request
}

func answerCases(t *testing.T) map[string]answerCase {
	chat := engine.Request{
		Messages:  []engine.Message{engine.TextMessage("system", " Be brief.\n"), engine.TextMessage("user", "Cafe\u0301 at 10:45? 潮 🌊")},
		MaxTokens: 8, IgnoreEOS: true, Temperature: new(0.8),
	}
	// Attention over more than 256 keys folds splits.
	long := engine.Request{Tokens: randomTokens(rand.New(rand.NewPCG(1, 2)), 270), MaxTokens: 4, IgnoreEOS: true, Echo: true}
	cases := map[string]answerCase{}
	for _, name := range modeltest.Names() {
		cases[name] = answerCase{enginetest.Options{Model: name}, []engine.Request{chat, long}}
	}
	for _, name := range modeltest.GGUFNames() {
		short := engine.Request{Prompt: "The tide at Brest", MaxTokens: 4, IgnoreEOS: true}
		cases[name+".gguf"] = answerCase{enginetest.Options{Dir: modeltest.ReadGGUF(t, name).Path}, []engine.Request{short}}
	}
	for _, name := range modeltest.SchemeNames() {
		short := engine.Request{Prompt: "The tide at Brest", MaxTokens: 4, IgnoreEOS: true}
		cases[name+".safetensors"] = answerCase{enginetest.Options{Dir: modeltest.ReadScheme(t, name).Dir}, []engine.Request{short}}
	}
	cases["qwen3.5-vl.gguf"] = answerCase{enginetest.Options{Dir: modeltest.Converted(t, "qwen3.5-vl")}, []engine.Request{about(asPNG(t, drawing(1, 90, 70)))}}
	for name, config := range map[string]engine.ModelConfig{"float32": {DType: "float32"}, "float16": {DType: "float16"}, "q8_0": {Quantization: "q8_0"}, "q4_0": {Quantization: "q4_0"}} {
		cases["qwen3 as "+name] = answerCase{enginetest.Options{Config: config}, []engine.Request{chat}}
	}

	var pictures []engine.Part
	for _, name := range []string{"420.jpg", "cmyk-progressive.jpg", "lossy-alpha.webp", "rgba-16.png", "plain.gif"} {
		file, err := os.ReadFile("../models/picture/testdata/pictures/" + name)
		require.NoError(t, err)
		pictures = append(pictures, engine.Image(file))
	}
	for _, name := range modeltest.VisionNames() {
		options := enginetest.Options{Model: name}
		if !slices.Contains(modeltest.Qwen2VisionNames(), name) { // these scale small pictures up, and portable is slow
			options.Config.MaxPixels = 96 * 96
		}
		cases[name] = answerCase{options, []engine.Request{about(pictures...)}}
	}

	var settings []engine.Request
	for _, r := range []engine.Request{
		{TopK: new(20), TopP: new(0.8), N: 2}, {TopP: new(0.95), MinP: new(0.01), Temperature: new(1.3)}, {Temperature: new(0.0)},
		{RepetitionPenalty: new(1.3), PresencePenalty: new(0.7), FrequencyPenalty: new(0.3), LogitBias: map[int]float64{70: 3.3}, MinTokens: 9},
		{Schema: json.RawMessage(`{"properties":{"day":{"format":"date","type":"string"},"m":{"type":"number","minimum":0.5}},"required":["day","m"]}`)},
		{Tools: []engine.Tool{{Name: "tide", Parameters: json.RawMessage(`{"properties":{"port":{"enum":["Brest","Cork"]}}}`)}}, ToolChoice: engine.ToolsRequired},
	} {
		r.Messages, r.MaxTokens = chat.Messages, 24
		settings = append(settings, r)
	}
	cases["sampling, schemas and tools"] = answerCase{enginetest.Options{Format: "hermes"}, settings}

	var scoring []engine.Request
	for _, mode := range logprobsModes[1:] {
		for _, r := range settings[:5] {
			r.LogprobsMode, r.MaxTokens, r.MinTokens, r.Echo, r.LogprobStart, r.Truncate = mode, 4, 0, true, new(9), 20
			scoring = append(scoring, r)
		}
	}
	cases["modes of logprobs, and truncation"] = answerCase{enginetest.Options{}, scoring}

	tide := []engine.Tool{{Name: "tide", Parameters: json.RawMessage(`{"properties":{"m":{"multipleOf":5},"p":{"contains":{}}},"required":["m"]}`)}}
	history := append(slices.Clip(chat.Messages),
		engine.Message{Role: "assistant", ToolCalls: []engine.ToolCall{{ID: "c", Name: "tide", Arguments: `{"m": 5}`}}}, engine.TextMessage("tool", "high"))
	cases["constraints, and a template without tools"] = answerCase{enginetest.Options{}, []engine.Request{
		{Messages: history, MaxTokens: 16, Tools: tide, ToolName: "tide"},
		{Messages: chat.Messages, MaxTokens: 8, Regex: `\d+ (m|ft)`},
	}}
	return cases
}

func TestEveryInstructionSetGivesTheKnownAnswers(t *testing.T) {
	if enginetest.Device() != "cpu" {
		t.Skip("the answers are the CPU's")
	}
	sets := []string{"avx512-bf16", "avx512", "avx512-basic", "avx2", "neon", "neon-basic", "portable"}
	if named := os.Getenv("STOIC_CPU"); named != "" || testing.Short() {
		sets = []string{named}
	}
	cases := answerCases(t)
	for _, set := range sets {
		t.Run(set, func(t *testing.T) {
			t.Setenv("STOIC_CPU", set)
			eng, err := engine.New(engine.Config{Device: "cpu"})
			if err != nil && len(sets) > 1 {
				t.Skip(err) // package cpu tests why a set is refused
			}
			require.NoError(t, err)
			require.NoError(t, eng.Close())
			for _, name := range slices.Sorted(maps.Keys(cases)) {
				requireKnown(t, name, answerOf(t, enginetest.Load(t, cases[name].Options), cases[name].requests))
			}
			requireKnown(t, "qwen3 with an adapter", answerOf(t, withAdapters(t, enginetest.Options{})[1], []engine.Request{sameStart(0)}))
			for _, name := range retrievalNames() {
				requireKnown(t, name, retrievalAnswer(t, enginetest.Options{Model: name}))
			}
		})
	}
}

func TestARealModelGivesItsKnownAnswer(t *testing.T) {
	dir := os.Getenv("STOIC_TEST_MODEL")
	if dir == "" || enginetest.Device() != "cpu" {
		t.Skip("set STOIC_TEST_MODEL to the folder of SmolLM2-135M-Instruct, and run on the CPU")
	}
	request := ask("Write a story about a fox who wants to see the sea.", 0.8, 200)
	request.IgnoreEOS = true
	requireKnown(t, "SmolLM2-135M-Instruct", answerOf(t, enginetest.Load(t, enginetest.Options{Dir: dir}), []engine.Request{request}))
}
