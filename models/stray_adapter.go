package models

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/modelfile"
)

var (
	peftFiles    = regexp.MustCompile(`^adapter_(config\.json|model\.(safetensors|bin))$`)
	ggufAdapters = regexp.MustCompile(`(?i)(lora|adapter).*\.gguf$`)
)

// findAdapter names a file of an adapter in a folder, and says how to apply it. Both
// are empty if there is none.
func findAdapter(dir string) (path, advice string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed may still load
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case peftFiles.MatchString(entry.Name()):
			return path, modelfile.ServeAdapter
		case ggufAdapters.MatchString(entry.Name()) && isGGUFAdapter(path):
			return path, modelfile.MergeGGUFAdapter
		}
	}
	return "", ""
}

func isGGUFAdapter(path string) bool {
	file, err := gguf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return file.Metadata["general.type"] == "adapter"
}

// explainAdapter replaces the error about a missing file, if the folder holds an adapter
// in place of a model.
func explainAdapter(dir string, err error) error {
	if path, advice := findAdapter(dir); path != "" {
		return fmt.Errorf("%s: holds an adapter, and not a whole model; %s", dir, advice)
	}
	return err
}
