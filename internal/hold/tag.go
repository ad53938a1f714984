package hold

import (
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Tag marks a HostedCluster as restored, at backup and at restore alike, so
// that either alone is enough.
func Tag(cluster *unstructured.Unstructured) {
	Undo(cluster)
	ForgetEarlierRestore(cluster)
	kube.Annotate(cluster, hypershift.RestoredAnnotation, "true")
}

// ForgetEarlierRestore drops what only an earlier backup or restore needed. A
// signed URL stays in the live spec for ever, long after it has expired.
func ForgetEarlierRestore(obj *unstructured.Unstructured) {
	unstructured.RemoveNestedField(obj.Object, hypershift.SnapshotURLPath...)
	kube.Unannotate(obj, hypershift.RecordAnnotation, hypershift.UpstreamSnapshotAnnotation,
		velerov1.MustIncludeAdditionalItemAnnotation)
}
