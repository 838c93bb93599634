package batch

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/server"
	"github.com/stoic-llm/stoic/server/offline"
)

// job is a batch in a folder of its own.
type job struct {
	t *testing.T
	Config
	in, out string
}

// newJob serves a tiny model as "m".
func newJob(t *testing.T, options enginetest.Options, lines ...string) *job {
	options.Threads = 1
	return newJobOn(t, server.Config{Models: []server.Model{{Names: []string{"m"}, Model: enginetest.Load(t, options)}}}, lines...)
}

func newJobOn(t *testing.T, served server.Config, lines ...string) *job {
	srv, err := offline.New(served)
	require.NoError(t, err)
	dir := t.TempDir()
	j := &job{t, Config{Server: srv, Window: 16, Progress: func(_, _ int64) {}, Log: slog.New(slog.DiscardHandler)}, filepath.Join(dir, "in"), filepath.Join(dir, "out")}
	j.write(j.in, lines...)
	return j
}

func (j *job) write(path string, lines ...string) { j.writeRaw(path, strings.Join(lines, "\n")+"\n") }

func (j *job) writeRaw(path, text string) {
	require.NoError(j.t, os.WriteFile(path, []byte(text), 0o600))
}

func (j *job) output() string {
	data, err := os.ReadFile(j.out)
	require.NoError(j.t, err)
	return string(data)
}

func (j *job) lines() []string { return strings.Split(strings.TrimSuffix(j.output(), "\n"), "\n") }

// incidental matches what two runs may differ in.
var incidental = regexp.MustCompile(`"(created|created_at|completed_at|cached_tokens)":\d+`)

func (j *job) answers() string { return incidental.ReplaceAllString(j.output(), "") }

func (j *job) records() (records []wireRecord) {
	for _, text := range j.lines() {
		var w wireRecord
		require.NoError(j.t, json.Unmarshal([]byte(text), &w), text)
		records = append(records, w)
	}
	return records
}

func (j *job) try(ctx context.Context) (Summary, error) {
	out, err := OpenOutput(j.out, nil)
	if err != nil {
		return Summary{}, err
	}
	defer out.Close()
	in, err := OpenInput(ctx, j.in, nil, out.Dir())
	if err != nil {
		return Summary{}, err
	}
	defer in.Close()
	return Run(ctx, j.Config, in, out)
}

func (j *job) run() Summary {
	j.t.Helper()
	summary, err := j.try(j.t.Context())
	require.NoError(j.t, err)
	return summary
}

func (j *job) verify() (verdict Verdict, findings string) {
	j.t.Helper()
	in, err := OpenInput(j.t.Context(), j.in, nil, "")
	require.NoError(j.t, err)
	defer in.Close()
	saved, err := OpenSaved(j.t.Context(), j.out, nil)
	require.NoError(j.t, err)
	defer saved.Close()
	verdict, err = Verify(j.t.Context(), j.Config, in, saved, func(finding string) { findings += finding + "\n" })
	require.NoError(j.t, err)
	return verdict, findings
}

// post makes a line. fields are those of its body.
func post(id, url, fields string) string {
	return fmt.Sprintf(`{"custom_id":%q,"method":"POST","url":%q,"body":{%s}}`, id, url, fields)
}

const hello = `"messages":[{"role":"user","content":"Héllo there, how are you on this fine day?"}]`

func chat(id, fields string) string { return post(id, "/v1/chat/completions", hello+","+fields) }

// completions are lines whose replies get shorter, so that they end out of order.
func completions(count int) (lines []string) {
	for i := range count {
		lines = append(lines, post(fmt.Sprint("c", i), "/v1/completions", fmt.Sprintf(`"prompt":"é %d","ignore_eos":true,"max_tokens":%d`, i, 1+(count-i)%8)))
	}
	return lines
}
