// Package prompt turns a request into what a model runs: token ids, pictures, and the
// constraints on the reply. [Batch.Build] does that in one pass, on the caller's
// goroutine, so that no request's text can hold up a step.
//
// A [Prompt] is a function of the request and the model. It fits in the context with
// room for its reply, and all its ids are the model's. A request that can never be
// served is refused with an [*Error]. All work runs in the request's budget, and stops
// when its context ends.
package prompt

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/stoic-llm/stoic/engine/internal/grammar"
	"github.com/stoic-llm/stoic/engine/internal/toolcall"
	"github.com/stoic-llm/stoic/models/chat"
	"github.com/stoic-llm/stoic/models/tokenizer"
	"github.com/stoic-llm/stoic/models/vision"
	"github.com/stoic-llm/stoic/scheduler"
)

// Prompt is a request that is ready to run.
type Prompt struct {
	Tokens []int32
	// Cut is nil unless the prompt was truncated.
	Cut *Cut
	// LogprobStart is the index of the last token that gets no score, if the prompt is scored.
	LogprobStart int
	// Masks has the constraint's mask for each token after that one, as far as they are a reply to
	// be rescored under it.
	Masks [][]uint32
	// Now is the time that the chat template was told, if it asked.
	Now string
	// Pictures lie in Tokens, in order. Each one's Owner is a [vision.Picture].
	Pictures []scheduler.Picture
	// Release frees the pictures. Call it once, when no step will use them again.
	Release func()

	// MaxTokens limits each reply. It is 0 only if the request wants none.
	MaxTokens int
	// Rules say which thinking, calls and answers a reply may hold.
	Rules *toolcall.Rules
	// Constraint enforces the rules. It is nil if they need no enforcing.
	Constraint *Constraint
}

// Config describes a model to a [Builder].
type Config struct {
	Tokenizer *tokenizer.Tokenizer
	Template  *chat.Template // nil if the model has none
	// Thought, unless it is zero, replaces the tags that the template mentions.
	Thought toolcall.Thought
	Tower   vision.Tower // nil for a text model
	// Vocabulary is the number of the model's ids, and Spelled the number of those
	// that the tokenizer has too.
	Vocabulary, Spelled int
	// Context is the most tokens that a prompt and its reply may have together.
	Context int
}

// Builder makes one model's prompts. It is safe for concurrent use.
type Builder struct {
	config   Config
	grammars *grammar.Compiler
	thoughts map[*chat.Template]toolcall.Thought
	fallback *toolcall.Format // for a template that has no usable one
}

// NewBuilder returns a builder for a model.
func NewBuilder(config Config) *Builder {
	added := config.Tokenizer.AddedTokens()
	thoughts := map[*chat.Template]toolcall.Thought{}
	if config.Template != nil {
		for _, template := range []*chat.Template{config.Template, config.Template.ForTools()} {
			thoughts[template] = cmp.Or(config.Thought, toolcall.DetectThought(template.Source(), added))
		}
	}
	return &Builder{config: config, grammars: grammar.NewCompiler(config.Tokenizer, config.Spelled), thoughts: thoughts, fallback: toolcall.Fallback(added)}
}

// Batch makes the prompts of one request. They share their rules and their constraint.
type Batch struct {
	builder    *Builder
	request    *Request
	rules      *toolcall.Rules // nil until the first prompt
	constraint *Constraint
}

// NewBatch returns a batch that has made no prompt.
func (b *Builder) NewBatch(r *Request) *Batch { return &Batch{builder: b, request: r} }

// Build makes the prompt of an input. Pictures come last, since preparing them is the
// slowest part and the only one that must be undone.
func (batch *Batch) Build(ctx context.Context, in Input) (*Prompt, error) {
	// A prompt that is only a little too long is told its size, so that it can be cut to fit.
	const countedExcess = 8192
	b, r := batch.builder, batch.request
	input, err := b.tokenize(ctx, r, in, b.config.Context+countedExcess)
	if err != nil {
		return nil, err
	}
	maxTokens, err := b.replyLimit(r, r.promptParam(in), len(input.tokens))
	if err != nil {
		return nil, err
	}
	start, err := r.logprobStart(len(input.tokens))
	if err != nil {
		return nil, err
	}
	if batch.rules == nil {
		rules, err := b.rules(r, input.tokens)
		if err != nil {
			return nil, err
		}
		if batch.constraint, err = b.constrain(ctx, r, rules); err != nil {
			return nil, err
		}
		batch.rules = rules
	}
	p := &Prompt{
		Tokens: input.tokens, Cut: input.cut, LogprobStart: start, Now: input.now, MaxTokens: maxTokens, Rules: batch.rules, Constraint: batch.constraint,
	}
	if p.Masks, err = p.replyMasks(ctx, r); err != nil {
		return nil, err
	}
	if p.Pictures, p.Release, err = b.preparePictures(ctx, r.Account, input.attachments); err != nil {
		return nil, err
	}
	return p, nil
}

// Tokenize returns the tokens that Build would, however many they are.
func (b *Builder) Tokenize(ctx context.Context, r *Request, in Input) ([]int32, error) {
	input, err := b.tokenize(ctx, r, in, math.MaxInt)
	return input.tokens, err
}

// replyLimit fits the reply into what the prompt leaves of the context.
func (b *Builder) replyLimit(r *Request, param string, promptTokens int) (int, error) {
	switch room := b.config.Context - promptTokens; {
	case promptTokens == 0:
		return 0, Invalid(param, "%s is empty", param)
	case room < 0:
		return 0, b.tooLong(param, "prompt has %d tokens", promptTokens)
	case r.PromptOnly:
		return 0, nil
	case room < max(1, r.MinTokens):
		return 0, b.tooLong(param, "prompt has %d tokens and the reply needs at least %d", promptTokens, max(1, r.MinTokens))
	default:
		return min(cmp.Or(r.MaxTokens, room), room), nil
	}
}

func (b *Builder) tooLong(param, format string, args ...any) error {
	refusal := Invalid(param, "%s; this model's maximum context length is %d tokens", fmt.Sprintf(format, args...), b.config.Context)
	refusal.TooLong = true
	return refusal
}
