// Package lora reads a LoRA adapter as PEFT saves it, and fits it to a model's matrices.
// It is one of the engine's parts, not an API.
//
// An adapter is applied whole, as PEFT would apply it, or else refused in one line that
// names the file and the field or tensor. No tensor is skipped, nor any field that is not
// known to leave the answer alone.
package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/stoic-llm/stoic/models/modelfile"
	"github.com/stoic-llm/stoic/models/safetensors"
)

const merge = modelfile.MergeAdapter

// Adapter is an adapter in memory. It belongs to no model, and is never changed.
type Adapter struct {
	// Dir is the folder that it was read from.
	Dir   string
	pairs []*pair
}

// Read reads the adapter in a folder.
func Read(dir string) (*Adapter, error) {
	a, file, err := open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for _, p := range a.pairs {
		if err := p.a.read(); err != nil {
			return nil, err
		}
		if err := p.b.read(); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// Check returns the error that [Read] would, as far as the config and the tensors' header can show.
func Check(dir string) error {
	_, file, err := open(dir)
	if err != nil {
		return err
	}
	return file.Close()
}

// CheckConfig is [Check] for a folder whose tensors are yet to come.
func CheckConfig(dir string) error {
	_, err := readSettings(dir)
	return err
}

// open reads all but the tensors' values.
func open(dir string) (*Adapter, *safetensors.Checkpoint, error) {
	s, err := readSettings(dir)
	if err != nil {
		return nil, nil, err
	}
	file, err := safetensors.OpenFile(filepath.Join(dir, modelfile.AdapterWeights))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, explainAbsence(dir, modelfile.AdapterWeights)
	} else if err != nil {
		return nil, nil, err
	}
	pairs, err := findPairs(file, s)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return &Adapter{dir, pairs}, file, nil
}

// explainAbsence says what a folder holds in place of one of an adapter's files.
func explainAbsence(dir, missing string) error {
	names := modelfile.List(dir)
	if i := slices.IndexFunc(names, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name, modelfile.AdapterConfig))
		return err == nil
	}); i >= 0 {
		return fmt.Errorf("%s: has no %s, but its folder %q holds an adapter; give that", dir, missing, names[i])
	}
	return fmt.Errorf("%s: %w", dir, modelfile.ExplainNoAdapter(names, missing))
}
