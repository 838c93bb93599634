package tokenizer_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/gguf/gguftest"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

func readMetadata(t testing.TB, path string) gguf.Metadata {
	file, err := gguf.Open(path)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	return file.Metadata
}

// requireSame compares a GGUF file's tokenizer with a folder's, which other tests
// hold to transformers'.
func requireSame(t *testing.T, dir string, metadata gguf.Metadata) {
	want, err := tokenizer.Load(dir)
	require.NoError(t, err)
	got, err := tokenizer.FromGGUF(metadata)
	require.NoError(t, err)
	require.Equal(t, want.Size(), got.Size())
	require.Equal(t, want.SpecialTokens(), got.SpecialTokens())
	require.Equal(t, want.NamedTokens()["eos_token"], got.NamedTokens()["eos_token"])
	for id := range int32(want.Size()) {
		if string(want.Bytes(id)) != string(got.Bytes(id)) {
			require.Equal(t, want.Bytes(id), got.Bytes(id), id)
		}
	}

	var expected struct{ Texts []string }
	require.NoError(t, tokenizer.ReadJSON("testdata/expected.json", &expected))
	source, err := os.ReadFile("load.go")
	require.NoError(t, err)
	texts := append(expected.Texts, string(source), strings.Join(want.SpecialTokens(), " a"))
	for spaces := range 70 {
		texts = append(texts, "a"+strings.Repeat(" ", spaces)+"b")
	}
	for _, text := range texts {
		wantIDs, wantErr := want.Encode(text, true)
		gotIDs, gotErr := got.Encode(text, true)
		require.NoError(t, cmp.Or(wantErr, gotErr))
		require.Equal(t, wantIDs, gotIDs, "%+.200q", text)
		a, b := want.NewDecoder(tokenizer.DecodeOptions{Start: true}), got.NewDecoder(tokenizer.DecodeOptions{Start: true})
		for _, id := range wantIDs[:min(len(wantIDs), 3)] {
			require.Equal(t, a.Push(id), b.Push(id))
		}
	}
}

func TestConvertedTokenizersEqualTheirSources(t *testing.T) {
	for _, name := range []string{"llama3-mixed", "qwen2-F16", "llama2-Q4_0"} {
		t.Run(name, func(t *testing.T) {
			g := modeltest.ReadGGUF(t, name)
			requireSame(t, g.Tokenizer, readMetadata(t, g.Path))
		})
	}
}

func TestEachFamilyHasItsRealPipeline(t *testing.T) {
	for pre, name := range map[string]string{"llama-bpe": "llama3_1", "qwen2": "qwen3", "tekken": "mistral_nemo", "smollm": "smollm2"} {
		t.Run(pre, func(t *testing.T) {
			dir, path := tokenizer.RealFolder(t, name), filepath.Join(t.TempDir(), "vocabulary.gguf")
			metadata, err := gguftest.Vocabulary(dir, pre, 152000)
			require.NoError(t, err)
			require.NoError(t, (&gguftest.File{Metadata: metadata}).Write(path))
			requireSame(t, dir, readMetadata(t, path))
		})
	}
}

// A real file's scores fall as its ids rise, but runs of spaces have the lowest.
func TestARealVocabularysScoresGiveItsMerges(t *testing.T) {
	dir := tokenizer.RealFolder(t, "llama2")
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	var tokens []string
	var scores []float64
	for id := range int32(tok.Size()) {
		if tokens, scores = append(tokens, tok.Spelling(id)), append(scores, -float64(id)); strings.Trim(tokens[id], "▁") == "" {
			scores[id] = -1e9
		}
	}
	types := slices.Repeat([]float64{gguf.NormalToken}, len(tokens))
	copy(types, []float64{gguf.UnknownToken, gguf.ControlToken, gguf.ControlToken})
	requireSame(t, dir, gguf.Metadata{
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.scores": scores, "tokenizer.ggml.token_type": types,
	})
}

func TestScoresAndFlagsOfASentencePieceTokenizer(t *testing.T) {
	for _, c := range []struct {
		changes gguf.Metadata
		want    []int32
	}{
		{nil, []int32{1, 3, 7, 6}},
		{gguf.Metadata{"scores": []float64{0, 0, 0, 0, 0, 0, 0, -2, -1}}, []int32{1, 3, 4, 8}},
		{gguf.Metadata{"add_space_prefix": false, "add_bos_token": false, "add_eos_token": true}, []int32{7, 6, 2}},
		{gguf.Metadata{"bos_token_id": 2.0}, []int32{2, 3, 7, 6}},
	} {
		metadata := gguf.Metadata{
			"tokenizer.ggml.model":      "llama",
			"tokenizer.ggml.tokens":     []string{"<unk>", "<s>", "</s>", "▁", "a", "b", "c", "ab", "bc"},
			"tokenizer.ggml.token_type": []float64{2, 3, 3, 1, 1, 1, 1, 1, 1},
			"tokenizer.ggml.scores":     []float64{0, 0, 0, 0, 0, 0, 0, -1, -2},
		}
		for key, value := range c.changes {
			metadata["tokenizer.ggml."+key] = value
		}
		tok, err := tokenizer.FromGGUF(metadata)
		require.NoError(t, err)
		ids, err := tok.Encode("abc", true)
		require.NoError(t, err)
		assert.Equal(t, c.want, ids)
	}
}

// extended returns a fixture's metadata with tokens added until it has so many.
func extended(t *testing.T, name string, size int, kind float64, spell func(added int) string) gguf.Metadata {
	metadata := readMetadata(t, modeltest.ReadGGUF(t, name).Path)
	tokens, types := metadata["tokenizer.ggml.tokens"].([]string), metadata["tokenizer.ggml.token_type"].([]float64)
	for added := range size - len(tokens) {
		tokens, types = append(tokens, spell(added)), append(types, kind)
	}
	metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"] = tokens, types
	return metadata
}

func encodeWith(t *testing.T, metadata gguf.Metadata, text string) []int32 {
	tok, err := tokenizer.FromGGUF(metadata)
	require.NoError(t, err)
	ids, err := tok.Encode(text, true)
	require.NoError(t, err)
	return ids
}

// Ollama's llama3 and Qwen's own files of Qwen1.5 are older than the key.
func TestAnOldFilesFamilyShowsInItsVocabulary(t *testing.T) {
	const text = "The harbour's 12345 cafe\u0301s"
	for name, c := range map[string]struct {
		id    int
		token string
	}{"llama3-mixed": {128009, "<|eot_id|>"}, "qwen2-F16": {151645, "<|im_end|>"}} {
		metadata := extended(t, name, c.id+1, gguf.UnusedToken, strconv.Itoa)
		metadata["tokenizer.ggml.tokens"].([]string)[c.id] = c.token
		delete(metadata, "tokenizer.ggml.add_bos_token")
		want := encodeWith(t, metadata, text)
		delete(metadata, "tokenizer.ggml.pre")
		assert.Equal(t, want, encodeWith(t, metadata, text), name)
	}
}

// Ollama's converter counts its padding from 0, and calls it user-defined.
func TestPaddingIsNoTokenHoweverItIsNumbered(t *testing.T) {
	padded := extended(t, "qwen2-F16", 1000, gguf.UserDefinedToken, func(added int) string { return fmt.Sprintf("[PAD%d]", added) })
	plain := readMetadata(t, modeltest.ReadGGUF(t, "qwen2-F16").Path)
	assert.Equal(t, encodeWith(t, plain, "[PAD0] [PAD12]"), encodeWith(t, padded, "[PAD0] [PAD12]"))
}

func TestATokenizerThatCannotBeReproducedIsRefusedByItsKey(t *testing.T) {
	whole := readMetadata(t, modeltest.ReadGGUF(t, "qwen2-F16").Path)
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"model", "t5", `is "t5"`},
		{"pre", "falcon", `is "falcon"; the supported ones are`},
		{"pre", nil, "does not say how to split"},
		{"tokens", nil, "must list"},
		{"tokens", 1.0, "has the wrong type"},
		{"token_type", []float64{1}, "has 1 entries"},
		{"merges", nil, "is missing"},
		{"merges", []string{"no such"}, "is damaged"},
	} {
		metadata, key := maps.Clone(whole), "tokenizer.ggml."+c.key
		if metadata[key] = c.value; c.value == nil {
			delete(metadata, key)
		}
		_, err := tokenizer.FromGGUF(metadata)
		assert.ErrorContains(t, err, key+" "+c.want)
	}
}

// Metadata is refused, or gives a tokenizer whose ids are its own.
func FuzzGGUF(f *testing.F) {
	f.Add(`<unk>,<s>,</s>,▁,a,▁a,<0x62>,[PAD7],b`, `[2,3,3,1,1,1,6,5,4]`, "", true, 1.0, "a b<s>")
	f.Add(`a,b,ab,<|x|>`, `[1,1,1,3]`, "a b", false, 3.0, "ab<|x|>")
	f.Fuzz(func(t *testing.T, tokens, typeList, merges string, sentencePiece bool, bos float64, text string) {
		var types []float64
		_ = json.Unmarshal([]byte(typeList), &types)
		tok, err := tokenizer.FromGGUF(gguf.Metadata{
			"tokenizer.ggml.model": map[bool]string{true: "llama", false: "gpt2"}[sentencePiece], "tokenizer.ggml.pre": "llama-bpe",
			"tokenizer.ggml.tokens": strings.Split(tokens, ","), "tokenizer.ggml.merges": strings.Split(merges, ","),
			"tokenizer.ggml.token_type": types, "tokenizer.ggml.scores": types, "tokenizer.ggml.bos_token_id": bos,
		})
		if err != nil {
			return
		}
		ids, err := tok.Encode(text, true)
		require.NoError(t, err)
		for _, id := range ids {
			require.True(t, id >= 0 && int(id) < len(types), id)
			tok.NewDecoder(tokenizer.DecodeOptions{}).Push(id)
		}
	})
}
