package reply

import (
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// echo is what each choice needs to repeat the prompt.
type echo struct {
	tokens []int32
	texts  []string // for each token
}

// newEcho finds the text of each token. written is the prompt's text, if it came as text.
func newEcho(tok *tokenizer.Tokenizer, p *prompt.Prompt, written string) *echo {
	tokens := p.Tokens
	e := &echo{tokens: tokens, texts: make([]string, len(tokens))}
	// The tokens that the tokenizer added around the user's own have no text.
	own, texts := tokens, e.texts
	if p.Cut != nil {
		own, texts = tokens[p.Cut.Before:len(tokens)-p.Cut.After], texts[p.Cut.Before:]
	} else if bare, err := tok.Encode(written, false); err == nil && len(bare) > 0 {
		for from := len(tokens) - len(bare); from >= 0; from-- {
			if slices.Equal(tokens[from:][:len(bare)], bare) {
				own, texts = bare, texts[from:][:len(bare)]
				break
			}
		}
	}
	decoder := tok.NewDecoder(tokenizer.DecodeOptions{KeepSpecial: true, Start: true})
	for i, id := range own {
		texts[i] = decoder.Push(id)
	}
	if len(own) > 0 {
		texts[len(own)-1] += decoder.Flush()
	}
	if written != "" {
		realign(texts, strings.ToValidUTF8(written, "\uFFFD"))
	}
	return e
}

// echoEvent returns a choice's event for the prompt's token at index i.
func (r *Reader) echoEvent(choice, i int) Event {
	event := Event{Choice: choice, Echo: true, Text: r.echo.texts[i], HasToken: true}
	if o := r.job.Options; o.Logprobs {
		event.Token, event.Scored = r.score(i, o.TopLogprobs)
	}
	event.Token.Token = r.echo.tokens[i]
	return event
}

// PromptScore returns the prompt's token at index i, with its score if it has one. Once
// there has been an event, any goroutine may call it.
func (r *Reader) PromptScore(i int) (_ kernels.Result, scored bool) {
	return r.score(i, r.promptLogprobs)
}

func (r *Reader) score(i, alternatives int) (_ kernels.Result, scored bool) {
	at := i - r.job.Prompt.LogprobStart - 1
	if at < 0 || at >= len(r.scores) {
		return kernels.Result{Candidate: kernels.Candidate{Token: r.job.Prompt.Tokens[i]}}, false
	}
	result := r.scores[at]
	result.Top = result.Top[:alternatives]
	return result, true
}

// realign changes the tokens' texts so that they join to exactly what was written. They
// may differ from it because the tokenizer normalises text, or puts a space before it.
func realign(texts []string, written string) {
	const slack = 64 // how far ahead to look for a token's text, past what earlier tokens did not match
	for i, text := range texts {
		if !strings.HasPrefix(written, text) {
			text = strings.TrimPrefix(text, " ")
		}
		end := 0
		if at := strings.Index(written[:min(len(written), len(text)+slack)], text); at >= 0 {
			end = at + len(text)
		} else if len(written) > slack {
			end = len(strings.ToValidUTF8(written[:min(len(text), len(written))], ""))
		}
		texts[i], written = written[:end], written[end:]
	}
	texts[len(texts)-1] += written
}
