package batch

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/server/offline"
)

func sourceOf(text string) *source {
	return &source{name: "text", SectionReader: io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))}
}

func TestALongLineIsSkippedWithoutBeingHeld(t *testing.T) {
	var got []line
	for l, err := range sourceOf(strings.Repeat("x", 4<<20)+"\nnext").lines(t.Context(), 100<<10) {
		require.NoError(t, err)
		require.Less(t, cap(l.text), 256<<10)
		got = append(got, l)
	}
	require.Len(t, got, 2)
	require.True(t, got[0].tooLong)
	require.ErrorContains(t, parseRequest(got[0]).problem, "over the limit")
	require.Equal(t, line{number: 2, span: span{4<<20 + 1, 4}, text: []byte("next"), torn: true}, got[1])
}

func FuzzLines(f *testing.F) {
	f.Add(byteOrderMark + chat("a", `"n":2`) + "\r\n\n[\n")
	f.Add(`{"custom_id":"a","response":{"body":{"seed":1,"choices":[{"text":"aé","token_ids":[1]},{"seed":2}],"usage":{"input_tokens":1}}},"stoic":{"version":1,"token_ids":[[1]]}}`)
	reply := offline.Reply{Body: []byte(`{"choices":[{"text":"aè"}]}`), Tokens: [][]int{{1}}, Shown: [][]offline.Shown{{{Added: "aè"}}}}
	f.Fuzz(func(t *testing.T, text string) {
		s, want := sourceOf(text), strings.Split(text, "\n")
		for l, err := range s.lines(t.Context(), maxRequestBytes) {
			require.NoError(t, err)
			require.Equal(t, text[l.Offset:][:l.Length], string(l.text))
			require.Empty(t, strings.Trim(strings.Replace(want[l.number-1], string(l.text), "", 1), " \t\r"+byteOrderMark))
			want[l.number-1] = ""

			_ = s.checkForm(l)
			req := parseRequest(l)
			require.Positive(t, req.choices)
			require.Len(t, req.digest(), 32)
			if req.problem == nil {
				require.Regexp(t, `(?s)^\{.*\}$`, string(req.body))
			}
			if saved, err := parseRecord(l); err == nil {
				compare(saved, readClaim(saved, req.choices), reply)
			}
		}
		require.Empty(t, strings.Trim(strings.Join(want, ""), " \t\r"+byteOrderMark), "a line was lost")
	})
}
