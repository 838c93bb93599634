package hub

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stoic-llm/stoic/models/gguf"
)

// Cached is one model in the cache, at one commit.
type Cached struct {
	// Name is its id, followed by a tag if it is a GGUF file.
	Name string
	// Revisions are the branches and tags that name its commit, or else the commit itself.
	Revisions []string
	// Path is its folder or its GGUF file, or empty unless the cache has all of it.
	Path string
	// Adapter says that Path holds an adapter, in place of a model.
	Adapter  bool
	Bytes    int64
	Modified time.Time
}

// List returns the models in a cache, whichever program put them there, by name. An
// empty cacheDir is the one that the environment names.
func List(cacheDir string) (all []Cached, err error) {
	env, err := readSettings(cacheDir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(env.cacheDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		spelled, isModel := strings.CutPrefix(entry.Name(), repositoryPrefix)
		if id := strings.ReplaceAll(spelled, "--", "/"); isModel && isID(id) {
			all = append(all, newCache(env, id).list(id)...)
		}
	}
	slices.SortStableFunc(all, func(a, b Cached) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

func (c cache) list(id string) (all []Cached) {
	refs := c.refs()
	for _, commit := range c.commits() {
		dir, revisions := c.snapshot(commit), refs[commit]
		if revisions == nil {
			revisions = []string{commit}
		}
		names := filesBelow(dir)
		models := gguf.Tags(filesIn(dir))
		for _, tag := range slices.Sorted(maps.Keys(models)) {
			files := models[tag]
			if projector := gguf.Projector(filesIn(dir), files[0]); projector != "" {
				files = append(files, projector)
			}
			model := measure(Cached{Name: id + ":" + tag, Revisions: revisions}, dir, files)
			model.Path = c.wholeGGUF(commit, tag)
			all = append(all, model)
		}
		if len(models) == 0 || slices.ContainsFunc(names, isWeights) {
			model := measure(Cached{Name: id, Revisions: revisions}, dir, slices.DeleteFunc(names, gguf.IsModel))
			if c.isWhole(commit, true) {
				model.Path = dir
			} else if c.hasAdapter(commit) {
				model.Path, model.Adapter = dir, true
			}
			all = append(all, model)
		}
	}
	// What unfinished downloads have left takes room too.
	blobs := filepath.Join(c.dir, "blobs")
	parts := slices.DeleteFunc(filesBelow(blobs), func(name string) bool { return !strings.HasSuffix(name, partSuffix) })
	if len(parts) > 0 {
		i := slices.IndexFunc(all, func(model Cached) bool { return model.Path == "" })
		if i < 0 {
			i, all = len(all), append(all, Cached{Name: id})
		}
		all[i] = measure(all[i], blobs, parts)
	}
	return all
}

// isWeights reports whether a file holds weights in a format other than GGUF.
func isWeights(name string) bool {
	return slices.Contains([]string{".safetensors", ".bin", ".pt", ".pth", ".onnx"}, filepath.Ext(name))
}

// measure adds files to a model's size and time.
func measure(model Cached, dir string, names []string) Cached {
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			model.Bytes += info.Size()
			if info.ModTime().After(model.Modified) {
				model.Modified = info.ModTime()
			}
		}
	}
	return model
}

// commits lists the repository's snapshots.
func (c cache) commits() (commits []string) {
	entries, _ := os.ReadDir(c.snapshot("")) // a download may have made none yet
	for _, entry := range entries {
		if entry.IsDir() && commitPattern.MatchString(entry.Name()) {
			commits = append(commits, entry.Name())
		}
	}
	return commits
}

// refs lists the revisions that name each commit.
func (c cache) refs() map[string][]string {
	refs := map[string][]string{}
	for _, revision := range filesBelow(c.ref("")) {
		commit := c.commitOf(revision)
		refs[commit] = append(refs[commit], revision)
	}
	return refs
}

// filesBelow lists, with slashes, the files and links at any depth in a folder. It
// follows no link below it, and leaves out what cannot be listed.
func filesBelow(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}
