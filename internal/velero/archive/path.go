package archive

import (
	"path"
	"strings"
)

// maxPathBytes is PATH_MAX: Velero unpacks a backup to restore it.
const maxPathBytes = 4096

// rank orders the copies of one object. Velero writes each as
//
//	resources/RESOURCE[/VERSION]/namespaces/NAMESPACE/NAME.json
//	resources/RESOURCE[/VERSION]/cluster/NAME.json
//
// and restores the copy without a version.
type rank uint8

const (
	otherVersion rank = iota
	preferredVersion
	plain
)

type pathKind uint8

const (
	foreign     pathKind = iota // no part of a backup
	macOSFile                   // such as .DS_Store
	versionFile                 // metadata/version, which even an empty backup has
	object
)

type location struct {
	Key
	root string // the folders above resources/, if someone repacked the backup
	rank rank
}

func parsePath(name string) (location, pathKind) {
	if !strings.Contains(name, "/") {
		// Some Windows archivers. Elsewhere a backslash may be part of a name.
		name = strings.ReplaceAll(name, `\`, "/")
	}
	name = strings.TrimPrefix(path.Clean(name), "/")
	var buf [8]string
	parts := buf[:0]
	for part := range strings.SplitSeq(name, "/") {
		if part == "__MACOSX" || part == ".DS_Store" || strings.HasPrefix(part, "._") {
			return location{}, macOSFile
		}
		parts = append(parts, part)
	}
	if n := len(parts); n >= 2 && parts[n-2] == "metadata" && parts[n-1] == "version" {
		return location{root: strings.Join(parts[:n-2], "/")}, versionFile
	}
	for i, part := range parts {
		if part != "resources" {
			continue
		}
		if loc, ok := parseObject(parts[i+1:]); ok {
			loc.root = strings.Join(parts[:i], "/")
			return loc, object
		}
	}
	return location{}, foreign
}

// parseObject reads the part of a path below resources/.
func parseObject(parts []string) (location, bool) {
	// With "resources" for a version, the backup lies in a folder below one of that name.
	if len(parts) < 3 || parts[1] == "resources" {
		return location{}, false
	}
	name, isJSON := strings.CutSuffix(parts[len(parts)-1], ".json")
	loc := location{Key: Key{Resource: parts[0], Name: name}, rank: plain}
	scope := parts[1 : len(parts)-1]
	if scope[0] != "cluster" && scope[0] != "namespaces" {
		loc.rank = otherVersion
		if strings.HasSuffix(scope[0], "-preferredversion") {
			loc.rank = preferredVersion
		}
		scope = scope[1:]
	}
	switch {
	case len(scope) == 1 && scope[0] == "cluster":
	case len(scope) == 2 && scope[0] == "namespaces":
		loc.Namespace = scope[1]
	default:
		return location{}, false
	}
	return loc, isJSON && name != ""
}
