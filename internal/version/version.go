// Package version says which build of the plugin is running.
package version

import "runtime/debug"

// Version is set by the linker in release and image builds.
var Version string

// String returns Version or, where the linker did not set it, what the Go
// toolchain recorded: the module's version, else the commit, else "devel".
func String() string {
	if Version != "" {
		return Version
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return unknown
	}
	return fromBuild(info)
}

const unknown = "devel"

func fromBuild(info *debug.BuildInfo) string {
	if v := info.Main.Version; v != "" && v != "(devel)" {
		return v
	}
	var commit, dirty string
	for _, s := range info.Settings {
		switch {
		case s.Key == "vcs.revision":
			commit = "-" + s.Value[:min(len(s.Value), 12)]
		case s.Key == "vcs.modified" && s.Value == "true":
			dirty = "+dirty"
		}
	}
	return unknown + commit + dirty
}
