package version

import (
	"runtime/debug"
	"testing"
)

func TestLinkerVersionWins(t *testing.T) {
	t.Cleanup(func() { Version = "" })
	Version = "v1.2.3"
	if got := String(); got != "v1.2.3" {
		t.Errorf("String() = %q", got)
	}
}

func TestFromBuild(t *testing.T) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	for want, info := range map[string]debug.BuildInfo{
		"v0.3.0":                   {Main: debug.Module{Version: "v0.3.0"}, Settings: []debug.BuildSetting{commit}},
		"devel":                    {Main: debug.Module{Version: "(devel)"}},
		"devel-0123456789ab":       {Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "false"}}},
		"devel-0123456789ab+dirty": {Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "true"}}},
	} {
		if got := fromBuild(&info); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
