package hypershift

// Keys that last only while etcd's volumes are being filled.
const (
	// FillAnnotation, on a HostedCluster, says that its members are still to be
	// filled. It holds the backup's name.
	FillAnnotation = Prefix + "etcd-fill"
	// FillLabel is on the Pods that fill, on their Secret, and on a StatefulSet
	// or PersistentVolumeClaim that was made for them.
	FillLabel = Prefix + "etcd-fill"

	// FillName names the Secret that has a fill's state.
	FillName = "etcd-fill"
	// AwaitsFilesAnnotation, on one of etcd's claims, says that Velero has yet to
	// finish copying a file-system backup into it.
	AwaitsFilesAnnotation = Prefix + "etcd-awaits-files"
)

// EtcdClassPath leads to the storage class of etcd's volumes, in a HostedCluster
// and in a HostedControlPlane.
var EtcdClassPath = []string{"spec", "etcd", "managed", "storage", "persistentVolume", "storageClassName"}
