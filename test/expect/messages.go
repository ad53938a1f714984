// Package expect holds the assertions that several end-to-end packages share.
package expect

import (
	"slices"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// Matching returns the messages that hold every part.
func Matching(messages []string, parts ...string) []string {
	return slices.DeleteFunc(slices.Clone(messages), func(message string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
}

// Message fails t unless one of the messages holds every part.
func Message(t cluster.T, messages []string, parts ...string) {
	t.Helper()
	if len(Matching(messages, parts...)) == 0 {
		t.Errorf("want a message with %q among:\n%.4000s", parts, strings.Join(messages, "\n"))
	}
}

// NoMessage fails t if one of the messages holds every part.
func NoMessage(t cluster.T, messages []string, parts ...string) {
	t.Helper()
	if found := Matching(messages, parts...); len(found) > 0 {
		t.Errorf("want no message with %q, got:\n%s", parts, strings.Join(found, "\n"))
	}
}
