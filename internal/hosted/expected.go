package hosted

import (
	"maps"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Expectations returns, of an archived cluster, what its restore is held against:
// the objects whose loss no other object would show, and the digests of those
// whose content must be the backup's.
func (v *View) Expectations() map[ordering.ID]string {
	expected, exact := map[ordering.ID]string{}, v.EncryptionKeys()
	var present []ordering.ID
	for _, signer := range Signers {
		if id := v.InPlane(hypershift.Secrets, signer.Name); signer.role == rotatable {
			present = append(present, id)
		} else {
			exact = append(exact, id)
		}
	}
	for _, pool := range v.Pools {
		expected[v.PoolID(pool.GetName())] = ""
		if v.hadNodes(pool.GetName()) {
			exact = append(exact, v.hashedConfigMaps(pool)...)
		}
		if isPaused(pool) {
			token, userData := v.Secrets(pool)
			present = append(present, v.InPlane(hypershift.Secrets, token), v.InPlane(hypershift.Secrets, userData))
		}
	}
	for _, edge := range v.Graph.From(v.ID) {
		if edge.To.GroupResource == hypershift.Roles {
			present = append(present, edge.To)
		}
	}
	for _, id := range present {
		if v.Has(id) {
			expected[id] = ""
		}
	}
	for _, id := range exact {
		if v.Has(id) {
			expected[id] = v.Content(id).Digest
		}
	}
	for _, service := range v.All(hypershift.Services) {
		if hypershift.IsDialled(service) {
			expected[v.InPlane(hypershift.Services, service.GetName())] = ""
		}
	}
	return expected
}

// missingExpected finds what did not come back, and what Velero kept because it
// was there already. Keys and pools that are missing have rules of their own.
func (v *View) missingExpected(f *report.Findings) {
	for _, id := range slices.SortedFunc(maps.Keys(v.Expected), ordering.ID.Compare) {
		*f = append(*f, OtherContent(id, v.Expected[id], v.Content(id).Digest)...)
		switch {
		case v.Has(id) || isFound(*f, id):
		case id.GroupResource == hypershift.ConfigMaps:
			f.On(report.HashInputMissing, id, missingHashInput, v.ifMissing())
		case id.GroupResource == hypershift.Services:
			f.On(report.ServiceMissing, id, missingService, v.ifMissing())
		case id.GroupResource == hypershift.Roles:
			f.On(report.ReferenceMissing, id, "is missing, and without it the provider can bind no host", v.ifMissing())
		case id.GroupResource == hypershift.Secrets && v.Expected[id] == "":
			f.On(report.TokenMissing, id, "is missing, but the backup has it for a paused pool", v.ifMissing())
		}
	}
}

// OtherContent judges an object on the target by its digest in the Expectations.
func OtherContent(id ordering.ID, expected, digest string) report.Findings {
	if !differ(expected, digest) {
		return nil
	}
	harm := "the cluster needs the key that it had"
	if id.GroupResource == hypershift.ConfigMaps {
		harm = "with another config hash its nodes are replaced"
	}
	var f report.Findings
	f.On(report.ContentDiffers, id, "was there already, with other content than the backup's; "+harm, overwrite)
	return f
}
