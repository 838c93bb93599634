package batch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stoic-llm/stoic/server/offline"
)

// claim is what a saved reply says that it was made with, and the tokens that it says came of that.
type claim struct {
	seeds  []int64 // one for all prompts, or one for each
	now    string
	tokens [][]int // by choice; nil if it has none
}

// readClaim passes over a field of the wrong type, which the comparison then finds.
func readClaim(saved record, choicesPerPrompt int) claim {
	c := claim{now: field[string](saved.body, "now")}
	if saved.origin != nil { // the reply may have no other, unless its request has
		c.now = saved.origin.Now
	}
	if seed := field[*int64](saved.body, "seed"); seed != nil {
		c.seeds = []int64{*seed}
	}
	choices := field[[]object](saved.body, "choices")
	for i, choice := range choices {
		if seed := field[*int64](choice, "seed"); seed != nil && i%choicesPerPrompt == 0 && !saved.body.has("seed") {
			c.seeds = append(c.seeds, *seed)
		}
		if tokens := field[[]int](choice, "token_ids"); tokens != nil {
			c.tokens = append(c.tokens, make([][]int, i+1-len(c.tokens))...)
			c.tokens[i] = tokens
		}
	}
	if c.tokens == nil && saved.origin != nil {
		c.tokens = saved.origin.Tokens
	}
	return c
}

// compare describes the first difference between a saved reply and the model's, or returns "".
func compare(saved record, c claim, reply offline.Reply) string {
	if fault := compareTokens(c.tokens, reply); fault != "" {
		return fault
	}
	theirs := map[string]any{}
	for name, value := range saved.body {
		theirs[name] = decodeValue(value)
	}
	ours, _ := decodeValue(reply.Body).(map[string]any)
	dropIncidental(theirs)
	dropIncidental(ours)
	if d := firstDifference(theirs, ours); d != nil {
		return d.describe(reply)
	}
	if saved.origin != nil {
		return compareTokens(saved.origin.Tokens, reply)
	}
	return ""
}

func compareTokens(saved [][]int, reply offline.Reply) string {
	for choice, theirs := range saved {
		if choice == len(reply.Tokens) {
			return fmt.Sprintf("it has the tokens of %d choices, and the model gives %d", len(saved), choice)
		}
		ours := reply.Tokens[choice]
		if theirs == nil || slices.Equal(theirs, ours) {
			continue
		}
		place := commonLength(theirs, ours)
		has, gives := "the saved reply has ended", "the model's has ended"
		if place < len(theirs) {
			has = fmt.Sprintf("the saved one is %d", theirs[place])
		}
		if place < len(ours) {
			gives = fmt.Sprintf("the model draws %d %q", ours[place], reply.Shown[choice][place].Spelling)
		}
		return fmt.Sprintf("token %d of choice %d differs: %s, and %s", place, choice, has, gives)
	}
	return ""
}

func commonLength[T comparable](a, b []T) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// decodeValue takes valid JSON, and keeps all the digits of its numbers.
func decodeValue(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// dropIncidental removes from a reply what the promise does not cover: ids that name the request,
// times, what the cache supplied, whether it was stored, and the name that the model went by.
func dropIncidental(reply map[string]any) {
	for _, name := range []string{"id", "created", "created_at", "completed_at", "store", "model"} {
		delete(reply, name)
	}
	items, _ := reply["output"].([]any)
	for _, item := range items {
		item, _ := item.(map[string]any)
		delete(item, "id")
	}
	usage, _ := reply["usage"].(map[string]any)
	for _, name := range []string{"prompt_tokens_details", "input_tokens_details"} {
		details, _ := usage[name].(map[string]any)
		delete(details, "cached_tokens")
	}
	// Messages splits the prompt's tokens into those that were cached and the rest.
	cached, _ := usage["cache_read_input_tokens"].(json.Number)
	rest, _ := usage["input_tokens"].(json.Number)
	cachedTokens, noCached := cached.Int64()
	restTokens, noRest := rest.Int64()
	if noCached == nil && noRest == nil {
		usage["input_tokens"], usage["cache_read_input_tokens"] = json.Number(fmt.Sprint(cachedTokens+restTokens)), nil
	}
}

// difference is where two values of JSON first differ.
type difference struct {
	path         string // such as .choices[0].text
	theirs, ours any
}

// firstDifference takes null for absent, and a number for its value, so that a reply may have
// passed through a client's types. A saved reply may lack its token ids.
func firstDifference(theirs, ours any) *difference {
	switch ours := ours.(type) {
	case map[string]any:
		if theirs, ok := theirs.(map[string]any); ok {
			return firstInObjects(theirs, ours)
		}
	case []any:
		if theirs, ok := theirs.([]any); ok {
			return firstInLists(theirs, ours)
		}
	case json.Number:
		if theirs, ok := theirs.(json.Number); ok && sameNumber(theirs, ours) {
			return nil
		}
	default:
		if theirs == ours {
			return nil
		}
	}
	return &difference{theirs: theirs, ours: ours}
}

func firstInObjects(theirs, ours map[string]any) *difference {
	names := slices.AppendSeq(slices.Collect(maps.Keys(theirs)), maps.Keys(ours))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if theirs[name] == nil && (name == "token_ids" || name == "prompt_token_ids") {
			continue
		}
		if d := firstDifference(theirs[name], ours[name]); d != nil {
			d.path = fmt.Sprintf(".%.80s%s", name, d.path)
			return d
		}
	}
	return nil
}

func firstInLists(theirs, ours []any) *difference {
	for i := range min(len(theirs), len(ours)) {
		if d := firstDifference(theirs[i], ours[i]); d != nil {
			d.path = fmt.Sprintf("[%d]%s", i, d.path)
			return d
		}
	}
	if len(theirs) != len(ours) {
		return &difference{theirs: theirs, ours: ours}
	}
	return nil
}

func sameNumber(a, b json.Number) bool {
	if a == b {
		return true
	}
	wholeA, notA := a.Int64()
	wholeB, notB := b.Int64()
	if notA == nil && notB == nil { // seeds may differ in bits that a float lacks
		return wholeA == wholeB
	}
	floatA, notA := a.Float64()
	floatB, notB := b.Float64()
	return cmp.Or(notA, notB) == nil && floatA == floatB
}

func (d *difference) describe(reply offline.Reply) string {
	path := strings.TrimPrefix(d.path, ".")
	theirs, isText := d.theirs.(string)
	ours, areTexts := d.ours.(string)
	if !isText || !areTexts {
		return fmt.Sprintf("%s differs: the saved one is %s, and the model gives %s", path, show(d.theirs), show(d.ours))
	}
	at := commonLength([]byte(theirs), []byte(ours))
	for at < len(ours) && !utf8.RuneStart(ours[at]) {
		at--
	}
	from := max(at-20, 0)
	for from > 0 && !utf8.RuneStart(ours[from]) {
		from--
	}
	return fmt.Sprintf("%s differs%s: the saved one has %.60q, and the model gives %.60q", path, tokenAt(path, ours, at, reply), theirs[from:], ours[from:])
}

// tokenAt names the token with which a byte of a text of the model's appeared, if it generated that text.
func tokenAt(path, text string, at int, reply offline.Reply) string {
	choice, find := 0, strings.LastIndex
	_, _ = fmt.Sscanf(path, "choices[%d]", &choice) // other dialects have only one
	switch path[strings.LastIndexByte(path, '.')+1:] {
	case "reasoning", "reasoning_content", "thinking": // a thought comes before an answer that repeats it
		find = strings.Index
	case "text", "content", "arguments":
	default:
		return ""
	}
	if choice >= len(reply.Shown) {
		return ""
	}
	var whole strings.Builder
	for _, token := range reply.Shown[choice] {
		whole.WriteString(token.Added)
	}
	start := find(whole.String(), text)
	if start < 0 {
		return ""
	}
	place := 0
	for before := start + at; place < len(reply.Shown[choice]) && before >= len(reply.Shown[choice][place].Added); place++ {
		before -= len(reply.Shown[choice][place].Added)
	}
	return fmt.Sprintf(" from token %d", place)
}

func show(value any) string {
	switch value := value.(type) {
	case nil:
		return "none"
	case []any:
		return fmt.Sprintf("a list of %d", len(value))
	case map[string]any:
		return "an object"
	case string:
		return fmt.Sprintf("%.60q", value)
	}
	return fmt.Sprintf("%.60s", fmt.Sprint(value))
}
