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
	headerSize, elementSize, bucketSize = 16, 16, 16
	branchPage, leafPage                = 1, 2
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
	return c.tree(uint64(tx.Cursor().Bucket().Root()), place{holdsBuckets: true})
}

// place is where a page is in its tree.
type place struct {
	// depth counts from the top of the database.
	depth int
	// Its keys must be at least low, and below high unless that is nil.
	low, high []byte
	// holdsBuckets is for the top tree. etcd nests no bucket in another.
	holdsBuckets bool
}

func (c *pageChecker) tree(number uint64, at place) error {
	page, err := c.claim(number, at.depth)
	if err != nil {
		return err
	}
	return c.elements(page, at)
}

// elements checks a page's content, and all below it.
func (c *pageChecker) elements(page []byte, at place) (err error) {
	kind, count := kindOf(page), int(binary.NativeEndian.Uint16(page[10:]))
	// Only the top page of a tree has no lower bound, and only that may be empty.
	mayBeEmpty := at.low == nil && kind == leafPage
	if kind != branchPage && kind != leafPage || count == 0 && !mayBeEmpty || headerSize+count*elementSize > len(page) {
		return errBrokenPages
	}
	// From the last element, so that each key bounds the one before it.
	for i, high := count-1, at.high; i >= 0 && err == nil; i-- {
		element := page[headerSize+i*elementSize:]
		key, value := split(element, kind)
		if key == nil || bytes.Compare(key, at.low) < 0 || high != nil && bytes.Compare(key, high) >= 0 {
			return errBrokenPages
		}
		switch isBucket := binary.NativeEndian.Uint32(element)&1 == 1; {
		case kind == branchPage:
			err = c.tree(binary.NativeEndian.Uint64(element[8:]), place{at.depth + 1, key, high, at.holdsBuckets})
		case isBucket != at.holdsBuckets:
			err = errBrokenPages
		case isBucket:
			err = c.bucket(value, place{depth: at.depth + 1})
		}
		high = key
	}
	return err
}

// bucket takes a value that starts with the number of the bucket's top page. For
// a small bucket that is 0, and its one leaf follows in the value itself.
func (c *pageChecker) bucket(value []byte, at place) error {
	switch {
	case len(value) < bucketSize:
		return errBrokenPages
	case binary.NativeEndian.Uint64(value) != 0:
		return c.tree(binary.NativeEndian.Uint64(value), at)
	case len(value) < bucketSize+headerSize || kindOf(value[bucketSize:]) != leafPage:
		return errBrokenPages
	}
	return c.elements(value[bucketSize:], at)
}

func kindOf(page []byte) uint16 { return binary.NativeEndian.Uint16(page[8:]) }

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

// split returns no key for an element that leaves its page. A branch's element
// holds an offset, the key's length and a page number; a leaf's holds flags, an
// offset, the key's length and the value's.
func split(element []byte, kind uint16) (key, value []byte) {
	field := func(n int) uint64 { return uint64(binary.NativeEndian.Uint32(element[4*n:])) }
	offset, keyLength, valueLength := field(0), field(1), uint64(0)
	if kind == leafPage {
		offset, keyLength, valueLength = field(1), field(2), field(3)
	}
	if keyLength == 0 || offset+keyLength+valueLength > uint64(len(element)) {
		return nil, nil
	}
	return element[offset:][:keyLength], element[offset+keyLength:][:valueLength]
}
