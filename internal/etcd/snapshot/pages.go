package snapshot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	bolt "go.etcd.io/bbolt"
)

var errBrokenPages = fmt.Errorf("its database has broken pages: %w", ErrDamaged)

// The layout of a bbolt page. A header holds the page's number (8 bytes), its
// kind (2), its number of elements (2) and how many more pages it fills (4).
const (
	headerSize, elementSize = 16, 16
	branchPage, leafPage    = 1, 2
	// maxDepth is beyond any tree whose branches fork.
	maxDepth = 64
)

// pageChecker proves that each bucket is a sorted tree. bbolt cannot: on pages
// that form a cycle its cursor and its own Check never end, and on other faults
// Check panics in a goroutine, as it would in etcd.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	used     []bool
	buffers  [maxDepth][]byte
}

func checkPages(tx *bolt.Tx, file *io.SectionReader) error {
	pageSize := int64(tx.DB().Info().PageSize)
	if pageSize < sector || tx.Size() < 0 || tx.Size() > file.Size() {
		return fmt.Errorf("it is truncated, or %w", errBrokenPages)
	}
	c := &pageChecker{file: file, pageSize: uint64(pageSize), used: make([]bool, tx.Size()/pageSize)}
	if err := c.tree(uint64(tx.Cursor().Bucket().Root()), 0, nil, nil); err != nil {
		return err
	}
	// etcd nests no bucket in another.
	return tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error {
		switch {
		case bucket == nil:
			return errBrokenPages
		case bucket.Root() != 0:
			return c.tree(uint64(bucket.Root()), 0, nil, nil)
		case bucket.Stats().InlineBucketInuse == 0:
			// A small bucket lies inside its parent's page, and must be a leaf.
			return errBrokenPages
		}
		return nil
	})
}

// tree checks a page and all below it. Their keys must be at least low, and
// below high unless that is nil.
func (c *pageChecker) tree(number uint64, depth int, low, high []byte) error {
	page, err := c.claim(number, depth)
	if err != nil {
		return err
	}
	kind, count := binary.NativeEndian.Uint16(page[8:]), int(binary.NativeEndian.Uint16(page[10:]))
	mayBeEmpty := depth == 0 && kind == leafPage
	if kind != branchPage && kind != leafPage || count == 0 && !mayBeEmpty || headerSize+count*elementSize > len(page) {
		return errBrokenPages
	}
	// From the last element, so that each key bounds the one before it.
	for i := count - 1; i >= 0; i-- {
		element := page[headerSize+i*elementSize:]
		key := keyOf(element, kind)
		if key == nil || bytes.Compare(key, low) < 0 || high != nil && bytes.Compare(key, high) >= 0 {
			return errBrokenPages
		}
		if kind == branchPage {
			if err := c.tree(binary.NativeEndian.Uint64(element[8:]), depth+1, key, high); err != nil {
				return err
			}
		}
		high = key
	}
	return nil
}

// claim reads a page with those that continue it. None may have been met before.
func (c *pageChecker) claim(number uint64, depth int) ([]byte, error) {
	if depth == maxDepth || number >= uint64(len(c.used)) {
		return nil, errBrokenPages
	}
	page := slices.Grow(c.buffers[depth][:0], int(c.pageSize))[:c.pageSize]
	if _, err := c.file.ReadAt(page, int64(number*c.pageSize)); err != nil {
		return nil, err
	}
	more := uint64(binary.NativeEndian.Uint32(page[12:]))
	if binary.NativeEndian.Uint64(page) != number || number+more >= uint64(len(c.used)) {
		return nil, errBrokenPages
	}
	for n := number; n <= number+more; n++ {
		if c.used[n] {
			return nil, errBrokenPages
		}
		c.used[n] = true
	}
	page = slices.Grow(page, int(more*c.pageSize))[:(1+more)*c.pageSize]
	c.buffers[depth] = page
	if more == 0 {
		return page, nil
	}
	_, err := c.file.ReadAt(page[c.pageSize:], int64((number+1)*c.pageSize))
	return page, err
}

// keyOf returns nil for an element that leaves its page. A branch's element
// holds an offset, the key's length and a page number; a leaf's holds flags, an
// offset, the key's length and the value's.
func keyOf(element []byte, kind uint16) []byte {
	field := func(n int) uint64 { return uint64(binary.NativeEndian.Uint32(element[4*n:])) }
	offset, keyLength, valueLength := field(0), field(1), uint64(0)
	if kind == leafPage {
		offset, keyLength, valueLength = field(1), field(2), field(3)
	}
	if keyLength == 0 || offset+keyLength+valueLength > uint64(len(element)) {
		return nil
	}
	return element[offset : offset+keyLength]
}
