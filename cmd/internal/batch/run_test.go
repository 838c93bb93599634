package batch

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/server"
)

func TestAnOutputCutAtAnyByteIsFinishedAsIfUnbroken(t *testing.T) {
	j := newJob(t, enginetest.Options{}, completions(4)...)
	j.run()
	want, lines := j.answers(), j.lines()
	slices.Reverse(lines)
	whole, rng := strings.Join(lines, "\n")+"\n", rand.New(rand.NewPCG(1, 2))
	first := len(lines[0])
	cuts := []int{0, 1, 12, first - 1, first, first + 1, first + 2, len(whole) - 1, len(whole)}
	for range 12 {
		cuts = append(cuts, rng.IntN(len(whole)))
	}
	for i, cut := range cuts {
		finished, zeros := strings.Count(whole[:min(cut+1, len(whole))], "\n"), ""
		if i%2 == 1 && cut < len(whole) && whole[cut] != '\n' { // as a power cut may leave
			zeros = "\x00\x00\x00"
		}
		j.writeRaw(j.out, whole[:cut]+zeros)
		summary := j.run()
		require.Equal(t, want, j.answers(), "cut at %d", cut)
		require.Equal(t, []int64{int64(finished), int64(4 - finished)}, []int64{summary.Kept, summary.Answered}, "cut at %d", cut)
	}
	left, err := filepath.Glob(filepath.Join(filepath.Dir(j.out), ".*"))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestBadLinesGetRecordsAndAreRunOnceMended(t *testing.T) {
	good := completions(2)
	bad := [][2]string{
		{`{"custom_id": "a", `, "not valid JSON"},
		{`"text"`, "not a JSON object"},
		{`{"custom_id":7,"url":"/v1/completions","body":{}}`, "custom_id must be a string"},
		{`{"custom_id":"b","method":"GET","url":"/v1/completions","body":{}}`, "method must be POST"},
		{`{"custom_id":"c","params":{}}`, "url must be"},
		{`{"custom_id":"d","url":"/v1/completions","body":"x"}`, "body must be"},
		{post("e", "/tokenize", ""), "it must be one of /rerank, /v1/chat/completions"},
		{good[0], "line 1 has the same custom_id"},
		{post("f", "/v1/completions", "\"prompt\":\"caf\xe9\""), "not UTF-8"},
		{post("g", "/v1/responses", `"input":"x","previous_response_id":"resp_1"`), "stores no responses"},
		{post("h", "/v1/completions", ""), "prompt is required"},
		{chat("i", `"model":"gpt-4o"`), `"gpt-4o" does not exist`},
		{post("j", "/v1/embeddings", `"input":"x"`), "cannot embed"},
		{chat("k", `"user":"`+strings.Repeat("x", 16<<20)+`"`), "over the limit of 16 MiB"},
	}
	lines := []string{good[0], ""}
	for _, b := range bad {
		lines = append(lines, b[0])
	}
	j := newJob(t, enginetest.Options{}, append(lines, good[1])...)
	summary := j.run()
	assert.EqualValues(t, []int64{2, int64(len(bad))}, []int64{summary.Answered, summary.Failed})
	assert.Contains(t, summary.FirstFailure, "line 3: ")
	records, before := j.records(), j.lines()
	require.Len(t, records, len(bad)+2)
	for i, b := range bad {
		w := records[i+1]
		require.NotNil(t, w.Error, b[1])
		assert.Regexp(t, fmt.Sprintf("^line %d: .*%s", i+3, b[1]), w.Error.Message)
		assert.EqualValues(t, i+3, w.Stoic.Line)
	}
	assert.Equal(t, 404, records[12].Response.Status)

	j.write(j.in, chat("i", `"max_tokens":2`), good[1], bad[0][0], good[0], chat("new", `"max_tokens":2`))
	summary = j.run()
	assert.Equal(t, []int64{2, 2, 1}, []int64{summary.Kept, summary.Answered, summary.Failed})
	after := j.lines()
	require.Len(t, after, 5)
	assert.Equal(t, []string{before[len(before)-1], before[0]}, []string{after[1], after[3]})
	assert.Contains(t, after[2], "line 3: ")
}

func TestResultsOfAnotherBatchAreNeverOverwritten(t *testing.T) {
	lines := completions(3)
	j := newJob(t, enginetest.Options{}, append(lines, "bad")...)
	j.run()
	honest := j.output()
	retrained := newJob(t, enginetest.Options{Dir: modeltest.Retrained(t, "qwen3", modeltest.Negate(3))}).Server
	for want, change := range map[string]func(*job){
		`has no custom_id "c2"`:              func(j *job) { j.write(j.in, lines[:2]...) },
		"has changed in line 2":              func(j *job) { j.write(j.in, lines[0], strings.Replace(lines[1], "é", "e", 1), lines[2]) },
		"--seed 0, not 5":                    func(j *job) { j.Seed = new(int64(5)) },
		"has another fingerprint":            func(j *job) { j.Server = retrained },
		"is a second result":                 func(j *job) { j.writeRaw(j.out, honest+honest) },
		"was not written by stoic run-batch": func(j *job) { j.writeRaw(j.out, strings.ReplaceAll(honest, `"stoic":`, `"other":`)) },
		"a newer Stoic wrote it":             func(j *job) { j.writeRaw(j.out, strings.ReplaceAll(honest, `"version":1`, `"version":2`)) },
		"line 1 is no record":                func(j *job) { j.writeRaw(j.out, "my notes") },
		"after top-level value":              func(j *job) { j.writeRaw(j.out, strings.ReplaceAll(honest, "\n", "\r")) },
		"its format has version 2":           func(j *job) { j.writeRaw(j.out, strings.Replace(j.lines()[0], `"version":1`, `"version":2`, 1)) },
		"line 2 is no record":                func(j *job) { j.writeRaw(j.out, strings.Replace(honest, "\n", "\n"+recordStart+"\n", 1)) },
	} {
		other := *j
		other.write(j.in, lines...)
		other.writeRaw(j.out, honest+`{"id":"bat`)
		change(&other)
		before := other.output()
		_, err := other.try(t.Context())
		require.ErrorContains(t, err, want)
		assert.Equal(t, before, other.output(), want)
	}
}

func TestSeedsFollowFromTheBatchsSeedAndTheCustomID(t *testing.T) {
	j := newJob(t, enginetest.Options{}, post("a", "/v1/completions", `"prompt":["x","y"],"max_tokens":1`), chat("b", `"seed":3,"max_tokens":1`))
	j.Seed = new(int64(7))
	j.run()
	// Python: int.from_bytes(hashlib.sha256(b"7:a").digest()[:8], "big") % 2**53
	assert.Contains(t, j.lines()[0], `"seed":7272357448808560,`)
	assert.Contains(t, j.lines()[1], `"seed":3,`)
}

const datedTemplate = `{{ strftime_now("%d %B %Y") }}{% for m in messages %}{{ m.content }}{% endfor %}`

func TestNowIsKeptAcrossAResumption(t *testing.T) {
	lines := []string{post("a", "/v1/completions", `"prompt":"x"`), chat("b", `"max_tokens":4`), chat("c", `"max_tokens":4,"chat_template_kwargs":{"now":"2001-02-03"}`)}
	j := newJob(t, enginetest.Options{Config: engine.ModelConfig{ChatTemplate: datedTemplate}}, lines...)
	j.run()
	today := j.records()[0].Stoic.Now
	started, err := time.Parse(time.DateOnly, today)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now(), started, 25*time.Hour)

	j.write(j.out, strings.Replace(j.lines()[0], today, "1999-12-31", 1))
	j.run()
	assert.Contains(t, string(j.records()[1].Response.Body), `"now":"1999-12-31"`)
	assert.Contains(t, string(j.records()[2].Response.Body), `"now":"2001-02-03"`)
	verdict, findings := j.verify()
	assert.Equal(t, Verdict{Verified: 3}, verdict, findings)

	// A reply that was honestly made, but on another day than its batch.
	resumed := j.output()
	j.writeRaw(j.out, strings.ReplaceAll(resumed, `"seed":0,"now":"1999-12-31"`, `"seed":0,"now":"1998-01-30"`))
	verdict, findings = j.verify()
	assert.Equal(t, Verdict{Verified: 2, Faults: 1}, verdict, findings)

	j.writeRaw(j.out, strings.ReplaceAll(resumed, "1999-12-31", "1998-01-30"))
	_, findings = j.verify()
	assert.Regexp(t, `^"b" \(line 2 [^\n]* differs[^\n]*\n$`, findings)
}

func TestNoLineFailsForAFullQueueOrBudget(t *testing.T) {
	lines := completions(24)
	for i := range 6 {
		lines = append(lines, chat(fmt.Sprint(i), `"max_tokens":60,"n":4,"ignore_eos":true,"logprobs":true,"top_logprobs":20`))
	}
	roomy := newJob(t, enginetest.Options{}, lines...)
	roomy.run()
	model := enginetest.Load(t, enginetest.Options{Threads: 1, Config: engine.ModelConfig{MaxQueue: 2, MaxNumSeqs: 8}})
	tight := newJobOn(t, server.Config{Models: []server.Model{{Names: []string{"m"}, Model: model}}, RequestMemory: 128 << 10}, lines...)
	assert.Zero(t, tight.run().Failed)
	assert.Equal(t, roomy.answers(), tight.answers())
}

func TestAFaultOfTheDeviceIsTriedAgain(t *testing.T) {
	script := new(enginetest.Script)
	j := newJob(t, enginetest.Options{Device: script}, completions(8)...)
	j.run()
	want := j.answers()
	require.NoError(t, os.Remove(j.out))
	script.FailAfter(2)
	assert.Zero(t, j.run().Failed)
	assert.Equal(t, want, j.answers())
}

func TestADeviceThatAlwaysFailsEndsTheRun(t *testing.T) {
	notFinite := modeltest.Retrained(t, "qwen3", func(data []byte) { copy(data, bytes.Repeat([]byte{0xff}, len(data))) })
	j := newJob(t, enginetest.Options{Dir: notFinite}, completions(1000)...)
	j.Window = 64
	summary, err := j.try(t.Context())
	require.ErrorContains(t, err, "lines in a row have failed")
	assert.Less(t, summary.Failed, int64(200))
}

func TestASlowLineHoldsUpNoOtherAndLeavesNoRecordIfInterrupted(t *testing.T) {
	j := newJob(t, enginetest.Options{}, append([]string{chat("slow", `"max_tokens":4000,"n":8,"ignore_eos":true`)}, completions(20)...)...)
	ctx, cancel := context.WithCancel(t.Context())
	j.Window, j.Progress = 4, func(done, _ int64) {
		if done == 20 {
			cancel()
		}
	}
	_, err := j.try(ctx)
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, j.records(), 20)
	assert.NotContains(t, j.output(), `"slow"`)
}

func TestOneRunAtATimeWritesAnOutput(t *testing.T) {
	j := newJob(t, enginetest.Options{}, completions(1)...)
	j.writeRaw(j.out, "")
	held, err := OpenOutput(j.out, nil)
	require.NoError(t, err)
	require.NoError(t, os.Symlink(j.out, j.out+".link"))
	for _, name := range []string{j.out, j.out + ".link"} {
		_, err = OpenOutput(name, nil)
		require.ErrorContains(t, err, "another run is writing")
	}
	require.NoError(t, held.Close())
	assert.EqualValues(t, 1, j.run().Answered)
}

func TestALinkToAnOutputThatIsYetToBeMadeStaysALink(t *testing.T) {
	j := newJob(t, enginetest.Options{}, append(completions(3), "bad")...)
	target := j.out + ".target"
	require.NoError(t, os.Symlink(filepath.Base(target), j.out))
	held, err := OpenOutput(j.out, nil)
	require.NoError(t, err)
	_, err = OpenOutput(target, nil)
	require.ErrorContains(t, err, "another run is writing")
	require.NoError(t, held.Close())

	j.run()
	_, err = os.Readlink(j.out)
	require.NoError(t, err)
	j.out = target
	assert.Equal(t, "c0", j.records()[0].CustomID)
}

func TestAnOutputThatHasNoNameIsAppendedTo(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs /proc")
	}
	j := newJob(t, enginetest.Options{}, completions(3)...)
	unnamed, err := newScratch(t.TempDir(), 0)
	require.NoError(t, err)
	defer unnamed.Close()
	require.NoError(t, os.Symlink(fmt.Sprint("/proc/self/fd/", unnamed.Fd()), j.out)) // as /dev/stdout is
	j.run()
	assert.Len(t, j.records(), 3)
	_, err = os.Readlink(j.out)
	assert.NoError(t, err)
}

func TestOrdinaryVariantsOfAFileGiveTheSameResultsOrTheCause(t *testing.T) {
	lines := completions(3)
	j := newJob(t, enginetest.Options{}, lines...)
	j.run()
	want, plain := j.answers(), strings.Join(lines, "\n")+"\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(plain)
		require.NoError(t, err)
		return text
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, plain)
	require.NoError(t, packer.Close())

	for name, text := range map[string]string{
		"marks": byteOrderMark + strings.Join(lines, "\n"+byteOrderMark), "CRLF": strings.ReplaceAll(plain, "\n", "\r\n"),
		"blank lines": "\n" + strings.ReplaceAll(plain, "\n", "\n \t\n"), "no last line feed": strings.TrimSpace(plain),
		"spaces": strings.ReplaceAll(plain, `":`, `": `), "escapes": strings.NewReplacer("é", `\u00e9`, "/", `\/`).Replace(plain), "gzip": packed.String(),
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		j.writeRaw(j.in, text)
		require.NoError(t, os.Remove(j.out))
		j.run()
		assert.Equal(t, want, j.answers(), name)
	}
	require.NoError(t, os.Remove(j.out))
	for cause, text := range map[string]string{
		"a JSON array": "[" + strings.Join(lines, ",\n") + "]", "takes several lines": strings.ReplaceAll(plain, ",", ",\n  "),
		"carriage return alone": strings.ReplaceAll(plain, "\n", "\r"), "without a byte order mark": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"is empty": "\n", "unexpected EOF": packed.String()[:packed.Len()-9], "zip archive": "PK\x03\x04...",
		"line 1: custom_id must be": `{"prompt":"x"}`,
	} {
		j.writeRaw(j.in, text)
		_, err := j.try(t.Context())
		assert.ErrorContains(t, err, cause)
		assert.NoFileExists(t, j.out)
	}
}
