package report

// Code names a kind of finding. Scripts and alerts match on it, so a code is
// never renamed or reused. docs/commands.md describes each.
type Code string

// Findings of check.
const (
	NoHostedCluster       Code = "NoHostedCluster"
	BackupUnusable        Code = "BackupUnusable"
	BackupPartiallyFailed Code = "BackupPartiallyFailed"
	BackupExpiring        Code = "BackupExpiring"
	BackupNotChecked      Code = "BackupNotChecked"
	OtherObjectUnreadable Code = "OtherObjectUnreadable"
	VersionedOnly         Code = "VersionedOnly"
	Neighbour             Code = "Neighbour"

	ReferenceMissing         Code = "ReferenceMissing"
	OptionalReferenceMissing Code = "OptionalReferenceMissing"
	ControlPlaneMissing      Code = "ControlPlaneMissing"
	SigningKeyMissing        Code = "SigningKeyMissing"
	NodePoolMissing          Code = "NodePoolMissing"
	TokenMissing             Code = "TokenMissing"
	MachinesMissing          Code = "MachinesMissing"
	InfrastructureMissing    Code = "InfrastructureMissing"
	HashInputMissing         Code = "HashInputMissing"
	HashInputsNotChecked     Code = "HashInputsNotChecked"
	ObjectUnreadable         Code = "ObjectUnreadable"

	EtcdDataMissing      Code = "EtcdDataMissing"
	EtcdDataPartial      Code = "EtcdDataPartial"
	EtcdSnapshotDeleted  Code = "EtcdSnapshotDeleted"
	EtcdSnapshotShared   Code = "EtcdSnapshotShared"
	EtcdSnapshotUnusable Code = "EtcdSnapshotUnusable"
	EtcdSplitBrainRisk   Code = "EtcdSplitBrainRisk"
	EtcdNotChecked       Code = "EtcdNotChecked"

	KubeconfigInvalid   Code = "KubeconfigInvalid"
	CertificateInvalid  Code = "CertificateInvalid"
	CertificateExpired  Code = "CertificateExpired"
	CredentialRenewable Code = "CredentialRenewable"

	PoolRollingOut      Code = "PoolRollingOut"
	APIHostnameNotFixed Code = "APIHostnameNotFixed"
	EtcdBudgetMissing   Code = "EtcdBudgetMissing"
	TakenDuringRestore  Code = "TakenDuringRestore"

	SnapshotDamaged      Code = "SnapshotDamaged"
	EncryptionKeyWrong   Code = "EncryptionKeyWrong"
	SnapshotNotChecked   Code = "SnapshotNotChecked"
	EncryptionNotChecked Code = "EncryptionNotChecked"

	CRDMissing           Code = "CRDMissing"
	ImmutableConflict    Code = "ImmutableConflict"
	EtcdVolumeLeftover   Code = "EtcdVolumeLeftover"
	NamespaceTerminating Code = "NamespaceTerminating"
	ObjectExists         Code = "ObjectExists"
	NeighbourLeftAlone   Code = "NeighbourLeftAlone"
	TargetNotChecked     Code = "TargetNotChecked"

	NoRestorableBackup  Code = "NoRestorableBackup"
	BackupTooOld        Code = "BackupTooOld"
	BackupNotRestorable Code = "BackupNotRestorable"
	BackupUnreadable    Code = "BackupUnreadable"
)

// Findings of verify.
const (
	RestoreRunning          Code = "RestoreRunning"
	HoldLeft                Code = "HoldLeft"
	ShieldLeft              Code = "ShieldLeft"
	PauseLeft               Code = "PauseLeft"
	ClusterPaused           Code = "ClusterPaused"
	FixRefused              Code = "FixRefused"
	EtcdNoQuorum            Code = "EtcdNoQuorum"
	EtcdMemberDown          Code = "EtcdMemberDown"
	QuorumNotChecked        Code = "QuorumNotChecked"
	ClusterMissing          Code = "ClusterMissing"
	ControlPlaneUnavailable Code = "ControlPlaneUnavailable"
	IgnitionNotReached      Code = "IgnitionNotReached"
	HealthCheckMissing      Code = "HealthCheckMissing"
	PoolNotRestored         Code = "PoolNotRestored"
	ConfigHashChanged       Code = "ConfigHashChanged"
	HashInputChanged        Code = "HashInputChanged"
	MachinesReplaced        Code = "MachinesReplaced"
	MachinesAdded           Code = "MachinesAdded"
	NodesNotChecked         Code = "NodesNotChecked"
)

// Area is a row of a cluster's table.
type Area string

// The areas of check, then those that only verify has.
const (
	AreaBackup   Area = "backup"
	AreaObjects  Area = "objects"
	AreaEtcd     Area = "etcd"
	AreaContent  Area = "content"
	AreaRisks    Area = "risks"
	AreaSnapshot Area = "snapshot"
	AreaTarget   Area = "target"

	AreaHolds        Area = "holds"
	AreaControlPlane Area = "control-plane"
	AreaIgnition     Area = "ignition"
	AreaAutoRepair   Area = "auto-repair"
	AreaNodes        Area = "nodes"
)

// Class returns the severity and the area of every finding with this code.
func (c Code) Class() (Severity, Area) {
	switch c {
	case NoHostedCluster, BackupUnusable, NoRestorableBackup, BackupTooOld:
		return Error, AreaBackup
	case BackupPartiallyFailed, BackupExpiring, OtherObjectUnreadable, VersionedOnly, BackupNotRestorable, BackupUnreadable:
		return Warning, AreaBackup
	case BackupNotChecked:
		return NotChecked, AreaBackup
	case Neighbour:
		return Info, AreaBackup
	case ReferenceMissing, ControlPlaneMissing, SigningKeyMissing, NodePoolMissing, TokenMissing, MachinesMissing,
		InfrastructureMissing, HashInputMissing, ObjectUnreadable:
		return Error, AreaObjects
	case OptionalReferenceMissing:
		return Warning, AreaObjects
	case HashInputsNotChecked:
		return NotChecked, AreaObjects
	case EtcdDataMissing, EtcdSnapshotDeleted, EtcdSnapshotShared, EtcdSnapshotUnusable, EtcdNoQuorum:
		return Error, AreaEtcd
	case EtcdDataPartial, EtcdMemberDown, EtcdSplitBrainRisk:
		return Warning, AreaEtcd
	case EtcdNotChecked, QuorumNotChecked:
		return NotChecked, AreaEtcd
	case KubeconfigInvalid, CertificateInvalid, CertificateExpired:
		return Error, AreaContent
	case CredentialRenewable:
		return Warning, AreaContent
	case PoolRollingOut, APIHostnameNotFixed, EtcdBudgetMissing, TakenDuringRestore:
		return Warning, AreaRisks
	case SnapshotDamaged, EncryptionKeyWrong:
		return Error, AreaSnapshot
	case SnapshotNotChecked, EncryptionNotChecked:
		return NotChecked, AreaSnapshot
	case CRDMissing, ImmutableConflict, EtcdVolumeLeftover, NamespaceTerminating:
		return Error, AreaTarget
	case ObjectExists:
		return Warning, AreaTarget
	case NeighbourLeftAlone:
		return Info, AreaTarget
	case TargetNotChecked:
		return NotChecked, AreaTarget
	case RestoreRunning, HoldLeft, ShieldLeft, PauseLeft, FixRefused:
		return Error, AreaHolds
	case ClusterPaused:
		return Warning, AreaHolds
	case ClusterMissing, ControlPlaneUnavailable:
		return Error, AreaControlPlane
	case IgnitionNotReached:
		return Error, AreaIgnition
	case HealthCheckMissing:
		return Error, AreaAutoRepair
	case PoolNotRestored, ConfigHashChanged, MachinesReplaced:
		return Error, AreaNodes
	case HashInputChanged, MachinesAdded:
		return Warning, AreaNodes
	case NodesNotChecked:
		return NotChecked, AreaNodes
	}
	return Error, ""
}
