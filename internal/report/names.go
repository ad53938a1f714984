package report

import "github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"

// On appends a finding about one object.
func (f *Findings) On(code Code, id ordering.ID, message, remedy string) {
	f.Add(code, id.String(), message, remedy)
}
