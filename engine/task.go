package engine

import (
	"fmt"

	"github.com/stoic-llm/stoic/models"
)

// Task is the one thing that a model does. Its files decide which.
type Task string

// The tasks.
const (
	// TaskGenerate is served by [Model.Generate].
	TaskGenerate Task = "generate"
	// TaskEmbed is served by [Model.Embed].
	TaskEmbed Task = "embed"
	// TaskRerank is served by [Model.Rerank].
	TaskRerank Task = "rerank"
)

var taskWords = map[Task]struct{ verb, routes string }{
	TaskGenerate: {"generate text", "/v1/chat/completions and /v1/completions"},
	TaskEmbed:    {"embed texts", "/v1/embeddings"},
	TaskRerank:   {"rerank documents", "/v1/rerank"},
}

func taskOf(model *models.Model) Task {
	switch {
	case model.Pooler == nil:
		return TaskGenerate
	case model.Pooler.Ranks():
		return TaskRerank
	}
	return TaskEmbed
}

// require refuses a request for a task that is not the model's.
func (m *instance) require(task Task) error {
	if task == m.info.Task {
		return nil
	}
	own := taskWords[m.info.Task]
	return &RequestError{Param: "model", Message: fmt.Sprintf("this model cannot %s; it can %s, which a server offers at %s", taskWords[task].verb, own.verb, own.routes)}
}
