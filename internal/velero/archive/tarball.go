package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

const (
	blockSize = 512
	// A server or a browser may compress a .tar.gz once more.
	maxGzipLayers = 2
	// tar pads to its blocking factor, which is 10 KiB unless someone raised it.
	maxPadding = 16 << 20

	howToGet = "get the backup's tarball with `velero backup download NAME`"
)

// Read streams a tarball, compressed or not. If it fails, the objects that
// were visited are not the whole backup.
func Read(in io.Reader, limits Limits, visit Visitor) (Summary, error) {
	stream, err := unwrap(in)
	if err != nil {
		return Summary{}, err
	}
	r := newReader(limits, nil)
	err = readAhead(visit, func(ahead Visitor) error {
		r.visit = ahead
		return r.tarball(stream)
	})
	if err != nil {
		return Summary{}, explain(err, len(r.seen))
	}
	return r.finish()
}

// unwrap goes by content and not by name: browsers unpack a download and
// leave it called .tar.gz.
func unwrap(in io.Reader) (io.Reader, error) {
	for layer := 0; ; layer++ {
		buffered := bufio.NewReaderSize(in, 128<<10)
		head, err := buffered.Peek(blockSize)
		if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a broken download, not an end
			return nil, explain(err, 0)
		}
		if !bytes.HasPrefix(head, []byte{0x1f, 0x8b}) {
			return buffered, notTar(head, layer > 0)
		}
		if layer == maxGzipLayers {
			return nil, fmt.Errorf("it is compressed more than %d times over: %w", maxGzipLayers, ErrLimit)
		}
		if in, err = gzip.NewReader(buffered); err != nil {
			return nil, explain(err, 0)
		}
	}
}

func (r *reader) tarball(stream io.Reader) error {
	tail := &tailReader{in: stream}
	entries := tar.NewReader(tail)
	for {
		header, err := entries.Next()
		if err == io.EOF {
			break
		}
		// Nothing is extracted, so a path that leaves its folder does no harm.
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := r.count(header.Name, header.Size); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			loc, isObject, err := r.locate(header.Name)
			if err == nil && isObject {
				err = r.object(loc, header.Size, entries)
			}
			if err != nil {
				return err
			}
		}
	}
	// archive/tar takes a cut between two entries for the end of the archive,
	// which is two blocks of zeros.
	if tail.zeros < 2*blockSize {
		return io.ErrUnexpectedEOF
	}
	// gzip compares its checksum only at the very end.
	_, err := io.Copy(io.Discard, io.LimitReader(stream, maxPadding))
	return err
}

// tailReader counts the bytes of the latest reads that gave nothing but zeros.
type tailReader struct {
	in    io.Reader
	zeros int
}

func (t *tailReader) Read(p []byte) (int, error) {
	n, err := t.in.Read(p)
	if bytes.Count(p[:n], []byte{0}) == n {
		t.zeros += n
	} else {
		t.zeros = 0
	}
	return n, err
}

func explain(err error, objects int) error {
	var corrupt flate.CorruptInputError
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("it is truncated: it breaks off after %d objects; download it again", objects)
	case errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), errors.Is(err, tar.ErrHeader),
		errors.As(err, &corrupt):
		return fmt.Errorf("it is damaged after %d objects (%w); download it again", objects, err)
	}
	return err
}

// notTar says what a file is, if its first block does not begin a tarball.
func notTar(head []byte, compressed bool) error {
	const magicAt = 257
	switch {
	case len(head) == 0:
		return errors.New("it is empty; " + howToGet)
	case len(head) > magicAt && bytes.HasPrefix(head[magicAt:], []byte("ustar")), len(bytes.Trim(head, "\x00")) == 0:
		return nil
	case len(head) > 20 && bytes.HasPrefix(head[16:], []byte{0xed, 0xda, 0x0c, 0xed}):
		return errors.New("it is an etcd snapshot, not a Velero backup: name the backup, and give this file to --snapshot")
	case len(head) < blockSize &&
		(bytes.Contains(head, []byte("metadata/version\x00")) || bytes.Contains(head, []byte(".json\x00"))):
		return explain(io.ErrUnexpectedEOF, 0)
	}
	for _, format := range []struct{ magic, name string }{
		{"PK\x03\x04", "zip"}, {"\x28\xb5\x2f\xfd", "zstd"}, {"\xfd7zXZ", "xz"}, {"BZh", "bzip2"}, {"7z\xbc\xaf", "7z"},
	} {
		if bytes.HasPrefix(head, []byte(format.magic)) {
			return fmt.Errorf("it is a %s file: unpack it, and name the tarball or the folder that comes out", format.name)
		}
	}
	what := "a file of an unknown kind"
	text := bytes.TrimSpace(bytes.TrimPrefix(head, []byte("\xef\xbb\xbf")))
	switch {
	case bytes.HasPrefix(text, []byte("<")):
		what = "XML or HTML, perhaps the error page of a failed download"
	case bytes.HasPrefix(text, []byte("{")), bytes.HasPrefix(text, []byte("[")):
		what = "JSON"
	case bytes.HasPrefix(text, []byte("time=")):
		what = "a log"
	case bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		what = "UTF-16 text, which is what PowerShell's > makes of any file"
	case utf8.Valid(head) && !bytes.Contains(head, []byte{0}):
		what = "text"
	}
	if compressed {
		what += " (compressed)"
	}
	return fmt.Errorf("it is not a tarball but %s; %s", what, howToGet)
}
