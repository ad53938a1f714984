//go:build e2e

package rehearsal

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

// undeleted spells the JSON names out again, since they are a promise.
type undeleted struct {
	Verdict      string
	Backup       struct{ Name string }
	Findings     []struct{ Code, Message string }
	GuestObjects []struct{ Namespace, Kind, Name, State, Action, Why string }
}

// objects returns, as KIND/NAME, those whose state or action is the given word.
func (u undeleted) objects(word string) string {
	var names []string
	for _, o := range u.GuestObjects {
		if kind, _, _ := strings.Cut(o.Kind, "."); o.State == word || o.Action == word {
			names = append(names, kind+"/"+o.Name)
		}
	}
	return strings.Join(names, " ")
}

// undeleter runs the command on one hosted cluster.
type undeleter struct {
	hosted *fixture.Cluster
	env    []string
}

func (u undeleter) run(t *testing.T, code int, line string) (stdout string) {
	t.Helper()
	stdout, stderr := newShell(t, u.env...).run(code, words("undelete "+u.hosted.Namespace+"/"+u.hosted.Name+" --timeout=2m "+line)...)
	for _, secret := range []string{guest.Password, base64.StdEncoding.EncodeToString([]byte(guest.Password))} {
		if strings.Contains(stderr, secret) || strings.Contains(stdout, secret) && !strings.Contains(line, "--show-secrets") {
			t.Error("the password is shown")
		}
	}
	return stdout
}

// finds fails the test unless the findings have exactly these codes.
func (u undeleter) finds(t *testing.T, code int, line string, want ...string) undeleted {
	t.Helper()
	var out struct{ Clusters []undeleted }
	cluster.Must(t, json.Unmarshal([]byte(u.run(t, code, "-o json "+line)), &out))
	var got []string
	for _, finding := range out.Clusters[0].Findings {
		got = append(got, finding.Code)
	}
	slices.Sort(got)
	same(t, "the codes", strings.Join(slices.Compact(got), " "), strings.Join(want, " "))
	return out.Clusters[0]
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.Fields(want), strings.Fields(got)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// The guest's API server, controller manager and etcd are real, and its Secrets are under AES-CBC.
// OpenShift's own API server does not run, and no disk stands behind a volume.
func TestUndeleteANamespace(t *testing.T) {
	t.Parallel()
	hosted := newHosted(t, 1)
	api, etcd := guest.Run(t, cluster.Source(t), hosted, "--feature-gates=HostnameOverride=true")
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Flags: []string{noRepositories}})
	backUp := func(t *testing.T) string {
		spec := hosted.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"] = "directSnapshot"
		return v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted).Name
	}
	create := func(t *testing.T, format string, args ...any) *unstructured.Unstructured {
		obj := documents(t, fmt.Sprintf(format, args...))[0]
		api.Create(t, obj)
		return obj
	}
	tills := guest.CRD("shop.example.com", "Till", "tills", "v1")
	tills.Spec.Scope = apiextensionsv1.NamespaceScoped
	api.Create(t, tills)
	u := undeleter{hosted, []string{"KUBECONFIG=" + v.Kubeconfig}}
	retail, outlet, kiosk := openShop(t, api, "retail"), openShop(t, api, "outlet"), openShop(t, api, "kiosk")
	api.Patch(t, kiosk.get("PersistentVolume", "kiosk-orders"), `{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`)
	depot := create(t, `{apiVersion: v1, kind: Namespace, metadata: {name: depot}}`)
	stock := create(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: depot, name: stock}}`)
	hours := create(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: depot, name: hours}, data: {open: "9"}}`)
	good := backUp(t)

	neighbour := create(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: written-since}}`)
	api.Patch(t, outlet.get("ConfigMap", "prices"), `{"data": {"tea": "4"}}`)
	*outlet.get("ConfigMap", "prices") = *api.Live(t, outlet.get("ConfigMap", "prices"))
	remove(t, api, retail.objects[0], kiosk.objects[0], stock)
	backUp(t)

	const everything = `Namespace/%s ConfigMap/prices Deployment/web Job/report PersistentVolumeClaim/orders Role/reader RoleBinding/reader
		Secret/database Secret/token Service/web ServiceAccount/web Till/main Till/spare`

	t.Run("--from-live, while the namespace still terminates", func(t *testing.T) {
		cluster.Must(t, api.Client.Delete(t.Context(), outlet.objects[0].DeepCopy()))
		got := u.finds(t, 0, "--guest-namespace outlet --from-live --yes")
		same(t, "created", got.objects("created"), fmt.Sprintf(everything, "outlet"))
		outlet.wantAsItWas(t)
	})

	t.Run("a backup from after a partial deletion is passed over", func(t *testing.T) {
		got := u.finds(t, 0, "--guest-namespace depot --yes", "BackupPassedOver")
		same(t, "the result", got.Backup.Name+" "+got.objects("created"), good+" ConfigMap/stock")
		same(t, "a second run", u.finds(t, 0, "--guest-namespace depot --yes", "BackupPassedOver").Verdict, "unchanged")
		u.finds(t, 1, "--guest-namespace kube-public --yes", "BackupPassedOver", "UndeleteRefused")
	})

	t.Run("--from-live undoes a bad apply", func(t *testing.T) {
		u.finds(t, 1, "--guest-namespace depot cm/hours --overwrite --from-live --yes", "UndeleteRefused")
		api.Patch(t, hours, `{"data": {"open": "never"}}`)
		api.Patch(t, hours, `{"data": {"open": "not ever"}}`)
		u.finds(t, 0, "--guest-namespace depot cm/hours --overwrite --from-live --yes")
		same(t, "the hours", text(api.Live(t, hours), "data", "open"), "9")
	})

	t.Run("what went just ahead of its namespace, and the default account's pull Secret", func(t *testing.T) {
		account := documents(t, `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: depot, name: default}}`)[0]
		// With an owner it comes late, so the controller is sure to have made its own by then.
		api.Patch(t, account, fmt.Sprintf(`{"imagePullSecrets": [{"name": "quay"}], "metadata": {"ownerReferences": [
			{"apiVersion": "v1", "kind": "ConfigMap", "name": "stock", "uid": %q}]}}`, api.Live(t, stock).GetUID()))
		remove(t, api, hours, depot)
		got := u.finds(t, 0, "--guest-namespace depot --from-live --yes")
		same(t, "created", got.objects("created"), "Namespace/depot ConfigMap/hours ConfigMap/stock ServiceAccount/default")
		same(t, "its pull Secrets", fmt.Sprint(api.Live(t, account).Object["imagePullSecrets"]), "[map[name:quay]]")
	})

	t.Run("--list", func(t *testing.T) {
		got := u.finds(t, 0, "--list --guest-namespace retail", "BackupPassedOver")
		same(t, "gone", got.objects("gone"), strings.Replace(fmt.Sprintf(everything, "retail"), "Job/", "Job/migrate Job/", 1))
		api.Patch(t, documents(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: web}}`)[0], `{"spec": {"replicas": 0}}`)
		got = u.finds(t, 0, "--list deploy --backup "+good)
		same(t, "the Deployments", fmt.Sprint(got.GuestObjects), fmt.Sprintf("[{kiosk %[1]s gone } {outlet %[1]s madeAgain } {retail %[1]s gone } {shop %[1]s changed }]", "Deployment.apps web"))
	})

	t.Run("the YAML has every field, and Secrets only if asked", func(t *testing.T) {
		printed := u.run(t, 0, "--guest-namespace retail --dry-run -o yaml")
		if !strings.Contains(printed, "hostnameOverride: counter") || !strings.Contains(printed, "serial: 9007199254740993") || strings.Contains(printed, "kind: Secret") {
			t.Error("the YAML lacks a field, or has a Secret")
		}
		for _, obj := range documents(t, u.run(t, 0, "--guest-namespace retail --dry-run -o yaml --show-secrets")) {
			if obj.GetName() == "database" && text(obj, "data", "password") != text(retail.get("Secret", "database"), "data", "password") {
				t.Error("the Secret is not the old one")
			}
			if obj.GetNamespace() != "" {
				obj.SetNamespace("kube-public")
			}
			if err := api.Client.Create(t.Context(), obj, client.DryRunAll); err != nil {
				t.Errorf("%s %s cannot be applied: %v", obj.GetKind(), obj.GetName(), err)
			}
		}
		if api.Live(t, retail.objects[0]) != nil {
			t.Error("a dry run has made the namespace")
		}
	})

	t.Run("from the newest backup that has it", func(t *testing.T) {
		got := u.finds(t, 0, "--guest-namespace retail --yes", "BackupPassedOver")
		same(t, "the result", got.Verdict+" "+got.Backup.Name+" "+got.objects("created"), "undeleted "+good+" "+fmt.Sprintf(everything, "retail"))
		retail.wantAsItWas(t)
		if live := api.Live(t, neighbour); live == nil || live.GetResourceVersion() != neighbour.GetResourceVersion() {
			t.Errorf("the other team's write is now %v", live)
		}
		same(t, "a second run", u.finds(t, 0, "--guest-namespace retail --yes --backup "+good).Verdict, "unchanged")
	})

	t.Run("a bad apply is undone only by name", func(t *testing.T) {
		prices, web := retail.get("ConfigMap", "prices"), retail.get("Deployment", "web")
		api.Patch(t, prices, `{"data": {"tea": "0"}}`)
		api.Patch(t, web, `{"spec": {"template": {"spec": {"hostnameOverride": null}}}}`)
		same(t, "left", u.finds(t, 0, "--guest-namespace retail -l tier=front --yes --backup "+good).objects("leave"), "ConfigMap/prices Service/web")
		same(t, "the price", text(api.Live(t, prices), "data", "tea"), "0")
		got := u.finds(t, 0, "--guest-namespace retail cm/prices deploy/web secrets --overwrite --yes --guest-kubeconfig "+api.Kubeconfig+" --backup "+good)
		same(t, "overwritten", got.objects("overwritten"), "ConfigMap/prices Deployment/web")
		same(t, "their fields", text(api.Live(t, prices), "data", "tea")+" "+text(api.Live(t, web), "spec", "template", "spec", "hostnameOverride"), "3 counter")
	})

	t.Run("a lost disk, a taken address, a refusal and a deleted CRD", func(t *testing.T) {
		remove(t, api, kiosk.get("PersistentVolume", "kiosk-orders"), documents(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: tills.shop.example.com}}`)[0])
		service := kiosk.get("Service", "web")
		create(t, `{apiVersion: v1, kind: Service, metadata: {namespace: default, name: squatter}, spec: {clusterIP: %s, ports: [{port: 1}]}}`, text(service, "spec", "clusterIP"))
		create(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: deny}, spec: {
			matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]},
			validations: [{expression: "object.metadata.name != 'prices'", message: no prices today}]}}`)
		binding := create(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: deny}, spec: {policyName: deny, validationActions: [Deny]}}`)
		awaitPolicy := func(denies bool) {
			cluster.Eventually(t, func() error {
				probe := documents(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: prices}}`)[0]
				if err := api.Client.Create(t.Context(), probe, client.DryRunAll); (err != nil) != denies {
					return fmt.Errorf("the policy lags: %w", err)
				}
				return nil
			})
		}
		awaitPolicy(true)
		got := u.finds(t, 1, "--guest-namespace kiosk --yes --backup "+good, "AddressChanged", "GuestRefused", "HeldBack", "OwnerGone", "UndeleteUnfinished", "VolumeLost")
		same(t, "the verdict, and what is refused", got.Verdict+" "+got.objects("refused"), "failed ConfigMap/prices")
		same(t, "left", got.objects("leave"), "Deployment/web Job/migrate PersistentVolumeClaim/orders Till/main Till/spare")
		if !strings.Contains(fmt.Sprint(got.Findings), "no prices today") {
			t.Error("the server's reason is not given")
		}
		if ports, _, _ := unstructured.NestedSlice(api.Live(t, service).Object, "spec", "ports"); !cmp.Equal(ports, service.Object["spec"].(map[string]any)["ports"]) {
			t.Errorf("the Service's ports were free, and are now %v", ports)
		}

		remove(t, api, binding)
		awaitPolicy(false)
		got = u.finds(t, 0, "--guest-namespace kiosk --allow-empty-volumes --yes --backup "+good, "VolumeEmpty")
		same(t, "created", got.objects("created"), "ConfigMap/prices Deployment/web PersistentVolumeClaim/orders Till/main Till/spare")
		if len(api.Live(t, kiosk.get("Secret", "database")).GetOwnerReferences()) != 1 {
			t.Error("the Secret of the first run has not got its owner")
		}
	})

	t.Run("another cluster, and a mistyped name", func(t *testing.T) {
		u.finds(t, 1, "--guest-namespace retail --yes --guest-kubeconfig "+cluster.Source(t).Kubeconfig, "GuestIsAnotherCluster")
		u.finds(t, 1, "--guest-namespace retial --yes", "BackupPassedOver", "UndeleteRefused")
		u.finds(t, 1, "--guest-namespace retial --yes --from-live", "UndeleteRefused")
	})

	// Velero's own uploader stores the member's folder, for the modelled node agent.
	t.Run("from a backup of etcd's volumes", func(t *testing.T) {
		lost := create(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: default, name: in-a-volume}, stringData: {a: b}}`)
		pretendToUpload(t, v)
		agent := documents(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: beside-etcd, labels: {name: node-agent, role: node-agent}},
			spec: {nodeName: %s, containers: [{name: node-agent, image: registry.example.com/velero/velero}]}}`, v.Namespace, etcd.Kubelet.Node))[0]
		v.Create(t, agent)
		v.Patch(t, agent, `{"status": {"phase": "Running"}}`)
		spec := hosted.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"], spec.Spec.DefaultVolumesToFsBackup = "volumeSnapshot", new(true)
		backup, volume := v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted), t.TempDir()
		etcd.Snapshot(t, "etcd-0") // which makes the member write out all that it has
		cluster.Must(t, os.CopyFS(filepath.Join(volume, "data"), os.DirFS(etcd.DataDir("etcd-0"))))
		replaceHandles(t, v, backup, "data-files-of-etcd-0", v.UploadVolumes(t, hosted.ControlPlaneNamespace, volume)[0])
		remove(t, api, lost)

		const line = "--guest-namespace default secret/in-a-volume --yes"
		u.finds(t, 1, line, "BackupNotRestorable", "SnapshotUnreadable") // without kopia, and no older backup is tried
		got := undeleter{hosted, append(u.env, "PATH="+cluster.KopiaDir(t))}.finds(t, 0, line)
		same(t, "the result", got.Backup.Name+" "+got.objects("created"), backup.Name+" Secret/in-a-volume")
		if live := api.Live(t, lost); live == nil || text(live, "data", "a") != text(lost, "data", "a") {
			t.Error("the Secret is not the old one")
		}
	})

	// The value is modelled: no KMS encrypted it.
	t.Run("a Secret under a KMS", func(t *testing.T) {
		const key = "/kubernetes.io/secrets/sealed/password"
		namespace := create(t, `{apiVersion: v1, kind: Namespace, metadata: {name: sealed}}`)
		cluster.Must(t, api.Client.Delete(t.Context(), namespace))
		_, err := etcd.Client(t, "etcd-0").Put(t.Context(), key, "k8s:enc:kms:v2:awskmskey:sealed")
		cluster.Must(t, err)
		_, err = etcd.Client(t, "etcd-0").Delete(t.Context(), key)
		cluster.Must(t, err)
		got := u.finds(t, 1, "--guest-namespace sealed --from-live --yes", "NotRecoverable", "UndeleteUnfinished")
		same(t, "created, and left", got.objects("created")+" "+got.objects("leave"), "Namespace/sealed Secret/password")
	})
}
