package report

import (
	"os"
	"path/filepath"
	"strings"
)

// Program returns the command as help and remedies should spell it: as it was
// called, so that they can be pasted. kubectl and oc find a plugin by its file's name.
func Program() string {
	if len(os.Args) > 0 {
		for _, typed := range []string{"hcpdr", "kubectl hcpdr", "oc hcpdr"} {
			if strings.HasPrefix(filepath.Base(os.Args[0]), strings.ReplaceAll(typed, " ", "-")) {
				return typed
			}
		}
	}
	return "velero-plugin-for-hypershift"
}

// HowToRemove follows the advice to remove a fenced copy.
func HowToRemove() string { return "with `" + Program() + " retire`" }
