package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/modeltest"
)

// batchLine is a request whose body has these fields.
type batchLine struct{ url, fields string }

// mixedBatch has replies of many lengths, from each route that generates.
func mixedBatch(count int) (lines []batchLine) {
	for i := range count {
		messages := fmt.Sprintf(`"messages":[{"role":"user","content":"Count to %d."}]`, i)
		line := []batchLine{
			{"/v1/chat/completions", messages + `,"n":2,"logprobs":true,"return_token_ids":true`},
			{"/v1/completions", `"prompt":["One","Two"],"top_p":0.9,"frequency_penalty":1,"return_token_ids":true`},
			{"/v1/responses", `"input":"Count.","store":false`},
			{"/v1/messages", messages},
		}[i%4]
		line.fields += fmt.Sprintf(`,"model":"m","temperature":1,"ignore_eos":true,"max_tokens":%d`, 10+i*7%40)
		lines = append(lines, line)
	}
	return lines
}

// writeBatch names each line by its index.
func writeBatch(t testing.TB, lines []batchLine) (path string) {
	var text bytes.Buffer
	for i, line := range lines {
		fmt.Fprintf(&text, `{"custom_id":"%d","method":"POST","url":%q,"body":{%s}}`+"\n", i, line.url, line.fields)
	}
	path = filepath.Join(t.TempDir(), "in.jsonl")
	require.NoError(t, os.WriteFile(path, text.Bytes(), 0o600))
	return path
}

// savedBodies returns an output's replies, which must be those of the lines in order.
func savedBodies(t testing.TB, path string) (bodies []string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var record struct {
			CustomID string `json:"custom_id"`
			Response struct{ Body json.RawMessage }
		}
		require.NoError(t, json.Unmarshal(line, &record))
		require.Equal(t, fmt.Sprint(len(bodies)), record.CustomID)
		bodies = append(bodies, string(record.Response.Body))
	}
	return bodies
}

var incidentalFields = regexp.MustCompile(`"id":"[^"]*"|"(created|created_at|completed_at|cached_tokens|input_tokens|cache_read_input_tokens)":\d+`)

func essenceOf(bodies ...string) string {
	return incidentalFields.ReplaceAllString(strings.Join(bodies, "\n"), "")
}

func TestABatchKilledThreeTimesHasTheAnswersOfAnUnbrokenRunAndOfTheServer(t *testing.T) {
	lines := mixedBatch(120)
	in, dir := writeBatch(t, lines), t.TempDir()
	unbroken, broken := filepath.Join(dir, "unbroken"), filepath.Join(dir, "broken")
	args := []string{"run-batch", "--model", "m=" + modeltest.Folder(t, "qwen3"), "--threads", "1", "--seed", "4", "-i", in}
	succeed(t, "", append(args, "-o", unbroken)...)
	want := savedBodies(t, unbroken)
	require.Len(t, want, len(lines))

	var finished []byte
	for range 3 {
		killed := stoicProcess(t, append(args, "-o", broken, "--max-num-seqs", "2")...)
		require.NoError(t, killed.Start())
		require.Eventually(t, func() bool {
			data, _ := os.ReadFile(broken)
			return bytes.Count(data, []byte("\n")) > bytes.Count(finished, []byte("\n"))+2
		}, patience, time.Millisecond)
		require.NoError(t, killed.Process.Kill())
		require.Error(t, killed.Wait(), "it ended before it was killed")
		data, err := os.ReadFile(broken)
		require.NoError(t, err)
		require.True(t, bytes.HasPrefix(data, finished), "results were lost")
		finished = data[:bytes.LastIndexByte(data, '\n')+1]
	}
	log := succeed(t, "", append(args, "-o", broken)...).err.String()
	assert.Contains(t, log, fmt.Sprintf("answering: %d of 120 lines", bytes.Count(finished, []byte("\n"))))
	require.Equal(t, essenceOf(want...), essenceOf(savedBodies(t, broken)...))

	_, url := serveQwen(t)
	for i, line := range lines[:24] {
		status, reply := call(t, url+line.url, "", "{"+line.fields+","+regexp.MustCompile(`"seed":\d+`).FindString(want[i])+"}")
		require.Equal(t, http.StatusOK, status, reply)
		require.Equal(t, essenceOf(reply), essenceOf(want[i]))
	}
}

func TestVerifyAcceptsTheRepliesOfAServer(t *testing.T) {
	lines := append(mixedBatch(4), batchLine{"/v1/completions", `"prompt":["a","b"],"n":2`}, batchLine{"/v1/responses", `"input":"a","max_output_tokens":5`})
	_, url := serveQwen(t)
	var saved string
	for i, line := range lines {
		_, reply := call(t, url+line.url, "", "{"+line.fields+"}")
		saved += fmt.Sprintf(`{"custom_id":"%d","response":{"status_code":200,"body":%s},"error":null}`+"\n", i, reply)
	}
	c := succeed(t, saved, "verify", "m="+modeltest.Folder(t, "qwen3"), "--threads", "1", "-i", writeBatch(t, lines), "-o", "-")
	assert.Equal(t, "verified: 6; faults: 0; not checked: 0\n", c.out.String())
	assert.Contains(t, c.err.String(), "generated_again=4")
}

func TestVerifyAcceptsAnHonestFileOnAnotherInstructionSet(t *testing.T) {
	args := []string{"--model", "m=" + modeltest.Folder(t, "qwen3.5"), "--device", "cpu", "--threads", "1", "-i", writeBatch(t, mixedBatch(4)), "-o", filepath.Join(t.TempDir(), "out")}
	if strings.Contains(succeed(t, "", append([]string{"run-batch"}, args...)...).err.String(), "device=cpu-portable") {
		t.Skip("this processor has no other instruction set")
	}
	portable := stoicProcess(t, append([]string{"verify"}, args...)...)
	portable.Env = append(portable.Env, "STOIC_CPU=portable")
	output, err := portable.CombinedOutput()
	require.NoError(t, err, string(output))
	assert.Regexp(t, `(?s)device=cpu-portable.*verified: 4;`, string(output))
}

func TestEachOutcomeOfABatchHasItsOwnStatusAndMessage(t *testing.T) {
	model, retrained := modeltest.Folder(t, "qwen3"), modeltest.Retrained(t, "qwen3", modeltest.Negate(3))
	in, err := os.ReadFile(writeBatch(t, mixedBatch(2)))
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("in", in, 0o600))
	require.NoError(t, os.WriteFile("mixed", append(in, "oops"...), 0o600))
	require.NoError(t, os.Link("in", "alias"))
	piped := succeed(t, string(in), "run-batch", "--input_file=-", "--output-file", "-", "--model", "m="+model, "--port", "1", "-tp", "2")
	assert.Contains(t, piped.err.String(), `no effect here" flags=--port`)
	require.NoError(t, os.WriteFile("out", []byte(piped.out.String()), 0o600))
	require.NoError(t, os.WriteFile("forged", []byte(strings.Replace(piped.out.String(), `"content":"`, `"content":"\u001b[2J`, 1)), 0o600))

	type outcome struct {
		status int
		says   string
	}
	outcomes := map[string]outcome{
		"verify -i in -o out m=MODEL":              {0, "verified: 2; faults: 0"},
		"verify -i in -o forged m=MODEL":           {1, `"0" (line 1 of in): choices[0].message.content differs from token `},
		"verify -i in -o out m=MODEL --seed 1":     {1, "--seed 1 gives this custom_id"},
		"verify -i in -o out m=RETRAINED":          {3, "replies with another fingerprint: 2"},
		"verify -i in -o out MODEL":                {2, "--model NAME=MODEL"},
		"verify -i in -o absent m=MODEL":           {2, "open absent"},
		"verify -i in -o in m=MODEL":               {2, "line 1 of in is no record"},
		"verify -i out -o in m=MODEL":              {2, "no line of out is a request"},
		"verify -i - -o - m=MODEL":                 {2, "only one of -i and -o"},
		"verify -i in -o out ./absent":             {2, "no such folder"},
		"verify -i in -o out":                      {2, "verify needs a MODEL"},
		"verify --bogus":                           {2, "see stoic verify --help"},
		"run-batch -i in m=MODEL":                  {2, "needs -i and -o"},
		"run-batch -i mixed -o new m=MODEL":        {1, "1 of 3 lines failed, and have error records; the first is line 3: it is not valid JSON"},
		"run-batch -i in -o out m=RETRAINED":       {3, "out is left as it is"},
		"run-batch -i in -o out m=MODEL --seed 1":  {2, "--seed 0, not 1"},
		"run-batch -i in -o alias m=MODEL":         {2, "the output alias is the input"},
		"run-batch -i in -o absent/out m=MODEL":    {2, "cannot write in the folder of absent/out"},
		"run-batch -i in -o out.gz m=MODEL":        {2, "would not be compressed"},
		"run-batch -i https://a.test/x -o x MODEL": {2, "is a URL"},
	}
	if _, err := os.Stat("/dev/full"); err == nil {
		outcomes["run-batch -i in -o /dev/full m=MODEL"] = outcome{2, "no space left on device"}
	}
	for line, want := range outcomes {
		args := strings.Fields(strings.NewReplacer("MODEL", model, "RETRAINED", retrained).Replace(line))
		c := start(t, nil, slices.Concat(args, []string{"--threads", "1"})...).wait(t)
		assert.Equal(t, want.status, c.status, line)
		assert.Contains(t, c.out.String()+c.err.String(), want.says, line)
		assert.NotContains(t, c.out.String(), "\x1b")
	}
}

func TestTheTimeLeftCountsOnlyThisRunsLines(t *testing.T) {
	assert.Equal(t, "50 of 100 lines", describeLines(50, 50, 100, time.Second))
	assert.Equal(t, "60 of 100 lines, about 2m0s left", describeLines(50, 60, 100, 30*time.Second))
}
