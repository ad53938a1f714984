package objectstore

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Key turns a snapshot URL, as HCPEtcdBackup reports it, into an object key.
// The URL reaches a restore in an annotation that users can write, so anything
// but a plain path inside this location's bucket and prefix is refused.
//
// HyperShift joins the URL without escaping, so nothing is decoded here: what
// is checked is, byte for byte, what is signed.
func (l *Location) Key(snapshotURL string) (string, error) {
	roots := l.backend.roots()
	for _, root := range roots {
		if key, ok := strings.CutPrefix(snapshotURL, root); ok {
			if err := l.checkKey(key); err != nil {
				return "", err
			}
			return key, nil
		}
	}
	return "", l.fail(fmt.Errorf("snapshot URL %q is not under %s%s; use the location that the snapshot was written to",
		printable(snapshotURL), roots[0], l.Prefix))
}

// SnapshotKey is Key for the snapshot of a backup, which is looked for in that backup's
// folder here. So a replica serves too, whatever its bucket and prefix are called.
func (l *Location) SnapshotKey(snapshotURL, backup string) (string, error) {
	name, inFolder := hypershift.SnapshotPath(snapshotURL, backup)
	if !inFolder {
		return l.Key(snapshotURL)
	}
	key := l.BackupFolder(backup) + "/" + name
	return key, l.checkKey(key)
}

func (l *Location) checkKey(key string) error {
	refuse := func(why string) error {
		return l.fail(fmt.Errorf("object key %q %s", printable(key), why))
	}
	if strings.ContainsAny(key, "?#") {
		return refuse("has a query or fragment; give the URL that HCPEtcdBackup reported, not a signed one")
	}
	if strings.ContainsAny(key, `%\`) || strings.ContainsFunc(key, unicode.IsControl) || !utf8.ValidString(key) {
		return refuse("has an escape, a backslash or an unprintable character; give a plain path")
	}
	for segment := range strings.SplitSeq(key, "/") {
		// Some servers drop a segment's trailing dots and spaces, or its ;parameters.
		name, _, _ := strings.Cut(segment, ";")
		if strings.Trim(name, ". ") == "" {
			return refuse("has an empty or dot segment; give a plain path")
		}
	}
	if l.Prefix != "" && !strings.HasPrefix(key, l.Prefix+"/") {
		return refuse(fmt.Sprintf("is outside the prefix %q; use the location that the object was written to", l.Prefix))
	}
	return nil
}

// printable cuts from a URL or key whatever could be a signature or password,
// also where it is escaped or the URL does not parse.
func printable(s string) string {
	if i := strings.IndexAny(s, "?#%&"); i >= 0 {
		s = s[:i] + "..."
	}
	if i := strings.LastIndex(s, "@"); i >= 0 {
		s = "..." + s[i:]
	}
	return s
}
