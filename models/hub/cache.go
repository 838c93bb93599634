package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// cache is one repository's part of the cache:
//
//	models--OWNER--NAME/blobs/CHECKSUM             a file's content
//	models--OWNER--NAME/blobs/CHECKSUM.incomplete  the start of it
//	models--OWNER--NAME/snapshots/COMMIT/FILE      a link to a blob
//	models--OWNER--NAME/.no_exist/COMMIT/FILE      empty: the commit has no such file
//	models--OWNER--NAME/refs/REVISION              the commit that it names
//	.locks/models--OWNER--NAME/CHECKSUM.lock       held to write or link that blob
//	.locks/models--OWNER--NAME/stoic.lock          shared by our downloads, against removal
type cache struct {
	dir, locks string
	symlink    func(target, link string) error
}

const (
	repositoryPrefix = "models--"
	partSuffix       = ".incomplete"
)

func newCache(env settings, id string) cache {
	name := repositoryPrefix + strings.ReplaceAll(id, "/", "--")
	return cache{
		dir:     filepath.Join(env.cacheDir, name),
		locks:   filepath.Join(env.cacheDir, ".locks", name),
		symlink: env.symlink,
	}
}

func (c cache) blob(checksum string) string   { return filepath.Join(c.dir, "blobs", checksum) }
func (c cache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }
func (c cache) ref(revision string) string    { return filepath.Join(c.dir, "refs", revision) }

func (c cache) absence(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

func (c cache) has(commit, name string) bool {
	return isFile(filepath.Join(c.snapshot(commit), name))
}

// commitOf returns the commit that a revision last named, or "".
func (c cache) commitOf(revision string) string {
	if commitPattern.MatchString(revision) {
		return revision
	}
	data, _ := os.ReadFile(c.ref(revision))
	return commitPattern.FindString(strings.TrimSpace(string(data)))
}

// isWhole reports whether a snapshot has every file that loading cannot do without.
func (c cache) isWhole(commit string, weights bool) bool {
	switch {
	case !c.has(commit, configFile):
		return false
	case !weights:
		return true
	case !c.hasVocabulary(commit) && !c.accountsFor(commit, modelfile.Tokenizer):
		return false
	case c.has(commit, weightsFile):
		return true
	}
	shards, err := readShardNames(filepath.Join(c.snapshot(commit), indexFile))
	return err == nil && !slices.ContainsFunc(shards, func(name string) bool { return !c.has(commit, name) })
}

// hasWeights reports whether a snapshot has a whole model's folder, an adapter, or any GGUF model.
func (c cache) hasWeights(commit string) bool {
	return c.isWhole(commit, true) || c.hasAdapter(commit) || slices.ContainsFunc(filesIn(c.snapshot(commit)), gguf.IsModel)
}

func (c cache) hasVocabulary(commit string) bool {
	return holdsVocabulary(func(name string) bool { return c.has(commit, name) })
}

// checksumOf returns the name of the blob that a snapshot's file links to, or "" if the
// file is no such link.
func (c cache) checksumOf(commit, name string) string {
	target, _ := os.Readlink(filepath.Join(c.snapshot(commit), name))
	return checksumPattern.FindString(filepath.Base(target))
}

// isSettled reports whether the hub has no companion to add to a snapshot, which
// another program may have filled only in part.
func (c cache) isSettled(commit string) bool {
	return !slices.ContainsFunc(companions(c.has(commit, modelfile.Tokenizer)), func(name string) bool { return !c.accountsFor(commit, name) })
}

func (c cache) accountsFor(commit, name string) bool {
	return c.has(commit, name) || isFile(c.absence(commit, name))
}

// markAbsent only saves a later request, so it may fail, as in a read-only cache.
func (c cache) markAbsent(commit, name string) {
	if path := c.absence(commit, name); !isFile(path) {
		_ = writeAtomically(path, strings.NewReader(""))
	}
}

func (c cache) writeRef(revision, commit string) error {
	return writeAtomically(c.ref(revision), strings.NewReader(commit))
}

// lock takes a blob's lock, calling waiting first if another holds it. On a file
// system without locks it goes ahead, and the checksum guards the blob.
func (c cache) lock(ctx context.Context, checksum string, waiting func()) (io.Closer, error) {
	if err := os.MkdirAll(c.locks, 0o777); err != nil {
		return nil, unwritable(err)
	}
	lock := newLock(filepath.Join(c.locks, checksum+".lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		waiting()
		_, err = lock.TryLockContext(ctx, lockInterval)
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, unwritable(err)
	}
	return lock, nil
}

const (
	repositoryLock = "stoic.lock"
	lockInterval   = 50 * time.Millisecond
)

func newLock(path string) *flock.Flock {
	return flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o664))
}

// holdForDownload keeps [Remove] away from the repository until it is closed. It holds
// nothing in a read-only cache, where nothing can be removed either.
func (c cache) holdForDownload(ctx context.Context) io.Closer {
	lock := newLock(filepath.Join(c.locks, repositoryLock))
	if os.MkdirAll(c.locks, 0o777) == nil {
		_, _ = lock.TryRLockContext(ctx, lockInterval)
	}
	return lock
}

// link puts a blob into a snapshot. Where there are no symbolic links, a fresh
// blob, which nothing else can refer to, is moved there, and any other is copied.
func (c cache) link(checksum, commit, name string, fresh bool) error {
	path := filepath.Join(c.snapshot(commit), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	_ = os.Remove(path) // a damaged file, or a link whose blob was deleted
	if c.symlink(filepath.Join(strings.Repeat("../", 2+strings.Count(name, "/")), "blobs", checksum), path) == nil {
		return nil
	}
	if fresh {
		return os.Rename(c.blob(checksum), path)
	}
	blob, err := os.Open(c.blob(checksum))
	if err != nil {
		return err
	}
	defer blob.Close()
	return writeAtomically(path, blob)
}

func writeAtomically(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	// Not os.CreateTemp, whose files are private: users may share a cache.
	file, err := os.Create(path + "." + rand.Text()[:8] + ".tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if _, err := io.Copy(file, content); err != nil {
		file.Close()
		return err
	}
	return publish(file, path)
}

// publish closes a file and renames it, once its content would survive a crash.
func publish(file *os.File, path string) error {
	if err := file.Sync(); err != nil {
		file.Close()
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func unwritable(err error) error {
	return fmt.Errorf("cannot write to the cache: %w; mend that, or name another folder with --download-dir or HF_HUB_CACHE", err)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
