package recovery

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// The keys by which the command finds its own Restores again.
const (
	// restoreOfLabel is the cluster's control-plane namespace.
	restoreOfLabel = hypershift.Prefix + "restore-of"
	// poolAnnotation names the NodePool, if the Restore is for one.
	poolAnnotation = hypershift.Prefix + "node-pool"
)

// objectName returns a valid name, short enough for the labels that Velero
// copies it to, that depends on nothing but its arguments.
func objectName(readable string, n int, distinct ...string) string {
	readable = strings.TrimRight(fmt.Sprintf("%.45s", strings.ReplaceAll(readable, ".", "-")), "-")
	sum := sha256.Sum256([]byte(strings.Join(distinct, "\n")))
	return fmt.Sprintf("%s-%x-%d", readable, sum[:3], n)
}

// newRestore returns the Restore of one cluster. Two runs at once choose one
// name, so only one of them creates it. The name differs between management
// clusters, which keep their Restores' files in one bucket.
func (p *planner) newRestore(c *Cluster, backup *velerov1.Backup, namespaces []string) *velerov1.Restore {
	name := ""
	for n := 1; name == "" ||
		slices.ContainsFunc(p.restores, func(r velerov1.Restore) bool { return r.Name == name }); n++ {
		name = objectName(c.Name, n, p.here, c.Namespace, c.Name, backup.Name+p.Pool)
	}
	return &velerov1.Restore{
		TypeMeta: metav1.TypeMeta{APIVersion: velerov1.SchemeGroupVersion.String(), Kind: "Restore"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: backup.Namespace, Name: name,
			Labels:      map[string]string{restoreOfLabel: label.GetValidName(c.controlPlane())},
			Annotations: map[string]string{hypershift.ClustersAnnotation: c.key().String()},
		},
		Spec: velerov1.RestoreSpec{BackupName: backup.Name, IncludedNamespaces: namespaces, PreserveNodePorts: new(true)},
	}
}

// lastRestore returns the command's newest Restore of a cluster, or of one of
// its pools, or nil.
func (p *planner) lastRestore(c *Cluster, pool string) *velerov1.Restore {
	var last *velerov1.Restore
	for i := range p.restores {
		r := &p.restores[i]
		ours := r.Annotations[hypershift.ClustersAnnotation] == c.key().String() && r.Annotations[poolAnnotation] == pool
		// Creation times are whole seconds; of two in one second, the later has the higher number.
		if ours && r.DeletionTimestamp == nil && (last == nil || !r.CreationTimestamp.Before(&last.CreationTimestamp)) {
			last = r
		}
	}
	return last
}

// WriteYAML writes, as YAML documents, the Restores or the guest's objects that Run would create.
func (r *Result) WriteYAML(out io.Writer) error {
	for _, c := range r.Pending() {
		for _, manifest := range c.manifests {
			if err := report.WriteDocument(out, manifest.Object); err != nil {
				return err
			}
		}
		if c.resumed || c.restore == nil {
			continue
		}
		if err := report.WriteManifest(out, c.restore.TypeMeta, c.restore.ObjectMeta, c.restore.Spec); err != nil {
			return err
		}
	}
	return nil
}
