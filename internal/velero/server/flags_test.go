package server

import (
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
)

func TestReadFlags(t *testing.T) {
	for args, want := range map[string]logrus.Level{
		"":                                       logrus.InfoLevel,
		"--features EnableCSI --log-level debug": logrus.DebugLevel,
		"--uploader-type kopia --disable-informer-cache --log-level=warn -v=3":            logrus.WarnLevel,
		"--features=EnableAPIGroupVersions --log-level=loud --plugin-dir /plugins server": logrus.InfoLevel,
	} {
		if got := ReadFlags(strings.Fields(args)).LogLevel; got != want {
			t.Errorf("%q: got level %s, want %s", args, got, want)
		}
	}
}
