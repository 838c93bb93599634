package batch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// syncInterval bounds what a power cut can lose. A kill loses nothing that was written.
const syncInterval = 5 * time.Second

// Output is where records go: a file, which it holds a lock on, or a stream, which can only be appended to.
type Output struct {
	name   string
	stream io.Writer // nil for a file

	path   string // has no links in it
	lock   *flock.Flock
	file   *os.File // nil until it exists
	size   int64
	synced time.Time
}

// OpenOutput changes and creates no output. The path "-" is stdout.
func OpenOutput(path string, stdout io.Writer) (*Output, error) {
	if path == "-" {
		return &Output{name: "standard output", stream: stdout}, nil
	}
	out := &Output{name: path, path: followLinks(path)}
	// A link such as /dev/stdout may lead to a file that has no name, and so cannot be replaced.
	named, _ := os.Stat(out.path)
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || !os.SameFile(info, named)) {
		out.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		out.stream = out.file
		return out, err
	}
	if filepath.Ext(path) == ".gz" {
		return nil, fmt.Errorf("%s would not be compressed; name it .jsonl, and compress it when it is complete", path)
	}
	if err := out.takeLock(); err != nil {
		return nil, err
	}
	if err := out.open(0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		_ = out.Close()
		return nil, err
	}
	return out, nil
}

// followLinks is filepath.EvalSymlinks for a file that need not exist yet. Opening the result shows any fault.
func followLinks(path string) string {
	const maxLinks = 255
	for range maxLinks {
		dir, name := filepath.Split(path)
		dir, err := filepath.EvalSymlinks(dir + ".")
		if err != nil {
			break
		}
		path = filepath.Join(dir, name)
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if path = target; !filepath.IsAbs(target) {
			path = dir + string(filepath.Separator) + target // Join would cancel a link against a .. that follows it
		}
	}
	return path
}

// beside names a hidden file that belongs to the output.
func (out *Output) beside(ending string) string {
	return filepath.Join(filepath.Dir(out.path), "."+filepath.Base(out.path)+ending)
}

// takeLock locks a file beside the output, since the output itself may be replaced.
func (out *Output) takeLock() error {
	for {
		lock := flock.New(out.beside(".lock"))
		switch locked, err := lock.TryLock(); {
		case err != nil:
			return fmt.Errorf("cannot write in the folder of %s: %w", out.name, cmp.Or(errors.Unwrap(err), err))
		case !locked:
			return fmt.Errorf("another run is writing %s; wait for it, or choose another output", out.name)
		}
		// A run that was ending may have removed the file after it was opened here.
		held, err := lock.Stat()
		if err != nil {
			return errors.Join(err, lock.Close())
		}
		if named, err := os.Stat(lock.Path()); err == nil && os.SameFile(held, named) {
			out.lock = lock
			return nil
		}
		_ = lock.Close()
	}
}

func (out *Output) open(flags int) error {
	file, err := os.OpenFile(out.path, os.O_RDWR|flags, 0o666)
	if err != nil {
		return err
	}
	out.file, out.synced = file, time.Now()
	out.size, err = file.Seek(0, io.SeekEnd)
	return err
}

// Dir is a folder for scratch files, or empty if the output has none. Unlike the temporary folder, it is seldom in memory.
func (out *Output) Dir() string {
	if out.stream != nil {
		return ""
	}
	return filepath.Dir(out.path)
}

// CheckApart refuses an output that is the input.
func (out *Output) CheckApart(in *Input) error {
	if info, err := out.file.Stat(); err == nil && os.SameFile(info, in.file) && out.stream == nil {
		return fmt.Errorf("the output %s is the input; give it a name of its own", out.name)
	}
	return nil
}

// Close gives up the lock.
func (out *Output) Close() error {
	if out.lock != nil {
		defer out.lock.Close()
		defer os.Remove(out.lock.Path())
	}
	if out.file == nil {
		return nil
	}
	return out.file.Close()
}

// written returns what the output holds, which for a stream is nothing.
func (out *Output) written() *source {
	return &source{name: out.name, SectionReader: io.NewSectionReader(out.file, 0, out.size)}
}

// cut ends the output after so many bytes, and then with a line feed unless it is empty. It creates the file if need be.
func (out *Output) cut(size int64) error {
	if out.stream != nil {
		return nil
	}
	if out.file == nil {
		return out.open(os.O_CREATE)
	}
	var end []byte
	if size > 0 {
		end = []byte("\n")
	}
	if size+int64(len(end)) == out.size {
		if rest, err := (span{size, out.size - size}).read(out.file); err != nil || bytes.Equal(rest, end) {
			return err
		}
	}
	if err := out.file.Truncate(size); err != nil {
		return out.failed(err)
	}
	out.size = size
	_, err := out.append(end)
	return err
}

// append writes a line, and returns where it lies, without its line feed.
func (out *Output) append(text []byte) (_ span, err error) {
	if out.stream != nil {
		_, err = out.stream.Write(text)
		return span{}, wrap(err, "cannot write %s", out.name)
	}
	if _, err = out.file.WriteAt(text, out.size); err != nil {
		_ = out.file.Truncate(out.size) // if that fails too, the next run drops the torn line
		return span{}, out.failed(err)
	}
	written := span{out.size, int64(len(text) - 1)}
	out.size += int64(len(text))
	if time.Since(out.synced) > syncInterval {
		err = out.sync()
	}
	return written, err
}

func (out *Output) sync() error {
	if out.stream != nil {
		return nil
	}
	out.synced = time.Now()
	return out.failed(out.file.Sync())
}

func (out *Output) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s: %w; its results are kept, so mend that and run the same command again", out.name, cmp.Or(errors.Unwrap(err), err))
}

// arrange makes the output hold just these records, in their order, and notes where they then lie.
// If it fails, the output is as it was, but records is of no more use.
func (out *Output) arrange(ctx context.Context, records *table[span]) error {
	if out.stream != nil {
		return nil
	}
	if arranged, err := out.isArranged(records); arranged || err != nil {
		return err
	}
	info, err := out.file.Stat()
	if err != nil {
		return err
	}
	sorted, err := os.OpenFile(out.beside(".sorted"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
	if err != nil {
		return out.failed(err)
	}
	defer os.Remove(sorted.Name())
	_ = sorted.Chmod(info.Mode().Perm()) // not every file system has modes
	if err := cmp.Or(out.copyRecords(ctx, sorted, records), sorted.Sync(), sorted.Close()); err != nil {
		return cmp.Or(ctx.Err(), out.failed(err))
	}
	// Windows replaces no file that is open.
	return out.failed(cmp.Or(out.file.Close(), os.Rename(sorted.Name(), out.path), out.open(0)))
}

func (out *Output) isArranged(records *table[span]) (bool, error) {
	next := int64(0)
	for number := range records.length {
		switch record, err := records.get(number); {
		case err != nil || record.Length > 0 && record.Offset != next:
			return false, err
		case record.Length > 0:
			next += record.Length + 1
		}
	}
	return next == out.size, nil
}

func (out *Output) copyRecords(ctx context.Context, to io.Writer, records *table[span]) error {
	buffered, next := bufio.NewWriterSize(to, 64<<10), int64(0)
	for number := range records.length {
		record, err := records.get(number)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if record.Length == 0 {
			continue
		}
		text, err := record.read(out.file)
		if err == nil {
			_, err = buffered.Write(text)
		}
		if err = cmp.Or(err, buffered.WriteByte('\n'), records.set(number, span{next, record.Length})); err != nil {
			return err
		}
		next += record.Length + 1
	}
	return buffered.Flush()
}
