package hypershift

import "k8s.io/apimachinery/pkg/util/version"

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
