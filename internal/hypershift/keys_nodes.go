package hypershift

// Keys of this plugin that concern nodes. None may change its name or meaning.
const (
	// WaitForNodesAnnotation, on a Restore, overrides the setting waitForNodes.
	WaitForNodesAnnotation = Prefix + "wait-for-nodes"
	// AutoRepairAnnotation says who paused a MachineHealthCheck, and when.
	AutoRepairAnnotation = Prefix + "auto-repair-hold"
	// KeptAnnotation, in the archive only, marks a part of a KubeVirt node that
	// is to be restored.
	KeptAnnotation = Prefix + "kubevirt-node-kept"
)

// The values of KeptAnnotation.
const (
	// KeptWithDisk is for a node whose root disk is in the backup.
	KeptWithDisk = "with-disk"
	// KeptWithoutVM is for a node whose VM runs on external infrastructure.
	KeptWithoutVM = "external"
)
