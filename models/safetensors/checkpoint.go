// Package safetensors reads a model folder's safetensors files, whole or
// sharded. It is one of the engine's parts, not an API.
//
// Opening reads headers only. A file that opens is whole: its tensors cover its
// data exactly, and each has the size that its type and shape call for.
package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/stoic-llm/stoic/models/modelfile"
)

const (
	wholeFile = "model.safetensors"
	indexFile = "model.safetensors.index.json"
)

// Checkpoint is the open files of one model.
type Checkpoint struct {
	// Path is the file that lists the tensors: the index, if there are shards.
	Path    string
	Tensors map[string]Tensor
	open    modelfile.Opener
	files   []modelfile.File
}

// Open opens the checkpoint in dir. As in transformers, a whole file comes
// before an index of shards.
func Open(dir string) (*Checkpoint, error) { return OpenWith(modelfile.Open, dir) }

// OpenWith is [Open] for weights that may lie elsewhere than on disk. An index must be in dir.
func OpenWith(open modelfile.Opener, dir string) (*Checkpoint, error) {
	c := &Checkpoint{Path: filepath.Join(dir, wholeFile), open: open}
	var err error
	if c.Tensors, err = c.openFile(c.Path); errors.Is(err, fs.ErrNotExist) {
		c.Path = filepath.Join(dir, indexFile)
		c.Tensors, err = c.openShards(dir)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// OpenFile opens one file, of any name.
func OpenFile(path string) (_ *Checkpoint, err error) {
	c := &Checkpoint{Path: path, open: modelfile.Open}
	if c.Tensors, err = c.openFile(path); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close closes the files. Closing twice is harmless.
func (c *Checkpoint) Close() error {
	var err error
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	c.files = nil
	return err
}

func (c *Checkpoint) openFile(path string) (map[string]Tensor, error) {
	file, err := c.open(path)
	if err != nil {
		return nil, err
	}
	c.files = append(c.files, file)
	tensors, err := parse(path, file, file.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tensors, nil
}

func (c *Checkpoint) openShards(dir string) (map[string]Tensor, error) {
	index, err := modelfile.ReadText(c.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noCheckpoint(dir)
	} else if err != nil {
		return nil, err
	}
	shardOf, err := parseIndex(index)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}

	tensors := make(map[string]Tensor, len(shardOf))
	shards := map[string]map[string]Tensor{}
	for _, name := range slices.Sorted(maps.Keys(shardOf)) {
		path := filepath.Join(dir, shardOf[name])
		if shards[path] == nil {
			shards[path], err = c.openFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%s: this shard is missing, though %s lists it; %s", path, indexFile, downloadAgain)
			} else if err != nil {
				return nil, err
			}
		}
		tensor, ok := shards[path][name]
		if !ok {
			return nil, fmt.Errorf("%s: tensor %.200q is missing, though %s puts it here; %s", path, name, indexFile, downloadAgain)
		}
		tensors[name] = tensor
	}
	return tensors, nil
}

// parseIndex returns each tensor's shard.
func parseIndex(data []byte) (map[string]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	err := json.Unmarshal(data, &index)
	if err != nil || len(index.WeightMap) == 0 {
		return nil, fmt.Errorf("is not JSON with a weight_map from tensors to files; %s", downloadAgain)
	}
	for _, shard := range index.WeightMap {
		// Symbolic links may still leave the folder, as the hub's cache needs.
		if !filepath.IsLocal(shard) || strings.ContainsFunc(shard, unicode.IsControl) {
			return nil, fmt.Errorf("weight_map names %.200q, which is not a file inside the model's folder", shard)
		}
	}
	return index.WeightMap, nil
}

// noCheckpoint explains a folder without weights by what it holds instead.
func noCheckpoint(dir string) error {
	entries, _ := os.ReadDir(dir) // without a listing, the last message serves
	for _, other := range []struct{ pattern, advice string }{
		{"*-of-*.safetensors", "shards need their index, so download the model again"},
		{"adapter_model.*", "that is an adapter, so " + modelfile.ServeAdapter},
		{"*.safetensors", "the weights must be in the layout that transformers' save_pretrained writes"},
		{"pytorch_model*.bin", "convert it to safetensors with transformers' save_pretrained"},
		{"*.gguf", "give that file"},
	} {
		for _, entry := range entries {
			if ok, _ := filepath.Match(other.pattern, entry.Name()); ok {
				return fmt.Errorf("%s: has %q but no %s or %s; %s", dir, entry.Name(), wholeFile, indexFile, other.advice)
			}
		}
	}
	return fmt.Errorf("%s: has no %s or %s; download the model's weights", dir, wholeFile, indexFile)
}
