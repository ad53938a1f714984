package server

import (
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
)

func TestReadFlags(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for args, want := range map[string]struct {
		level logrus.Level
		csi   bool
	}{
		"":                                       {logrus.InfoLevel, false},
		"--log-level debug --features EnableCSI": {logrus.DebugLevel, true},
		"--uploader-type kopia --disable-informer-cache --features=A,EnableCSI -v=3":      {logrus.InfoLevel, true},
		"--features=EnableAPIGroupVersions --log-level=loud --plugin-dir /plugins server": {logrus.InfoLevel, false},
	} {
		if f := ReadFlags(strings.Fields(args)); f.LogLevel != want.level || f.CSI() != want.csi {
			t.Errorf("%q: got level %s and CSI %v, want %+v", args, f.LogLevel, f.CSI(), want)
		}
	}
}
