package hypershift

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// Minors returns the minor releases, such as "4.21", that a cluster runs, sorted:
// one, or more in mid-upgrade, or none if its status does not say.
func (c Cluster) Minors() []string {
	releases := []string{c.Release(), String(c.Unstructured, "status", "version", "desired", "version")}
	for _, update := range Objects(c.Unstructured, "status", "version", "history") { // newest first
		releases = append(releases, String(update, "version"))
		if String(update, "state") == "Completed" {
			break
		}
	}
	var minors []string
	for _, release := range releases {
		if v, err := version.ParseGeneric(release); err == nil {
			minors = append(minors, version.MajorMinor(v.Major(), v.Minor()).String())
		}
	}
	slices.Sort(minors)
	return slices.Compact(minors)
}
