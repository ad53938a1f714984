// Package scope reads the filters of a Backup or Restore, to tell the hosted
// clusters that it is for from their neighbours. It is pure.
package scope

import (
	"slices"
	"strings"

	"github.com/gobwas/glob"
	"k8s.io/apimachinery/pkg/types"
)

// Namespaces is a namespace filter as Velero reads it: names or globs, where
// an empty Include is everything and Exclude wins.
type Namespaces struct{ Include, Exclude []string }

// Selects reports whether the filter lets the namespace through.
func (n Namespaces) Selects(namespace string) bool {
	return !n.Excludes(namespace) && (len(n.Include) == 0 || matchesAny(n.Include, namespace))
}

// Excludes reports whether the user left the namespace out explicitly.
func (n Namespaces) Excludes(namespace string) bool { return matchesAny(n.Exclude, namespace) }

// Names reports whether an entry other than "*" selects the namespace.
func (n Namespaces) Names(namespace string) bool {
	return len(n.Include) > 0 && !slices.Contains(n.Include, "*") && n.Selects(namespace)
}

// ControlPlanesOf returns the entries that, by their spelling alone, can name
// the control plane of a HostedCluster in the shared namespace.
func (n Namespaces) ControlPlanesOf(shared string) []string {
	var entries []string
	for _, entry := range n.Include {
		fixed := fixedPrefix(entry)
		if strings.HasPrefix(fixed, shared+"-") || (IsGlob(entry) && entry != "*" && strings.HasPrefix(shared+"-", fixed)) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// PassesOver reports whether the filter names control planes of the shared
// namespace, but not this one, which makes its cluster a neighbour.
func (n Namespaces) PassesOver(shared, controlPlane string) bool {
	return len(n.ControlPlanesOf(shared)) > 0 && !matchesAny(n.Include, controlPlane)
}

// LeavesOut reports whether the filter excludes a control plane or passes it over.
func (n Namespaces) LeavesOut(shared, controlPlane string) bool {
	return n.Excludes(controlPlane) || n.PassesOver(shared, controlPlane)
}

// SharedNamespacesOf returns the selected namespaces that could hold the
// HostedCluster of a control plane, for objects that name only the latter.
func (n Namespaces) SharedNamespacesOf(controlPlane string) []string {
	var shared []string
	for i, c := range controlPlane {
		if c == '-' && n.Selects(controlPlane[:i]) {
			shared = append(shared, controlPlane[:i])
		}
	}
	return shared
}

// FirstControlPlane returns the first entry that is spelled as the control
// plane of another entry, or "". Upstream's plugin takes one etcd snapshot for
// a whole backup, of that cluster.
func (n Namespaces) FirstControlPlane() string {
	for _, entry := range n.Include {
		if !IsGlob(entry) && len(n.SharedNamespacesOf(entry)) > 0 {
			return entry
		}
	}
	return ""
}

// SpelledClusters returns the clusters both of whose namespaces are named.
func (n Namespaces) SpelledClusters() (names []types.NamespacedName) {
	for _, shared := range n.Include {
		for _, entry := range n.ControlPlanesOf(shared) {
			if name, ok := strings.CutPrefix(entry, shared+"-"); ok && !IsGlob(entry) {
				names = append(names, types.NamespacedName{Namespace: shared, Name: name})
			}
		}
	}
	return names
}

// IsGlob reports whether an entry is a pattern rather than a name.
func IsGlob(entry string) bool { return fixedPrefix(entry) != entry }

// Matches reports whether a name or glob selects name.
func Matches(entry, name string) bool {
	if !IsGlob(entry) {
		return entry == name
	}
	pattern, err := glob.Compile(entry)
	return err == nil && pattern.Match(name)
}

func matchesAny(entries []string, name string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool { return Matches(entry, name) })
}

func fixedPrefix(entry string) string {
	if i := strings.IndexAny(entry, "*?[{"); i >= 0 {
		return entry[:i]
	}
	return entry
}
