// Package archive streams the objects of a Velero backup. It extracts nothing
// and holds few objects at a time.
package archive

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// Limits bound what an archive may ask of the reader.
type Limits struct {
	EntryBytes int64 // one file
	TotalBytes int64 // all files together
	Entries    int   // files and folders
	PathDepth  int   // folders above a file
	JSONDepth  int   // objects and arrays inside one another
}

// DefaultLimits are far above real use: Velero writes each object twice, and a CRD
// nests less than 100 deep. An entry may be larger than etcd could store, as those of
// an aggregated API can be, so a visitor that parses one needs limits of its own.
func DefaultLimits() Limits {
	return Limits{EntryBytes: 32 << 20, TotalBytes: 32 << 30, Entries: 4_000_000, PathDepth: 32, JSONDepth: 1000}
}

// ErrLimit is wrapped by every refusal that a limit causes.
var ErrLimit = errors.New("no real backup comes near this limit")

// Key names an object by its path in the archive, as Velero's restore does.
type Key struct {
	Resource  string // plural.group, or the plural alone in the core group
	Namespace string
	Name      string
}

// Item is one object of a backup.
type Item struct {
	Key
	// JSON is a valid JSON object, or nil if the file holds anything else. It
	// is overwritten once the visitor returns.
	JSON []byte

	refusal *atomic.Pointer[error]
}

// Refuse stops the reading, which then fails with err. Items that were read ahead may still be visited.
func (i Item) Refuse(err error) { i.refusal.CompareAndSwap(nil, &err) }

// A Visitor receives each object. It is called for the same Key again only if
// a copy that differs and that Velero would prefer turns up: the last call wins.
type Visitor func(Item)

// Summary describes an archive that was read to its end.
type Summary struct {
	Objects int
	// VersionedOnly lists the objects that exist only in a per-version folder.
	// Velero restores those only with the feature EnableAPIGroupVersions.
	VersionedOnly []Key
}

// bestCopy is the rank of an object's best copy so far, below a hash of its
// content. A million objects need a million of these.
type bestCopy uint64

const rankBits = 2

func (c bestCopy) rank() rank                      { return rank(c % (1 << rankBits)) }
func (c bestCopy) sameContent(other bestCopy) bool { return c>>rankBits == other>>rankBits }

// reader holds what a tarball and a folder have in common.
type reader struct {
	limits        Limits
	visit         Visitor
	seed          maphash.Seed
	seen          map[uint64]bestCopy // by the hash of the Key
	versionedOnly map[Key]bool
	names         map[string]string
	buf           []byte
	entries       int
	total         int64
	root          string
	rooted        bool   // root is set; it may be empty
	other         string // the first file that is no part of a backup
	refusal       atomic.Pointer[error]
}

func newReader(limits Limits, visit Visitor) *reader {
	return &reader{limits: limits, visit: visit, seed: maphash.MakeSeed(), seen: map[uint64]bestCopy{},
		versionedOnly: map[Key]bool{}, names: map[string]string{}}
}

// count charges one entry to the limits, before any of its content is read.
func (r *reader) count(name string, size int64) error {
	r.entries++
	r.total += min(size, r.limits.EntryBytes)
	switch refusal := r.refusal.Load(); {
	case refusal != nil:
		return *refusal
	case r.entries > r.limits.Entries:
		return fmt.Errorf("it has more than %d entries: %w", r.limits.Entries, ErrLimit)
	case size > r.limits.EntryBytes:
		return fmt.Errorf("entry %.200q has %d bytes, more than %d: %w", name, size, r.limits.EntryBytes, ErrLimit)
	case r.total > r.limits.TotalBytes:
		return fmt.Errorf("it unpacks to more than %d bytes: %w", r.limits.TotalBytes, ErrLimit)
	case strings.Count(name, "/") > r.limits.PathDepth:
		return fmt.Errorf("entry %.200q is more than %d folders deep: %w", name, r.limits.PathDepth, ErrLimit)
	case len(name) > maxPathBytes:
		return fmt.Errorf("entry %.200q has a path of more than %d bytes: %w", name, maxPathBytes, ErrLimit)
	}
	return nil
}

// locate reports whether a file is an object of the backup, and which.
func (r *reader) locate(name string) (location, bool, error) {
	loc, kind := parsePath(name)
	switch kind {
	case macOSFile:
		return loc, false, nil
	case foreign:
		if r.other == "" {
			r.other = name
		}
		return loc, false, nil
	}
	if r.rooted && loc.root != r.root {
		return loc, false, fmt.Errorf("it holds more than one backup, in %q and %q: name one of them", "./"+r.root,
			"./"+loc.root)
	}
	r.root, r.rooted = loc.root, true
	return loc, kind == object, nil
}

// object reads one copy of an object and hands it on, unless it adds nothing.
func (r *reader) object(loc location, size int64, content io.Reader) error {
	hashed := maphash.Comparable(r.seed, loc.Key)
	before, known := r.seen[hashed]
	if known && loc.rank < before.rank() {
		return nil
	}
	r.buf = slices.Grow(r.buf[:0], int(size))[:size]
	if _, err := io.ReadFull(content, r.buf); err != nil {
		return err
	}
	// The parts of a path share its memory, which would stay alive with them.
	key := Key{r.intern(loc.Resource), r.intern(loc.Namespace), strings.Clone(loc.Name)}
	now := bestCopy(maphash.Bytes(r.seed, r.buf)<<rankBits | uint64(loc.rank))
	r.seen[hashed] = now
	if loc.rank == plain {
		delete(r.versionedOnly, key)
	} else {
		r.versionedOnly[key] = true
	}
	if known && now.sameContent(before) {
		return nil
	}
	if tooDeep(r.buf, r.limits.JSONDepth) {
		return fmt.Errorf("%s %q nests more than %d deep: %w", key.Resource, key.Name, r.limits.JSONDepth, ErrLimit)
	}
	item := Item{Key: key, refusal: &r.refusal}
	if bytes.HasPrefix(bytes.TrimSpace(r.buf), []byte("{")) && gjson.ValidBytes(r.buf) {
		item.JSON = r.buf
	}
	r.visit(item)
	return nil
}

func (r *reader) intern(s string) string {
	kept, ok := r.names[s]
	if !ok {
		kept = strings.Clone(s)
		r.names[kept] = kept
	}
	return kept
}

func (r *reader) finish() (Summary, error) {
	if refusal := r.refusal.Load(); refusal != nil {
		return Summary{}, *refusal
	}
	if !r.rooted {
		if r.other == "" {
			return Summary{}, errors.New("it holds no files, so it is not a Velero backup")
		}
		return Summary{}, fmt.Errorf(
			"it is not a Velero backup: it holds %.200q, but no resources/ folder of objects; %s", r.other, howToGet)
	}
	summary := Summary{Objects: len(r.seen), VersionedOnly: slices.Collect(maps.Keys(r.versionedOnly))}
	slices.SortFunc(summary.VersionedOnly, func(a, b Key) int {
		return slices.Compare([]string{a.Resource, a.Namespace, a.Name}, []string{b.Resource, b.Namespace, b.Name})
	})
	return summary, nil
}

// tooDeep runs before any parser, since those recurse.
func tooDeep(data []byte, limit int) bool {
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= limit {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			if depth++; depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}
