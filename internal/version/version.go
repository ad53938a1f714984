// Package version says which build of the plugin is running.
package version

import (
	"cmp"
	"runtime/debug"
)

// Version is set by the linker in release and image builds.
var Version string

// String returns Version or, where the linker did not set it, the module's version as the Go
// toolchain recorded it. In a checkout that names the commit.
func String() string {
	if info, ok := debug.ReadBuildInfo(); Version == "" && ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(Version, "devel")
}
