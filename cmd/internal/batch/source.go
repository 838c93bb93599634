package batch

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"github.com/stoic-llm/stoic/models/text"
)

const (
	gzipMagic     = "\x1f\x8b"
	byteOrderMark = "\uFEFF"
)

// source is UTF-8 that can be read many times, and at any place. It does not grow if its file does.
type source struct {
	name string
	*io.SectionReader
	io.Closer
	file os.FileInfo // of what was named, if that is a file
}

// openSource reads a path, or stdin for "-". A pipe, gzip or UTF-16 is first copied to a scratch file in dir.
func openSource(ctx context.Context, path string, stdin io.Reader, dir string) (*source, error) {
	if path == "-" {
		return spool(ctx, "standard input", stdin, dir)
	}
	file, err := os.Open(path)
	if err != nil && strings.Contains(path, "://") {
		return nil, fmt.Errorf("%s is a URL; download it, or pipe it in and give - as its name", path)
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	var start [2]byte
	_, _ = file.ReadAt(start[:], 0) // a short file is plain, and any fault will come again
	if magic := string(start[:]); info.Mode().IsRegular() && magic != gzipMagic && magic != "\xff\xfe" && magic != "\xfe\xff" {
		return &source{path, io.NewSectionReader(file, 0, info.Size()), file, info}, nil
	}
	defer file.Close()
	s, err := spool(ctx, path, file, dir)
	if err == nil {
		s.file = info
	}
	return s, err
}

func spool(ctx context.Context, name string, from io.Reader, dir string) (*source, error) {
	copied, err := newScratch(dir, 0)
	if err != nil {
		return nil, err
	}
	var size int64
	done := make(chan error, 1)
	go func() { // a read from a pipe cannot be cancelled
		var err error
		size, err = decode(copied, from)
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = copied.Close()
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	return &source{name: name, SectionReader: io.NewSectionReader(copied, 0, size), Closer: copied}, nil
}

func decode(to io.Writer, from io.Reader) (size int64, err error) {
	buffered := bufio.NewReader(from)
	from = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic {
		if from, err = gzip.NewReader(buffered); err != nil {
			return 0, err
		}
	}
	return io.Copy(to, text.NewReader(from))
}

// span is a run of a file's bytes.
type span struct{ Offset, Length int64 }

func (s span) read(file io.ReaderAt) ([]byte, error) {
	data := make([]byte, s.Length)
	_, err := file.ReadAt(data, s.Offset)
	return data, err
}

// line is one that is not blank, without the space around it.
type line struct {
	number int64 // from 1, blank lines included
	span
	// text is only the start of a line that is too long. The next line reuses its memory.
	text    []byte
	tooLong bool
	torn    bool // no line feed ends it
}

// lines holds little more than limit bytes of a line. It ends with any error.
func (s *source) lines(ctx context.Context, limit int) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		r := bufio.NewReaderSize(io.NewSectionReader(s, 0, s.Size()), 64<<10)
		var held []byte
		for number, offset := int64(1), int64(0); offset < s.Size(); number++ {
			l, err := line{number: number, span: span{Offset: offset}}, bufio.ErrBufferFull
			for held = held[:0]; errors.Is(err, bufio.ErrBufferFull); {
				var piece []byte
				piece, err = r.ReadSlice('\n')
				offset += int64(len(piece))
				if l.tooLong = offset-l.Offset > int64(limit); !l.tooLong || len(held) == 0 {
					held = append(held, piece...)
				}
			}
			if l.torn = errors.Is(err, io.EOF); l.torn && offset == s.Size() {
				err = nil
			} else if l.torn {
				err = errors.New("it has shrunk since it was opened")
			}
			if err != nil || ctx.Err() != nil {
				yield(line{}, errors.Join(ctx.Err(), wrap(err, "cannot read %s", s.name)))
				return
			}
			const space = " \t\r\n"
			rest := bytes.TrimLeft(held, space+byteOrderMark) // files that were joined keep a mark at each seam
			l.text = bytes.TrimRight(rest, space)
			l.span = span{l.Offset + int64(len(held)-len(rest)), int64(len(l.text))}
			if (len(l.text) > 0 || l.tooLong) && !yield(l, nil) {
				return
			}
		}
	}
}

// wrap says what was being done, unless err is nil.
func wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}
