package actions

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation/path"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/backup"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore"
)

// An operation ID is operations joined by commas, each "v1/<verb>/<a>[/<b>]".
// Velero stores it, so a later release must still read it.

func encode(verb string, arguments ...string) string {
	return "v1/" + verb + "/" + strings.Join(arguments, "/")
}

// decode returns an empty verb for what is no operation.
func decode(part string) (verb, a, b string) {
	fields := append(strings.Split(part, "/"), "")
	invalid := func(name string) bool { return len(path.IsValidPathSegmentName(name)) > 0 }
	if len(fields) < 4 || len(fields) > 5 || fields[0] != "v1" || fields[2] == "" || slices.ContainsFunc(fields, invalid) {
		return "", "", ""
	}
	return fields[1], fields[2], fields[3]
}

func backupOperationID(op backup.Operation) string {
	switch op := op.(type) {
	case backup.SnapshotOp:
		return encode("etcd-snapshot", op.ControlPlane, op.OperatorNamespace)
	case backup.VolumesOp:
		return encode("etcd-volumes", op.Namespace, op.Name)
	case backup.KeepOp:
		return encode("keep", op.Namespace, op.Name)
	}
	return ""
}

func parseBackupOperation(id string) (backup.Operation, error) {
	switch verb, a, b := decode(id); verb {
	case "etcd-snapshot":
		return backup.SnapshotOp{ControlPlane: a, OperatorNamespace: b}, nil
	case "etcd-volumes":
		return backup.VolumesOp{Namespace: a, Name: b}, nil
	case "keep":
		return backup.KeepOp{Namespace: a, Name: b}, nil
	}
	return nil, unknownOperation(id)
}

func restoreOperationID(ops []restore.Operation) string {
	parts := make([]string, len(ops))
	for i, op := range ops {
		switch op := op.(type) {
		case restore.ReleaseOp:
			parts[i] = encode("release", op.ControlPlane)
		case restore.IgnitedOp:
			parts[i] = encode("ignited", op.ControlPlane, op.Token)
		case restore.NamedOp:
			parts[i] = encode("named", op.Namespace)
		case restore.NodesOp:
			parts[i] = encode("nodes", op.ControlPlane)
		case restore.RepairEtcdOp:
			parts[i] = encode("repair-etcd", op.Namespace, op.Name)
		}
	}
	return strings.Join(parts, ",")
}

func parseRestoreOperations(id string) ([]restore.Operation, error) {
	var ops []restore.Operation
	for part := range strings.SplitSeq(id, ",") {
		switch verb, a, b := decode(part); verb {
		case "release":
			ops = append(ops, restore.ReleaseOp{ControlPlane: a})
		case "ignited":
			ops = append(ops, restore.IgnitedOp{ControlPlane: a, Token: b})
		case "named":
			ops = append(ops, restore.NamedOp{Namespace: a})
		case "nodes":
			ops = append(ops, restore.NodesOp{ControlPlane: a})
		case "repair-etcd":
			ops = append(ops, restore.RepairEtcdOp{Namespace: a, Name: b})
		default:
			return nil, unknownOperation(id)
		}
	}
	return ops, nil
}

func unknownOperation(id string) error {
	return fmt.Errorf("operation %q is not one that this plugin knows; if a newer version began it, install that version again", id)
}
