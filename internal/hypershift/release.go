package hypershift

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// Release returns the OpenShift version whose images the control plane runs, or
// "" if the status does not say.
func (c Cluster) Release() string {
	own := String(c.Unstructured, "status", "controlPlaneVersion", "desired", "version")
	// With a release of its own, the control plane is not at the guest's version.
	if own != "" || String(c.Unstructured, "spec", "controlPlaneRelease", "image") != "" {
		return own
	}
	return String(c.Unstructured, "status", "version", "desired", "version")
}

// ReleaseBefore reports whether the control plane is known to be older than a
// minor version. A nightly build counts as its minor; a developer's 0.0.1 is unknown.
func (c Cluster) ReleaseBefore(major, minor uint) bool {
	release, err := version.ParseGeneric(c.Release())
	return err == nil && release.Major() > 0 && release.LessThan(version.MajorMinor(major, minor))
}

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
