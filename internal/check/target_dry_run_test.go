package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// newOnTarget returns the findings that the target adds to the backup's own.
func (p *previewed) newOnTarget() report.Findings {
	own := p.check(Options{}).Clusters[0].Findings
	return slices.DeleteFunc(p.check(Options{Target: p.api.Client}).Clusters[0].Findings, func(f report.Finding) bool {
		return f.Code == report.ObjectExists || slices.Contains(own, f)
	})
}

func TestTheTargetsAnswerToADryRun(t *testing.T) {
	const proxy = "http://user:hunter2@proxy/?a=<b>&c=\"d\""
	invalid := apierrors.NewInvalid(schema.GroupKind{Group: hypershift.Group, Kind: "NodePool"}, "pool", field.ErrorList{
		field.Invalid(field.NewPath("spec", "proxy"), proxy, "is too long"),
		field.Invalid(field.NewPath("spec"), map[string]string{"proxy": proxy}, "is odd"),
	})
	denied := func(reason metav1.StatusReason, message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Reason: reason, Message: message}}
	}
	unknown := func(path string) error {
		return apierrors.NewBadRequest(fmt.Sprintf("strict decoding error: unknown field %q", path))
	}
	for name, tc := range map[string]struct {
		answers []error
		exists  bool
		want    string
	}{
		"accepted":             {},
		"there already":        {answers: []error{apierrors.NewAlreadyExists(hypershift.NodePools, "pool")}},
		"an unknown field":     {answers: []error{unknown("spec.proxy")}, want: "TargetDropsField"},
		"an unknown list":      {answers: []error{unknown("spec.config")}, want: "TargetDropsField"},
		"unknown, and empty":   {answers: []error{unknown("spec.prox")}},
		"invalid":              {answers: []error{invalid}, want: "TargetRefuses"},
		"unknown, and invalid": {answers: []error{unknown("spec.proxy"), invalid}, want: "TargetDropsField TargetRefuses"},
		"invalid, but there":   {answers: []error{invalid}, exists: true},
		"no rights": {want: "TargetNotChecked", answers: []error{
			apierrors.NewForbidden(hypershift.NodePools, "", errors.New(`User "reader" cannot create resource "nodepools"`))}},
		"a webhook wants the cluster": {want: "TargetNotChecked", answers: []error{
			denied(metav1.StatusReasonInvalid, `admission webhook "pools" denied the request: no HostedCluster uses `+proxy)}},
		"a webhook with side effects": {want: "TargetNotChecked", answers: []error{
			apierrors.NewBadRequest(`admission webhook "pools" does not support dry run`)}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPreviewed(t, fixture.Options{Pools: []fixture.Pool{{Replicas: 1}}})
			pool := p.All("NodePool")[0]
			p.set(pool, "spec.proxy", proxy)
			p.set(pool, "spec.prox.name", "")
			if tc.exists {
				p.create(pool)
			}
			p.api.DryRun = func(obj *unstructured.Unstructured) (err error) {
				if obj.Object["status"] != nil || obj.GetUID() != "" || obj.GetOwnerReferences() != nil || obj.GetKind() == "Secret" {
					t.Errorf("sent %v", obj)
				}
				if obj.GetKind() == "NodePool" && len(tc.answers) > 0 {
					err, tc.answers = tc.answers[0], tc.answers[1:]
				}
				return err
			}
			var got []string
			for _, finding := range p.newOnTarget() {
				if got = append(got, string(finding.Code)); strings.Contains(finding.Message, "hunter2") {
					t.Errorf("a password is in %s", finding)
				}
			}
			if strings.Join(got, " ") != tc.want {
				t.Errorf("got %v, want %s", got, tc.want)
			}
		})
	}
}

func TestADenialThatNoRestoredObjectCouldChangeIsARefusal(t *testing.T) {
	const (
		byWebhook = `admission webhook "rules" denied the request: no`
		byPolicy  = `ValidatingAdmissionPolicy 'rules' with binding 'rules' denied request: no`
	)
	for name, tc := range map[string]struct {
		kind, message         string
		hasNamespace, restore bool
		want                  report.Code
	}{
		"the cluster":                 {"HostedCluster", byWebhook, false, false, report.TargetRefuses},
		"a webhook that is down":      {"HostedCluster", `failed calling webhook "rules"`, true, false, report.TargetRefuses},
		"a webhook with side effects": {"HostedCluster", `webhook "rules" does not support dry run`, true, false, report.TargetNotChecked},
		"a restore may try":           {"HostedCluster", byWebhook, true, true, report.TargetNotChecked},
		"a pool, by a policy":         {"NodePool", byPolicy, true, false, report.TargetRefuses},
		"a pool in another namespace": {"NodePool", byPolicy, false, false, report.TargetNotChecked},
		"a pool, by a webhook":        {"NodePool", byWebhook, true, false, report.TargetNotChecked},
	} {
		p := newPreviewed(t, fixture.Options{Pools: []fixture.Pool{{Replicas: 1}}})
		if tc.hasNamespace {
			p.create(p.Get("Namespace", p.Namespace))
		}
		p.api.DryRun = func(obj *unstructured.Unstructured) error {
			if obj.GetKind() != tc.kind {
				return nil
			}
			return &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonForbidden, Message: tc.message}}
		}
		got := p.check(Options{Target: p.api.Client, VeleroLooksToo: tc.restore}).Clusters[0].Findings
		if !got.Has(tc.want) || got.Has(report.TargetRefuses) && got.Has(report.TargetNotChecked) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestOnlyANeededResourceStopsARestore(t *testing.T) {
	for kind, want := range map[string]report.Code{
		"apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport":                report.ObjectLeftOut,
		"apiVersion: notkubevirt.io/v1, kind: Scan":                              report.ObjectLeftOut,
		"apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: GCPMachine":       report.CRDMissing,
		"apiVersion: secrets-store.csi.x-k8s.io/v1, kind: SecretProviderBinding": report.CRDMissing,
	} {
		p := newPreviewed(t, fixture.Options{})
		p.Objects = append(p.Objects, p.parse("{"+kind+", metadata: {name: one, namespace: "+p.ControlPlaneNamespace+"}}"))
		if got := p.newOnTarget(); len(got) != 1 || got[0].Code != want {
			t.Errorf("%s: %v", kind, got)
		}
	}
}
