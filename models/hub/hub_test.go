package hub

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stoic-llm/stoic/models/hub/hubtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var weights = bytes.Repeat([]byte("0123456789abcdefg"), 6000)

func single() hubtest.Files {
	return hubtest.Files{
		"config.json":            []byte("hello\n"),
		"generation_config.json": []byte("{}"),
		"tokenizer.json":         []byte("tokenizer"),
		"tokenizer_config.json":  []byte("{}"), // shares a blob
		"model.safetensors":      weights,
	}
}

func sharded() hubtest.Files {
	files := single()
	delete(files, "model.safetensors")
	files["model.safetensors.index.json"] = []byte(`{"weight_map":{"a":"one.safetensors","b":"two.safetensors","c":"one.safetensors"}}`)
	files["one.safetensors"], files["two.safetensors"] = []byte("abc"), weights
	return files
}

// pullWith resolves the test repository with no waits between tries.
func pullWith(ctx context.Context, opts Options, changes ...func(*settings)) (string, error) {
	return resolve(ctx, hubtest.ID, opts, func() (settings, error) {
		env, err := readSettings("")
		env.backoff = 0
		for _, change := range changes {
			change(&env)
		}
		return env, err
	})
}

func mustPull(t *testing.T, opts Options, changes ...func(*settings)) string {
	t.Helper()
	dir, err := pullWith(t.Context(), opts, changes...)
	require.NoError(t, err)
	return dir
}

func offline(env *settings) { env.offline = true }

func repoPath(h *hubtest.Hub, parts ...string) string {
	return filepath.Join(append([]string{h.Cache, "models--acme--tiny"}, parts...)...)
}

func requireHolds(t *testing.T, dir string, want hubtest.Files) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		require.True(t, bytes.Equal(want[entry.Name()], data), "content of %s", entry.Name())
	}
	require.Equal(t, slices.Sorted(maps.Keys(want)), names)
}

func requireOneLine(t *testing.T, err error, want string) {
	t.Helper()
	require.ErrorContains(t, err, want)
	require.NotContains(t, err.Error(), "\n")
}

func TestPullBringsTheFilesOfSentenceTransformers(t *testing.T) {
	files, names := single(), []string{"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json", "1_LogitScore/config.json"}
	for _, name := range names {
		files[name] = []byte(name)
	}
	hubtest.New(t, nil).Commit("main", files)
	dir := mustPull(t, Options{})
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, name, string(data))
	}
}

func TestPullFillsTheStandardLayout(t *testing.T) {
	h := hubtest.New(t, nil)
	commit := h.Commit("main", sharded())
	dir := mustPull(t, Options{})

	assert.Equal(t, repoPath(h, "snapshots", commit), dir)
	requireHolds(t, dir, sharded())
	requireHolds(t, repoPath(h, "refs"), hubtest.Files{"main": []byte(commit)})
	for name, checksum := range map[string]string{ // from git hash-object and sha256sum
		"config.json":     "ce013625030ba8dba906f756967f9e9ca394464a",
		"one.safetensors": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
	} {
		assert.FileExists(t, filepath.Join(h.Cache, ".locks", "models--acme--tiny", checksum+".lock"))
		if target, err := os.Readlink(filepath.Join(dir, name)); err == nil || filepath.Separator == '/' {
			assert.Equal(t, "../../blobs/"+checksum, filepath.ToSlash(target))
		}
	}
}

func TestOnlyFilesThatAreReadAreFetched(t *testing.T) {
	for name, want := range map[string]hubtest.Files{"single": single(), "sharded": sharded()} {
		t.Run(name, func(t *testing.T) {
			want["chat_template.jinja"], want["chat_template.json"], want["special_tokens_map.json"] = []byte("a"), []byte("b"), []byte{}
			want["preprocessor_config.json"], want["processor_config.json"] = []byte("c"), []byte("d")
			files := maps.Clone(want)
			for _, name := range []string{"README.md", "consolidated.safetensors", "original/config.json", "onnx/model.safetensors", "pytorch_model.bin"} {
				files[name] = []byte(name)
			}
			hubtest.New(t, files)
			requireHolds(t, mustPull(t, Options{}), want)
		})
	}
}

func TestSkipWeightsFetchesNoneAndDoesNotPassForAWholeModel(t *testing.T) {
	hubtest.New(t, single())
	want := single()
	delete(want, "model.safetensors")
	requireHolds(t, mustPull(t, Options{SkipWeights: true}), want)
	mustPull(t, Options{SkipWeights: true}, offline)

	_, err := pullWith(t.Context(), Options{}, offline)
	requireOneLine(t, err, "no whole copy")
	requireHolds(t, mustPull(t, Options{}), single())
}

func TestSkipWeightsLeavesTheRefOnAWholeSnapshot(t *testing.T) {
	h := hubtest.New(t, single())
	whole := mustPull(t, Options{})
	h.Commit("main", sharded())
	assert.NotEqual(t, whole, mustPull(t, Options{SkipWeights: true}))
	assert.Equal(t, whole, mustPull(t, Options{}, offline))
}

func TestANewCommitMovesTheRefAndReusesBlobs(t *testing.T) {
	h := hubtest.New(t, single())
	old := mustPull(t, Options{})
	files := single()
	files["config.json"] = []byte("new")
	h.Commit("main", files)
	h.Requests()

	requireHolds(t, mustPull(t, Options{}), files)
	assert.False(t, slices.ContainsFunc(h.Requests(), hubtest.FromStore))
	requireHolds(t, mustPull(t, Options{}, offline), files)
	requireHolds(t, old, single())
}

func TestARevisionMayHoldSlashes(t *testing.T) {
	h := hubtest.New(t, single())
	commit := h.Commit("refs/pr/3", sharded())
	requireHolds(t, mustPull(t, Options{Revision: "refs/pr/3"}), sharded())
	requireHolds(t, repoPath(h, "refs", "refs", "pr"), hubtest.Files{"3": []byte(commit)})
}

func TestACachedModelCostsOneRequestAndACachedCommitNone(t *testing.T) {
	h := hubtest.New(t, sharded())
	dir := mustPull(t, Options{})
	h.Requests()
	assert.Equal(t, dir, mustPull(t, Options{}))
	assert.Len(t, h.Requests(), 1)

	assert.Equal(t, dir, mustPull(t, Options{Revision: filepath.Base(dir)}))
	t.Setenv("HF_HUB_OFFLINE", "1")
	assert.Equal(t, dir, mustPull(t, Options{}))
	assert.Empty(t, h.Requests())
}

func TestWhatACachedCommitLacksIsFetched(t *testing.T) {
	for _, name := range []string{"generation_config.json", "tokenizer.json", "two.safetensors"} {
		t.Run(name, func(t *testing.T) {
			hubtest.New(t, sharded())
			dir := mustPull(t, Options{})
			blob, err := filepath.EvalSymlinks(filepath.Join(dir, name))
			require.NoError(t, err)
			require.NoError(t, os.Remove(blob))
			requireHolds(t, mustPull(t, Options{Revision: filepath.Base(dir)}), sharded())
		})
	}
}

func TestAFailingHubFallsBackToTheCachedCopy(t *testing.T) {
	for name, fail := range map[string]func(*hubtest.Hub){
		"closed": func(h *hubtest.Hub) { h.Server.Close() },
		"silent": func(h *hubtest.Hub) {
			h.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
		},
		"overloaded": func(h *hubtest.Hub) { h.Intercept(refusing(http.StatusServiceUnavailable, "")) },
	} {
		t.Run(name, func(t *testing.T) {
			h := hubtest.New(t, single())
			dir := mustPull(t, Options{})
			h.Requests()
			fail(h)
			var log bytes.Buffer
			opts := Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}
			assert.Equal(t, dir, mustPull(t, opts, func(env *settings) { env.patience = 50 * time.Millisecond }))
			assert.Contains(t, log.String(), "using the cached copy")
			assert.LessOrEqual(t, len(h.Requests()), 1)
		})
	}
}

func TestACopyThatMustBeConfirmedFailsWithTheHub(t *testing.T) {
	h := hubtest.New(t, single())
	dir := mustPull(t, Options{})
	assert.Equal(t, dir, mustPull(t, Options{Confirm: true}))
	h.Intercept(refusing(http.StatusServiceUnavailable, ""))
	_, err := pullWith(t.Context(), Options{Confirm: true})
	assert.ErrorContains(t, err, "503")
}

func refusing(status int, code string) hubtest.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { hubtest.Refuse(w, status, code) }
}

func answering(body string) hubtest.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = w.Write([]byte(body)) }
}

// onFiles applies a hook to all but the listing.
func onFiles(hook hubtest.Hook) hubtest.Hook {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/api/models/") {
			next.ServeHTTP(w, r)
		} else {
			hook(w, r, next)
		}
	}
}

func TestRefusalsAreOneClearLineAndStayInTheCache(t *testing.T) {
	indexed := func(index string) hubtest.Files {
		files := sharded()
		files["model.safetensors.index.json"], files["../../../../out.safetensors"] = []byte(index), weights
		return files
	}
	header := func(status int, key, value string) hubtest.Hook {
		return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set(key, value)
			w.WriteHeader(status)
		}
	}
	for name, test := range map[string]struct {
		files    hubtest.Files
		hook     hubtest.Hook
		revision string
		want     string
	}{
		"gated":            {files: single(), hook: onFiles(refusing(403, "GatedRepo")), want: "gated; ask for access"},
		"unknown":          {hook: refusing(401, ""), want: "acme/tiny: no such folder, and no such model on the hub"},
		"unknown to token": {hook: refusing(404, "RepoNotFound"), want: "no such model on the hub"},
		"forbidden":        {hook: refusing(403, ""), want: "403 Forbidden; check the name"},
		"bad token":        {hook: header(401, "X-Error-Message", "Invalid credentials in Authorization header"), want: "rejected the token"},
		"down":             {hook: refusing(502, ""), want: "502 Bad Gateway"},
		"not a hub":        {hook: answering("<html>\n</html>"), want: "check HF_ENDPOINT"},
		"unknown revision": {revision: "v9", want: `no revision "v9"`},
		"another commit":   {revision: strings.Repeat("a", 40), hook: answering(`{"sha":"` + strings.Repeat("b", 40) + `"}`), want: "answered with commit bbb"},
		"no safetensors":   {files: hubtest.Files{"config.json": nil, "pytorch_model.bin": nil}, want: "only safetensors"},
		"no config":        {files: hubtest.Files{"model.safetensors": nil}, want: "no config.json"},
		"damaged index":    {files: indexed(`{"weight_map":`), want: "model.safetensors.index.json is damaged"},
		"empty index":      {files: indexed(`{}`), want: "empty weight_map"},
		"missing shard":    {files: indexed(`{"weight_map":{"a":"three.safetensors"}}`), want: "three.safetensors, which the repository lacks"},
		"path as shard":    {files: indexed(`{"weight_map":{"a":"../../../../out.safetensors"}}`), want: "not a safetensors file beside it"},
		"path as commit":   {hook: answering(`{"sha":"../../../out"}`), want: "did not answer as a hub does"},
		"path as checksum": {files: single(), hook: onFiles(header(200, "ETag", `"../../../out"`)), want: "not a checksum"},
		"path as revision": {revision: "../../../out", want: "not the name of a branch"},
		"redirect loop":    {hook: header(302, "Location", "/again"), want: "too many redirects"},
	} {
		t.Run(name, func(t *testing.T) {
			h := hubtest.New(t, test.files)
			h.Intercept(test.hook)
			_, err := pullWith(t.Context(), Options{Revision: test.revision})
			requireOneLine(t, err, test.want)
			assert.NoDirExists(t, repoPath(h, "refs"))
			beside, _ := filepath.Glob(filepath.Join(filepath.Dir(h.Cache), "*"))
			assert.Subset(t, []string{h.Cache}, beside)
		})
	}
}

func TestWithNothingCachedTheHubIsNeeded(t *testing.T) {
	h := hubtest.New(t, single())
	_, err := pullWith(t.Context(), Options{}, offline)
	requireOneLine(t, err, "unset HF_HUB_OFFLINE")
	assert.Empty(t, h.Requests())

	h.Server.Close()
	_, err = pullWith(t.Context(), Options{})
	requireOneLine(t, err, "cannot reach "+h.Server.URL)
}

func TestADamagedRefIsIgnoredAndMended(t *testing.T) {
	h := hubtest.New(t, single())
	dir := mustPull(t, Options{})
	require.NoError(t, os.WriteFile(repoPath(h, "refs", "main"), []byte("../snapshots/"+filepath.Base(dir)), 0o666))
	_, err := pullWith(t.Context(), Options{}, offline)
	requireOneLine(t, err, "no whole copy")
	mustPull(t, Options{})
	assert.Equal(t, dir, mustPull(t, Options{}, offline))
}

func TestLocalPathsNeverReachTheHub(t *testing.T) {
	h := hubtest.New(t, single())
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll(hubtest.ID, 0o777))
	require.NoError(t, os.WriteFile("config.json", nil, 0o666))

	dir, err := Resolve(t.Context(), hubtest.ID, Options{})
	require.NoError(t, err)
	assert.Equal(t, hubtest.ID, dir)
	for model, want := range map[string]string{
		"":           "name is empty",
		"./tiny":     "./tiny: no such folder",
		"/no/tiny":   "no such folder",
		"a/b/c":      "no such folder",
		"acme--tiny": "not a hub id",
		"../nowhere": "not a hub id",
		"a/b?x":      "not a hub id",

		"config.json": "config.json is a file, and not a GGUF file; give the folder",
		"tiny.gguf":   "tiny.gguf: no such file",
	} {
		_, err := Resolve(t.Context(), model, Options{})
		requireOneLine(t, err, want)
	}
	assert.Empty(t, h.Requests())
}

func FuzzAcceptedNamesStayInTheirFolder(f *testing.F) {
	for _, seed := range []string{"main", "refs/pr/1", "../x", "a/../..", `..\x`, "/etc", "acme/tiny", `{"weight_map":{"a":"b.safetensors"}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		c := newCache(settings{cacheDir: "cache"}, name)
		if isID(name) {
			assert.Equal(t, "cache", filepath.Dir(c.dir))
		}
		if isRevision(name) {
			assert.True(t, strings.HasPrefix(c.ref(name), c.ref("")+string(filepath.Separator)))
		}
		shards, _ := parseShardNames([]byte(name))
		for _, shard := range shards {
			assert.Equal(t, "snapshot", filepath.Dir(filepath.Join("snapshot", shard)))
		}
	})
}
