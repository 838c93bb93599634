package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/stoic-llm/stoic/models/gguf"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// verify returns errChecksum unless content has that SHA-256, or that SHA-1 as a blob of git's.
func verify(ctx context.Context, content *io.SectionReader, checksum string) error {
	sum := sha256.New()
	if len(checksum) == hex.EncodedLen(sha1.Size) {
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", content.Size())
	}
	const stretch = 64 << 20 // between checks for cancellation
	for offset, chunk := int64(0), make([]byte, chunkBytes); offset < content.Size(); offset += stretch {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(sum, io.NewSectionReader(content, offset, stretch), chunk); err != nil {
			return err
		}
	}
	if hex.EncodeToString(sum.Sum(nil)) != checksum {
		return errChecksum
	}
	return nil
}

// slowToHash is the size from which checking a file takes long enough to be announced.
const slowToHash = 1 << 30

// matches reports whether a file has a checksum. It hashes a sound file once in a pull.
func (p *pull) matches(ctx context.Context, path, checksum string) bool {
	real, err := filepath.EvalSymlinks(path)
	if err != nil || checksum == "" {
		return false
	}
	if known, _ := p.sound.Load(real); known == checksum {
		return true
	}
	file, err := os.Open(real)
	if err != nil {
		return false
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd) // after a failure, the checksum differs
	if size >= slowToHash {
		p.Logger.Info("checking a cached file against its checksum", "model", p.id, "file", filepath.Base(path))
	}
	if verify(ctx, io.NewSectionReader(file, 0, size), checksum) != nil {
		return false
	}
	p.sound.Store(real, checksum)
	return true
}

func (p *pull) isSound(ctx context.Context, commit, name, checksum string) bool {
	return p.matches(ctx, filepath.Join(p.cache.snapshot(commit), name), checksum)
}

// hasSound reports whether the snapshot has a file, which with Verify must match the name of its blob.
func (p *pull) hasSound(ctx context.Context, commit, name string) bool {
	return p.cache.has(commit, name) && (!p.Verify || p.isSound(ctx, commit, name, p.cache.checksumOf(commit, name)))
}

// findDamage names a file of a cached model that does not match the name of its blob, or
// returns "". A file that is not a link has no checksum until the hub gives one.
func (p *pull) findDamage(ctx context.Context, commit, held string) string {
	if !p.Verify || held == "" {
		return ""
	}
	dir := p.cache.snapshot(commit)
	names := append(companions(p.cache.has(commit, modelfile.Tokenizer)), configFile)
	if p.Adapter {
		names = adapterFiles
	} else if held != dir {
		first, _ := filepath.Rel(dir, held) // held lies in dir
		names = gguf.Shards(first)
		if projector := gguf.Projector(filesIn(dir), first); projector != "" {
			names = append(names, projector)
		}
	} else if !p.SkipWeights {
		shards, _ := readShardNames(filepath.Join(dir, indexFile)) // there may be no index
		names = slices.Concat(names, shards, []string{weightsFile, indexFile})
	}
	for _, name := range names {
		if checksum := p.cache.checksumOf(commit, name); checksum != "" && !p.isSound(ctx, commit, name, checksum) {
			return name
		}
	}
	return ""
}
