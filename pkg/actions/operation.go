package actions

import (
	"fmt"
	"strings"
	"time"

	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
)

// An operation ID is steps joined by commas, each "v1/<verb>/<a>/<b>". It must
// hold all that a poll needs, since each poll may be a new process, and Velero
// stores it, so a later release must still read it.
type step struct {
	verb string
	a, b string
}

const (
	// stepSnapshot awaits the etcd snapshot of control plane a, whose credential
	// is in namespace b.
	stepSnapshot = "etcd-snapshot"
	// stepKeep does nothing. It exists so that HostedCluster a/b can be an item
	// that Velero archives again while it finalizes.
	stepKeep = "keep"
	// stepRelease lifts the holds of control plane a.
	stepRelease = "release"
	// stepIgnited marks token Secret a/b as having served a node.
	stepIgnited = "ignited"
	// stepNamed checks the control planes that a Restore names for namespace a.
	stepNamed = "named"
)

func operationID(steps ...step) string {
	parts := make([]string, len(steps))
	for i, s := range steps {
		parts[i] = strings.TrimSuffix("v1/"+s.verb+"/"+s.a+"/"+s.b, "/")
	}
	return strings.Join(parts, ",")
}

func parseOperation(id string) ([]step, error) {
	var steps []step
	for part := range strings.SplitSeq(id, ",") {
		fields := append(strings.Split(part, "/"), "")
		if len(fields) < 4 || len(fields) > 5 || fields[0] != "v1" || fields[2] == "" {
			return nil, unknownOperation(id)
		}
		steps = append(steps, step{fields[1], fields[2], fields[3]})
	}
	return steps, nil
}

func unknownOperation(id string) error {
	return fmt.Errorf("operation %q is not one that this plugin knows; if a newer version began it, install that version again", id)
}

// pending reports an operation as still running. A passing fault is reported
// this way too: an error from Progress would fail the operation for good.
func pending(why string) velero.OperationProgress {
	return velero.OperationProgress{NTotal: 1, Description: why, Updated: time.Now()}
}

// finished reports an operation's end, with its failures if there are any.
func finished(what string, failures ...string) velero.OperationProgress {
	return velero.OperationProgress{
		Completed: true, NCompleted: 1, NTotal: 1, Description: what, Err: strings.Join(failures, "\n"), Updated: time.Now(),
	}
}
