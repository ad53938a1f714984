package report

// Code names a kind of finding. Scripts and alerts match on it, so a code is
// never renamed or reused. The docs describe each.
type Code string

// Area is a row of a cluster's table.
type Area string

// The areas of check and rehearse, then those of verify and of the commands that write.
const (
	AreaBackup    Area = "backup"
	AreaObjects   Area = "objects"
	AreaEtcd      Area = "etcd"
	AreaContent   Area = "content"
	AreaRisks     Area = "risks"
	AreaSnapshot  Area = "snapshot"
	AreaIdentity  Area = "identity"
	AreaTarget    Area = "target"
	AreaGuest     Area = "guest"
	AreaRehearsal Area = "rehearsal"

	AreaHolds        Area = "holds"
	AreaControlPlane Area = "control-plane"
	AreaIgnition     Area = "ignition"
	AreaAutoRepair   Area = "auto-repair"
	AreaNodes        Area = "nodes"
	AreaRecovery     Area = "recovery"
)

type class struct {
	severity Severity
	area     Area
}

var classes = map[Code]class{}

func define(code Code, severity Severity, area Area) Code {
	classes[code] = class{severity, area}
	return code
}

// Class returns the severity and the area of every finding with this code.
func (c Code) Class() (Severity, Area) { return classes[c].severity, classes[c].area }
