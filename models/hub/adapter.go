package hub

import (
	"context"
	"errors"
	"fmt"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// ErrAdapter says that what was asked for as a model can be found with [Options.Adapter].
var ErrAdapter = errors.New("the repository holds an adapter, and not a whole model; " + modelfile.ServeAdapter)

var adapterFiles = []string{modelfile.AdapterConfig, modelfile.AdapterWeights}

// checkAdapterName refuses what is neither a folder nor a whole repository.
func checkAdapterName(name string) error {
	_, tag := cutTag(name)
	switch {
	case name == "":
		return errors.New("the adapter's path is empty; give a folder or a hub id (owner/name)")
	case isFolder(name):
		return nil
	case gguf.IsName(name) || gguf.HasMagic(name) || gguf.IsTag(tag):
		return fmt.Errorf("%s: GGUF adapters are not read; %s", name, modelfile.MergeGGUFAdapter)
	case isFile(name):
		return fmt.Errorf("%s is a file; give the folder that holds the adapter's %s", name, modelfile.AdapterConfig)
	case !isID(name) && !urlPattern.MatchString(name):
		return fmt.Errorf("%s: no such folder, and not a hub id (owner/name)", name)
	}
	return nil
}

// fetchAdapterConfig is fetchSmallFiles for an adapter.
func (p *pull) fetchAdapterConfig(ctx context.Context, repo listing) (weights []string, err error) {
	for _, name := range adapterFiles {
		if !repo.has(name) {
			return nil, fmt.Errorf("the repository %w", modelfile.ExplainNoAdapter(repo.files, name))
		}
	}
	return []string{modelfile.AdapterWeights}, p.fetch(ctx, repo.commit, modelfile.AdapterConfig)
}

func (c cache) hasAdapter(commit string) bool {
	return c.has(commit, modelfile.AdapterConfig) && c.has(commit, modelfile.AdapterWeights)
}
