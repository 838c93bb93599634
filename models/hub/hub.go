// Package hub turns a model's name into a folder or a GGUF file, downloading from
// the Hugging Face hub into the cache that huggingface_hub also uses. It also lists
// and removes what that cache holds. It is one of the engine's parts, not an API.
//
// A file enters a snapshot only after its checksum has matched. Weights enter
// after the small files, and a branch's ref is written last, so a download that
// is cut short leaves nothing that passes for a whole model. Names from the user
// or the server are checked before they become paths, and the token goes to the
// hub's own host alone.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// Options adjusts [Find] and [Resolve]. Zero values are defaults.
type Options struct {
	// Revision is a branch, tag or commit. The default is "main".
	Revision string
	// CacheDir replaces the cache that the environment names.
	CacheDir string
	// TokenizerOnly asks for a folder that need hold no more than a tokenizer.
	TokenizerOnly bool
	// Adapter asks for the two files of a PEFT adapter, in place of a model.
	Adapter bool
	// Verify checks cached files against their checksums, and fetches again those
	// that do not match. A cached GGUF model then also [Found.Lacks] a projector that it came without.
	Verify bool
	// Confirm fails where the hub does not answer, and a cached copy of a branch would otherwise serve.
	Confirm bool
	// SkipWeights fetches only the config and tokenizer, for dummy weights. A
	// GGUF file is fetched whole, as it holds both.
	SkipWeights bool
	// Progress is called, from any goroutine, as files download.
	Progress func(Progress)
	// Logger receives notices.
	Logger *slog.Logger
}

// Progress says how many of a file's bytes are on disk. Total is 0 while the
// size is unknown, and Done falls if a download has to start over.
type Progress struct {
	File        string
	Done, Total int64
}

const (
	configFile  = "config.json"
	weightsFile = "model.safetensors"
	indexFile   = "model.safetensors.index.json"

	parallelDownloads = 4
)

// companions lists the small files, besides the config, that the engine reads where a
// model has them.
func companions(hasTokenizerJSON bool) []string {
	names := slices.Concat([]string{"generation_config.json", "preprocessor_config.json", "processor_config.json", modelfile.AdapterConfig},
		modelfile.TextFiles, modelfile.RetrievalFiles, modelfile.QuantizationFiles)
	if !hasTokenizerJSON {
		names = append(names, modelfile.OlderTextFiles...)
	}
	return names
}

// Resolve returns a model's folder or GGUF file: a local one, or else the cached copy
// of the one that a hub id or URL names, downloading what is missing. After a folder or
// an id, :TAG picks one of its GGUF files.
func Resolve(ctx context.Context, model string, opts Options) (path string, err error) {
	return resolve(ctx, model, opts, func() (settings, error) { return readSettings(opts.CacheDir) })
}

// Find is [Resolve], but leaves the weights for [Found.Fetch]. ctx bounds all that is done with the result.
func Find(ctx context.Context, model string, opts Options) (*Found, error) {
	return find(ctx, model, opts, func() (settings, error) { return readSettings(opts.CacheDir) })
}

func resolve(ctx context.Context, model string, opts Options, read func() (settings, error)) (string, error) {
	found, err := find(ctx, model, opts, read)
	if err != nil {
		return "", err
	}
	defer found.Close()
	if err := found.Fetch(""); err != nil {
		return "", err
	}
	return found.Path, nil
}

func find(ctx context.Context, model string, opts Options, read func() (settings, error)) (*Found, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	found := &Found{Path: model, ctx: ctx, name: model}
	if opts.Adapter {
		if err := checkAdapterName(model); err != nil {
			return nil, err
		}
	}
	if (opts.TokenizerOnly || opts.Adapter) && isFolder(model) {
		return found, nil
	}
	path, err := findLocal(model)
	switch {
	case opts.TokenizerOnly && (path != "" || isFile(model)):
		return nil, fmt.Errorf("%s is a file; give the folder that holds the tokenizer's files", model)
	case err != nil:
		return nil, err
	case path != "":
		if path != model && isFolder(model) {
			opts.Logger.Info(choseFile, "model", model, "file", path)
		}
		found.Path, found.root = path, folderOf(path)
		return found, nil
	}
	if opts.Progress == nil {
		opts.Progress = func(Progress) {}
	}
	env, err := read()
	if err != nil {
		return nil, err
	}
	named, err := parseName(model, opts.Revision, env.endpoint)
	if err != nil {
		return nil, err
	}
	if opts.Adapter && named.tag != "" {
		return nil, fmt.Errorf("%s: a tag names a GGUF file, and GGUF adapters are not read; %s", model, modelfile.MergeGGUFAdapter)
	}
	if opts.TokenizerOnly {
		opts.SkipWeights, named.tag = true, ""
	}
	opts.Revision = cmp.Or(named.revision, "main")
	found.pull = &pull{Options: opts, settings: env, id: named.id, tag: named.tag, cache: newCache(env, named.id), client: newClient(env, named.id)}
	if err := found.pull.begin(ctx, found); err != nil {
		found.Close()
		return nil, found.Explain(err)
	}
	return found, nil
}

// pull is the work of finding and fetching one model of the hub.
type pull struct {
	Options
	settings
	id, tag string
	cache   cache
	client  *client
	sound   sync.Map // the files that have matched their checksums
}

// begin fetches a model's small files, and tells found where the rest belong.
func (p *pull) begin(ctx context.Context, found *Found) error {
	known := p.cache.commitOf(p.Revision)
	held, settled := p.held(known)
	found.Path, found.root = held, p.cache.snapshot(known)
	damaged := p.findDamage(ctx, known, held)
	cached := held != "" && damaged == ""
	switch {
	case cached && (p.offline || known == p.Revision && settled && !p.Verify):
		return nil
	case p.offline && damaged != "":
		return fmt.Errorf("the cached %s does not match its checksum; unset HF_HUB_OFFLINE to download it again", damaged)
	case p.offline:
		return p.explainAbsence(known)
	}

	repo, err := p.list(ctx, cached && !p.Confirm)
	if err != nil {
		if !cached || p.Confirm || ctx.Err() != nil {
			return err
		}
		p.Logger.Warn("using the cached copy, as the hub could not confirm it", "model", p.id, "cause", err)
		return nil
	}
	found.hold, found.repo, found.unfinished = p.cache.holdForDownload(ctx), repo, true
	found.root = p.cache.snapshot(repo.commit)
	if p.Adapter {
		found.Path = found.root
		found.weights, err = p.fetchAdapterConfig(ctx, repo)
		return err
	}
	if !p.wantsGGUF(repo) {
		found.Path = found.root
		found.weights, err = p.fetchSmallFiles(ctx, repo)
		return err
	}
	if found.weights, err = p.chooseGGUF(repo); err == nil {
		found.Path = filepath.Join(found.root, found.weights[0])
	}
	return err
}

// finish downloads a model's weights, after the projector if one is named, and then moves the revision's ref.
func (p *pull) finish(ctx context.Context, repo listing, weights []string, projector string) error {
	if projector == "" && p.Verify && len(weights) > 0 && gguf.IsName(weights[0]) {
		projector = gguf.Projector(filesIn(p.cache.snapshot(repo.commit)), weights[0])
	}
	// The projector comes first, since a model whose shards are all there counts as whole.
	if projector != "" && repo.has(projector) {
		if err := p.fetch(ctx, repo.commit, projector); err != nil {
			return err
		}
	}
	if err := p.fetch(ctx, repo.commit, weights...); err != nil {
		return err
	}
	// A snapshot without weights must not take the ref from one that has them.
	if known := p.cache.commitOf(p.Revision); known != repo.commit && (len(weights) > 0 || known == "" || !p.cache.hasWeights(known)) {
		if err := p.cache.writeRef(p.Revision, repo.commit); err != nil {
			p.Logger.Warn("this revision will not be found offline", "model", p.id, "cause", err)
		}
	}
	return nil
}

// explainAbsence says what the cache lacks, for a pull that may not ask the hub.
func (p *pull) explainAbsence(commit string) error {
	if commit != "" && isFolder(p.cache.snapshot(commit)) && !p.TokenizerOnly && !p.Adapter {
		names := filesIn(p.cache.snapshot(commit))
		_, err := gguf.Choose(names, p.tag)
		switch hasGGUF := slices.ContainsFunc(names, gguf.IsModel); {
		case !hasGGUF && p.cache.hasAdapter(commit):
			return ErrAdapter
		case err != nil && hasGGUF:
			return fmt.Errorf("in the cache, %w; or unset HF_HUB_OFFLINE to download another", err)
		case err != nil && p.tag != "":
			return fmt.Errorf("the cached copy has no GGUF file with the tag %.60q, nor any other; unset HF_HUB_OFFLINE to download it", p.tag)
		}
	}
	return fmt.Errorf("no such folder, and %s has no whole copy of revision %q; unset HF_HUB_OFFLINE to download it", p.cacheDir, p.Revision)
}

// held returns the model's whole copy at a commit, or "", and says whether the
// hub has nothing to add to it.
func (p *pull) held(commit string) (path string, settled bool) {
	switch {
	case commit == "", p.Adapter && !p.cache.hasAdapter(commit):
		return "", false
	case p.Adapter:
		return p.cache.snapshot(commit), true
	case p.TokenizerOnly && (!p.cache.hasVocabulary(commit) || !p.cache.accountsFor(commit, modelfile.TokenizerConfig)):
		return "", false
	case p.TokenizerOnly, p.tag == "" && p.cache.isWhole(commit, !p.SkipWeights):
		return p.cache.snapshot(commit), p.cache.isSettled(commit)
	}
	return p.cache.wholeGGUF(commit, p.tag), p.tag != ""
}

// list asks the hub what the revision holds. With a cached copy to fall back
// on, it asks once and does not wait long.
func (p *pull) list(ctx context.Context, cached bool) (repo listing, err error) {
	if cached {
		ctx, cancel := context.WithTimeoutCause(ctx, p.patience, fmt.Errorf("no answer in %v", p.patience))
		defer cancel()
		return p.client.list(ctx, p.Revision)
	}
	err = p.retry(ctx, lookupTries, func() error {
		repo, err = p.client.list(ctx, p.Revision)
		return err
	})
	return repo, err
}

// fetchSmallFiles downloads all of a model's folder but its weights, which it lists.
func (p *pull) fetchSmallFiles(ctx context.Context, repo listing) (weights []string, err error) {
	if err := repo.check(p.Options); err != nil {
		return nil, err
	}
	var present []string
	for _, name := range companions(repo.has(modelfile.Tokenizer)) {
		if repo.has(name) {
			present = append(present, name)
		} else {
			p.cache.markAbsent(repo.commit, name)
		}
	}
	for _, name := range repo.files {
		if isTemplate, _ := path.Match(modelfile.Templates+"/*.jinja", name); isTemplate && !isUnsafe(name) && !slices.Contains(present, name) {
			present = append(present, name)
		}
	}
	if err := p.fetch(ctx, repo.commit, present...); err != nil || !repo.has(configFile) {
		return nil, err
	}
	// The config follows its companions: it makes a snapshot without weights whole.
	if err := p.fetch(ctx, repo.commit, configFile); err != nil || p.SkipWeights {
		return nil, err
	}
	return p.findShards(ctx, repo)
}

// findShards lists the safetensors files of a model.
func (p *pull) findShards(ctx context.Context, repo listing) ([]string, error) {
	if repo.has(weightsFile) {
		return []string{weightsFile}, nil
	}
	if err := p.fetch(ctx, repo.commit, indexFile); err != nil {
		return nil, err
	}
	shards, err := readShardNames(filepath.Join(p.cache.snapshot(repo.commit), indexFile))
	if err != nil {
		return nil, err
	}
	for _, name := range shards {
		if !repo.has(name) {
			return nil, fmt.Errorf("%s names %s, which the repository lacks", indexFile, name)
		}
	}
	return shards, nil
}

// fetch puts into the commit's snapshot those of the files that it lacks.
func (p *pull) fetch(ctx context.Context, commit string, names ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, name := range names {
		group.Go(func() error {
			if p.hasSound(ctx, commit, name) {
				return nil
			}
			if err := p.fetchFile(ctx, commit, name); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// listing is what a repository holds at one commit.
type listing struct {
	commit string
	files  []string
}

func (l listing) has(name string) bool { return slices.Contains(l.files, name) }

// check refuses a repository that the engine could not load.
func (l listing) check(opts Options) error {
	lacksWeights := !l.has(weightsFile) && !l.has(indexFile)
	switch {
	case opts.TokenizerOnly && !holdsVocabulary(l.has):
		return errors.New("the repository has no tokenizer.json, tokenizer.model, or vocab.json and merges.txt")
	case opts.TokenizerOnly:
	case lacksWeights && l.has(modelfile.AdapterConfig):
		return ErrAdapter
	case lacksWeights && !opts.SkipWeights:
		return fmt.Errorf("the repository has neither %s nor %s; only safetensors and GGUF weights are read", weightsFile, indexFile)
	case !l.has(configFile):
		return fmt.Errorf("the repository has no %s; name a model in transformers' format", configFile)
	}
	return nil
}

func holdsVocabulary(has func(name string) bool) bool {
	return has(modelfile.Tokenizer) || has(modelfile.SentencePiece) || has(modelfile.Vocabulary) && has(modelfile.Merges)
}
