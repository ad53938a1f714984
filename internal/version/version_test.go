package version

import (
	"testing"
)

func TestLinkerVersionWins(t *testing.T) {
	t.Cleanup(func() { Version = "" })
	Version = "v1.2.3"
	if got := String(); got != "v1.2.3" {
		t.Errorf("String() = %q", got)
	}
}

// A test program has no module version.
func TestAnUnversionedBuildSaysSo(t *testing.T) {
	if got := String(); got != "devel" {
		t.Errorf("String() = %q", got)
	}
}
