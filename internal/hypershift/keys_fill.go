package hypershift

// Keys that last only while etcd's volumes are being filled from a snapshot.
const (
	// FillAnnotation, on a HostedCluster, says that its members are still to be
	// filled. It holds the backup's name.
	FillAnnotation = Prefix + "etcd-fill"
	// FillLabel is on the Pods that fill, on their Secret, and on a StatefulSet
	// or PersistentVolumeClaim that was made for them.
	FillLabel = Prefix + "etcd-fill"
)

// EtcdClassPath leads to the storage class of etcd's volumes, in a HostedCluster
// and in a HostedControlPlane.
var EtcdClassPath = []string{"spec", "etcd", "managed", "storage", "persistentVolume", "storageClassName"}
