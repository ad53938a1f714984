package hypershift

// Snapshot describes a file that the plugin took from etcd itself: the
// database, followed by the database's SHA-256.
type Snapshot struct {
	Size int64 `json:"size"`
	// SHA256 is of the whole file, in hex, as sha256sum prints it.
	SHA256      string `json:"sha256"`
	Revision    int64  `json:"revision"`
	EtcdVersion string `json:"etcdVersion"`
	// Members is how many the sender counted in its cluster. It is not recorded.
	Members int `json:"-"`
}
