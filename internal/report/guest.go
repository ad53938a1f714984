package report

// Guest is what a backup's etcd data holds, read without a server.
type Guest struct {
	// Source is "snapshot", "file" for --snapshot, or the PVC whose data is the newest.
	Source string `json:"source"`
	// SHA256 is that of a snapshot's whole file.
	SHA256      string `json:"sha256,omitempty"`
	Revision    int64  `json:"revision"`
	EtcdVersion string `json:"etcdVersion,omitempty"`
	// Version is the OpenShift release.
	Version    string `json:"version,omitempty"`
	Nodes      int    `json:"nodes"`
	Namespaces int    `json:"namespaces"`
	Workloads  int    `json:"workloads"`
	Secrets    int    `json:"secrets"`
}

// Rehearsal is what a real etcd and API server made of that data.
type Rehearsal struct {
	// Etcd and APIServer are the versions of the programs.
	Etcd      string `json:"etcd"`
	APIServer string `json:"kubeAPIServer"`
	// Served counts the objects that the API server listed, by resource.
	Served map[string]int `json:"served,omitempty"`
	// NotServed lists the APIs and resources that it could not.
	NotServed []string `json:"notServed,omitempty"`
	// Kubeconfig is a file that lasts as long as the rehearsal.
	Kubeconfig string   `json:"kubeconfig,omitempty"`
	Command    []string `json:"command,omitempty"`
	// ExitCode is the command's, or -1 if a signal ended it.
	ExitCode *int `json:"exitCode,omitempty"`
}
