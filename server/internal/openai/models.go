package openai

import (
	"net/url"
	"strings"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

type wireModels struct {
	Data   []wireModel `json:"data"`
	Object string      `json:"object"`
}

type wireModel struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	Root        string `json:"root"`
	MaxModelLen int    `json:"max_model_len"`
	// Parent is the model that an adapter adapts.
	Parent string `json:"parent,omitzero"`
	// Task is left out for a model that generates text.
	Task engine.Task `json:"task,omitzero"`
}

func (a api) describe(m *catalog.Model, name string) wireModel {
	card := wireModel{ID: name, Object: "model", Created: a.models.Created.Unix(), OwnedBy: "stoic",
		Root: m.Name(), MaxModelLen: m.Info().MaxModelLen}
	if task := m.Info().Task; task != engine.TaskGenerate {
		card.Task = task
	}
	if m.Base != nil {
		card.Parent = m.Base.Name()
	}
	return card
}

func (a api) serveModels(x *transport.Exchange) error {
	list := wireModels{Object: "list"}
	for _, m := range a.models.All() {
		for _, name := range m.Names {
			list.Data = append(list.Data, a.describe(m, name))
		}
	}
	return x.SendValue(list)
}

func (a api) serveModel(x *transport.Exchange) error {
	// A name may be a folder's path, from which Path would remove "./" and the like.
	name := strings.TrimPrefix(string(x.HTTP.URI().PathOriginal()), "/v1/models/")
	if unescaped, err := url.PathUnescape(name); err == nil {
		name = unescaped
	}
	m, err := a.models.Find(name)
	if err != nil {
		return err
	}
	return x.SendValue(a.describe(m, name))
}
