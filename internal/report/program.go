package report

import (
	"os"
	"path/filepath"
	"strings"
)

// Program returns the binary's name as help and remedies should spell it: the
// short one if that is how it was called, so that they can be pasted.
func Program() string {
	const short, long = "hcpdr", "velero-plugin-for-hypershift"
	if len(os.Args) > 0 && strings.HasPrefix(filepath.Base(os.Args[0]), short) {
		return short
	}
	return long
}

// HowToRemove follows the advice to remove a fenced copy.
func HowToRemove() string { return "as `" + Program() + " fence --help` describes" }
