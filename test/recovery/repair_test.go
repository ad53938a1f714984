//go:build e2e

package recovery

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// The control-plane operator, which makes the CAs anew and issues certificates, is modelled.
func TestRepairPutsBackWhatWasLostAndNothingElse(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: []fixture.Pool{
		{Name: "workers", Replicas: 2, AutoRepair: true}, {Name: "spare", Replicas: 0},
	}})
	hosted.AddSigners()
	sh, nodes := alone(t, hosted)
	model.KeepCertificates(t, sh.APIServer, hosted)
	manager := nodes.Manage(t, sh.APIServer, model.Options{})
	manager.AwaitNodes(t)
	secret := func(name string) *unstructured.Unstructured { return hosted.Get("Secret", name) }
	data := func(name string) (data map[string]string) {
		cluster.Eventually(t, func() error {
			live := sh.Live(t, secret(name))
			if live == nil {
				return errors.New("there is no Secret " + name)
			}
			data, _, _ = unstructured.NestedStringMap(live.Object, "data")
			return nil
		})
		return data
	}
	const ignitionCA, serving, sshKey = "ignition-server-ca-cert", "ignition-server-serving-cert", "hosted-ssh-key"
	signers, before := []string{"root-ca", "cluster-signer-ca", ignitionCA}, map[string]map[string]string{}
	for _, name := range append(signers, sshKey) {
		before[name] = data(name)
	}
	nextSecond()
	good := backUp(t, sh.Velero, sh.Velero, hosted)

	// Three CAs are deleted and made anew, a backup takes those, and the pull secret is rotated.
	nextSecond()
	for _, name := range append(signers, serving) {
		sh.Delete(t, secret(name))
		data(name)
	}
	wrong := data(ignitionCA)
	nextSecond()
	backUp(t, sh.Velero, sh.Velero, hosted)
	sh.Patch(t, secret(hosted.PullSecret), `{"stringData":{".dockerconfigjson":"{\"auths\":{\"rotated.example.com\":{}}}"}}`)
	rotated := data(hosted.PullSecret)
	sh.Delete(t, secret(sshKey), hosted.Get("NodePool", "spare"), hosted.Get("MachineDeployment", "spare"))

	sh.run(1, "verify "+key(hosted), "SignerMadeAnew", "repair "+key(hosted), good.Name)
	sh.run(0, "check --all -o prometheus --hosted-cluster "+key(hosted), `code="SignerChanged"`)
	repair := "repair " + key(hosted) + " --yes"
	plan := sh.run(0, repair+" --dry-run", "root-ca, made anew", sshKey+", missing", hosted.PullSecret+", differs", "spare, missing")
	for _, value := range slices.Concat(slices.Collect(maps.Values(wrong)), slices.Collect(maps.Values(before[sshKey]))) {
		if strings.Contains(plan, value[:20]) {
			t.Error("the plan shows a Secret's value")
		}
	}

	sh.killAt(repair, "having certificates issued again")
	sh.outcomes(0, repair, "an interrupted repair", "restarting the control plane")["hosted"].expect(t, "healthy")
	for name, want := range before {
		if !maps.Equal(data(name), want) {
			t.Errorf("Secret %s is not as it was", name)
		}
	}
	if !pki.Signed(before[ignitionCA]["tls.crt"], data(serving)) || !maps.Equal(data(hosted.PullSecret), rotated) ||
		sh.Live(t, hosted.Get("NodePool", "spare")) == nil {
		t.Error("the ignition server has a certificate of the wrong CA, the pull secret went back, or the pool did not")
	}
	sh.outcomes(0, repair)["hosted"].expect(t, "unchanged")

	// A Machine has been replaced since the backup, and Velero alone is asked to restore over the cluster.
	former := hosted.All("Machine")[0]
	sh.Delete(t, former)
	sh.awaitGone(former)
	manager.AwaitNodes(t)
	sh.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{
		BackupName: good.Name, IncludedResources: []string{"machines.cluster.x-k8s.io", "awsmachines.infrastructure.cluster.x-k8s.io"},
	}}).Expect(t, velerov1.RestorePhaseCompleted)
	if sh.Live(t, former) != nil || sh.Live(t, hosted.Get("AWSMachine", former.GetName())) != nil || len(nodes.Terminated()) != 1 {
		t.Errorf("Machine %s came back, or more than it was terminated: %v", former.GetName(), nodes.Terminated())
	}

	sh.outcomes(1, repair+" --undo")["hosted"].expect(t, "refused", "RepairReplacesNodes")
	sh.outcomes(1, repair+" --undo --allow-new-nodes", "an undo deletes no NodePool")["hosted"].expect(t, "unhealthy")
	if !maps.Equal(data(ignitionCA), wrong) || !pki.Signed(wrong["tls.crt"], data(serving)) || sh.Live(t, secret(sshKey)) != nil {
		t.Error("the undo did not bring back what the repair had replaced")
	}
}
