package verify

import (
	"cmp"
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// checkSigners looks behind the newest backups, which have a signer that HyperShift made anew too.
func (v *Verifier) checkSigners(ctx context.Context, s *state) {
	if v.Velero == nil || s.Held {
		return
	}
	v.backups = cmp.Or(v.backups, &kube.Once[[]velerov1.Backup]{})
	backups, err := v.backups.Get(func() ([]velerov1.Backup, error) { return v.Velero.List(ctx) })
	if err != nil {
		return // NodesNotChecked says that there is no backup to compare with
	}
	changed, err := check.History{Velero: v.Velero, Backups: backups, Of: s.View}.ChangedSigners(ctx)
	if err != nil {
		s.add(report.SignersNotChecked, s.ID, "may have other signers than it had: "+err.Error(), "run this again")
	}
	for _, signer := range changed {
		accident, _ := s.IsAccident(signer.Signer, metav1.NewTime(catalog.Started(signer.Backup)), false)
		s.addAll(signer.Finding(s.View, accident))
	}
}
