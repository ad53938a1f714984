package hypershift

// Keys of this plugin that concern nodes. None may change its name or meaning.
const (
	// WaitForNodesAnnotation, on a Restore, overrides the setting waitForNodes.
	WaitForNodesAnnotation = Prefix + "wait-for-nodes"
	// AutoRepairAnnotation says who paused a MachineHealthCheck, and when.
	AutoRepairAnnotation = Prefix + "auto-repair-hold"
	// KeptAnnotation, in the archive only, marks a part of a KubeVirt node that
	// the backup holds whole.
	KeptAnnotation = Prefix + "kubevirt-node-kept"
)
