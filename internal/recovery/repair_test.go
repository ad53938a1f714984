package recovery

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// accident is a cluster of ten days, with a backup of nine hours.
type accident struct {
	*site
	hosted *fixture.Cluster
}

func newAccident(t *testing.T) accident { return newAccidentOf(t, fixture.Options{}) }

func newAccidentOf(t *testing.T, options fixture.Options) accident {
	options.Pools = []fixture.Pool{{Name: "workers", Replicas: 2}}
	hosted := fixture.New(options)
	hosted.AddSigners()
	for _, obj := range hosted.Objects {
		obj.SetCreationTimestamp(metav1.NewTime(hoursAgo(240)))
	}
	a := accident{newSite(t, "here", hosted, true), hosted}
	a.backUp(hosted, saved{name: "good", hours: 9, source: "here"})
	return a
}

// remake deletes and creates an object some hours ago, with a change. Later backups have that too.
func (a accident) remake(kind, name string, hours int, change func(*unstructured.Unstructured)) {
	obj := a.hosted.Get(kind, name)
	a.api.Drop(obj)
	obj.SetCreationTimestamp(metav1.NewTime(hoursAgo(hours)))
	change(obj)
	created := obj.DeepCopy()
	created.SetResourceVersion("")
	a.must(a.api.Create(a.t.Context(), created))
}

func (a accident) lose(kind, name string) {
	a.api.Drop(a.hosted.Get(kind, name))
	a.hosted.Remove(kind, name)
}

func withData(data map[string][]byte) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) {
		values := map[string]string{}
		for key, value := range data {
			values[key] = base64.StdEncoding.EncodeToString(value)
		}
		_ = unstructured.SetNestedStringMap(obj.Object, values, "data")
	}
}

func (a accident) newSigner(name string, hours int) {
	a.remake("Secret", name, hours, withData(fixture.NewSigner(name, map[bool]string{true: "tls", false: "ca"}[strings.HasPrefix(name, "ignition")])))
}

func (a accident) backUpAgain(name string, hours int) {
	a.backUp(a.hosted, saved{name: name, hours: hours, source: "here"})
}

func (a accident) repairer(objects ...string) *Repairer {
	r := &Repairer{Site: a.Site, Cluster: idOf(a.hosted), Pace: job.Pace{Poll: time.Millisecond}}
	for _, typed := range objects {
		name, err := repair.ParseName(typed)
		a.must(err)
		r.Named = append(r.Named, name)
	}
	return r
}

func (a accident) undoer() *Repairer {
	r := a.repairer()
	r.Undo = true
	return r
}

// run returns the last step that began. It stops where HyperShift would have to act, or before a step of that name.
func (a accident) run(r *Repairer, stopAt string) (last string) {
	a.t.Helper()
	ctx, cancel := context.WithCancel(a.t.Context())
	defer cancel()
	r.Progress = func(status string) {
		if !strings.HasPrefix(status, "waiting for") {
			last = status
		}
		if status != last || status == stopAt {
			a.api.Fault = context.Canceled
			cancel()
		}
	}
	plan := a.planOf(r)
	expect(a.t, plan.Clusters[0], Planned)
	a.must(r.Run(ctx, plan))
	a.api.Fault = nil
	return last
}

const repairDone = "noting that it is done"

func (a accident) data(name string) map[string]string {
	live := a.api.Live(a.hosted.Get("Secret", name))
	if live == nil {
		return nil
	}
	data, _, _ := unstructured.NestedStringMap(live.Object, "data")
	return data
}

// summary has "+" before what is put back.
func summary(c *Cluster) string {
	var lines []string
	for _, item := range c.Repairs {
		lines = append(lines, fmt.Sprint(map[bool]string{true: "+"}[item.PutBack], item.Argument(), " ", item.State, " ", item.Backup))
	}
	return strings.Join(lines, "; ")
}

func TestRepairTellsDamageFromChange(t *testing.T) {
	const pull, aesKey = "hosted-pull-secret", "hosted-etcd-encryption-key"
	rotate := withData(map[string][]byte{".dockerconfigjson": []byte(`{"auths":{}}`)})
	garble := withData(map[string][]byte{".dockerconfigjson": []byte("oops")})
	otherKey := withData(map[string][]byte{"key": bytes.Repeat([]byte("k"), 32)})
	poolConfig := func(a accident) string {
		return hypershift.String(hypershift.Objects(a.hosted.Get("NodePool", "workers"), "spec", "config")[0], "name")
	}
	newNodes := func(a accident, hours, n int) {
		for _, machine := range a.hosted.All("Machine")[:n] {
			a.remake("Machine", machine.GetName(), hours, func(*unstructured.Unstructured) {})
		}
	}
	for name, test := range map[string]struct {
		given   func(accident)
		named   []string
		want    string
		refusal report.Code
	}{
		"nothing":               {given: func(accident) {}},
		"a rotated pull secret": {given: func(a accident) { a.remake("Secret", pull, 1, rotate) }, want: "secret/" + pull + " differs good"},
		"that, by name": {given: func(a accident) { a.remake("Secret", pull, 1, rotate) }, named: []string{"Secrets/" + pull},
			want: "+secret/" + pull + " differs good"},
		"one that was garbled before the last backup": {given: func(a accident) {
			a.remake("Secret", pull, 5, garble)
			a.backUpAgain("bad", 1)
		}, want: "+secret/" + pull + " damaged good"},
		"one that was deleted before the last backup": {given: func(a accident) {
			a.backUpAgain("better", 5)
			a.lose("Secret", pull)
			a.backUpAgain("bad", 1)
		}, want: "+secret/" + pull + " missing better"},
		"an emptied Secret": {given: func(a accident) { a.remake("Secret", "hosted-ssh-key", 1, withData(nil)) }, want: "+secret/hosted-ssh-key damaged good"},
		"one that was emptied before the last backup": {given: func(a accident) {
			a.remake("Secret", "hosted-ssh-key", 5, withData(nil))
			a.backUpAgain("bad", 1)
		}, want: "+secret/hosted-ssh-key damaged good"},
		"a sound one by name, which the last backup has garbled": {given: func(a accident) {
			a.remake("Secret", pull, 5, garble)
			a.backUpAgain("bad", 3)
			a.remake("Secret", pull, 1, rotate)
		}, named: []string{pull}},
		"an SSH key that was rotated, and then lost": {given: func(a accident) {
			a.api.Change(a.hosted.Get("ConfigMap", "ignition-config-worker-ssh"), func(obj *unstructured.Unstructured) {
				obj.Object["data"] = map[string]any{"config": "with the newer key"}
			})
			a.lose("Secret", "hosted-ssh-key")
		}, want: "+secret/hosted-ssh-key missing good", refusal: report.RepairReplacesNodes},
		"another SSH key, by name": {given: func(a accident) { a.remake("Secret", "hosted-ssh-key", 1, otherKey) },
			named: []string{"hosted-ssh-key"}, want: "+secret/hosted-ssh-key differs good", refusal: report.RepairReplacesNodes},
		"one that no backup has": {given: func(a accident) {
			a.api.Change(a.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
				_ = unstructured.SetNestedField(obj.Object, "mistyped", "spec", "sshKey", "name")
			})
		}, want: "hostedcluster/hosted differs good", refusal: report.RepairRefused},
		"only what is named": {given: func(a accident) {
			a.lose("Secret", pull)
			a.lose("Secret", "hosted-ssh-key")
		}, named: []string{pull}, want: "+secret/" + pull + " missing good; secret/hosted-ssh-key missing good"},
		"two CAs, made anew and backed up": {given: func(a accident) {
			a.newSigner("root-ca", 5)
			a.newSigner("cluster-signer-ca", 5)
			a.backUpAgain("bad", 1)
		}, want: "+secret/cluster-signer-ca madeAnew good; +secret/root-ca madeAnew good"},
		"a CA that was lost twice": {given: func(a accident) {
			a.newSigner("ignition-server-ca-cert", 5)
			a.backUpAgain("bad", 3)
			a.newSigner("ignition-server-ca-cert", 1)
		}, want: "+secret/ignition-server-ca-cert madeAnew good"},
		"a CA that some nodes have joined under": {given: func(a accident) {
			a.newSigner("root-ca", 5)
			newNodes(a, 1, 1)
		}, want: "+secret/root-ca madeAnew good", refusal: report.RepairReplacesNodes},
		"a CA that all have joined under": {given: func(a accident) {
			a.newSigner("root-ca", 5)
			newNodes(a, 1, 2)
		}, want: "secret/root-ca differs good"},
		"a CA that was edited": {given: func(a accident) { a.newSigner("root-ca", 240) }, want: "secret/root-ca differs good"},
		"a signer that was rotated": {given: func(a accident) {
			a.newSigner("system-admin-signer", 1)
			a.lose("Secret", "system-admin-client")
		}, want: "secret/system-admin-signer differs good"},
		"one that left its certificate behind": {given: func(a accident) { a.newSigner("system-admin-signer", 1) },
			want: "+secret/system-admin-signer madeAnew good"},
		"another encryption key": {given: func(a accident) { a.remake("Secret", aesKey, 1, otherKey) }, want: "secret/" + aesKey + " differs good"},
		"a lost one that is newer than the backup's": {given: func(a accident) {
			copied := a.hosted.Get("Secret", aesKey).DeepCopy()
			a.api.Drop(copied)
			copied.SetNamespace(a.hosted.ControlPlaneNamespace)
			a.api.Change(copied, otherKey)
		}, want: "+secret/" + aesKey + " missing good", refusal: report.RepairRefused},
		"a pool's config": {given: func(a accident) { a.lose("ConfigMap", poolConfig(a)) }, want: "+configmap/CONFIG missing good"},
		"one that was rolled out since the backup": {given: func(a accident) {
			a.lose("ConfigMap", poolConfig(a))
			a.api.Change(a.hosted.Get("MachineDeployment", "workers"), func(obj *unstructured.Unstructured) {
				_ = unstructured.SetNestedField(obj.Object, "user-data-workers-newer", "spec", "template", "spec", "bootstrap", "dataSecretName")
			})
		}, want: "+configmap/CONFIG missing good", refusal: report.RepairReplacesNodes},
		"a pool that has grown, by name": {given: func(a accident) {
			a.api.Change(a.hosted.Get("NodePool", "workers"), func(obj *unstructured.Unstructured) {
				_ = unstructured.SetNestedField(obj.Object, int64(5), "spec", "replicas")
			})
		}, named: []string{"np/workers"}, want: "+nodepool/workers differs good", refusal: report.RepairReplacesNodes},
		"a deleted pool": {given: func(a accident) { a.lose("NodePool", "workers") }, want: "+nodepool/workers missing good"},
		"a pool that is being deleted": {given: func(a accident) {
			pool := a.hosted.Get("NodePool", "workers")
			a.api.Change(pool, func(obj *unstructured.Unstructured) { obj.SetFinalizers([]string{fixture.Finalizer}) })
			a.must(a.api.Delete(a.t.Context(), a.api.Live(pool)))
		}, want: "+nodepool/workers missing good", refusal: report.PoolCannotReturn},
		"a fenced cluster": {given: func(a accident) {
			a.lose("Secret", pull)
			a.api.Change(a.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
				kube.Annotate(obj, fence.Annotation, stoppedBy(fence.Manual, 1, ""))
			})
		}, refusal: report.RepairRefused},
		"a CA of a paused cluster": {given: func(a accident) {
			a.newSigner("root-ca", 5)
			a.api.Change(a.hosted.HostedCluster(), setField("true", "spec", "pausedUntil"))
		}, want: "+secret/root-ca madeAnew good", refusal: report.RepairRefused},
		"a damaged Secret that a neighbour uses": {given: func(a accident) {
			a.remake("Secret", pull, 1, func(obj *unstructured.Unstructured) {
				garble(obj)
				kube.Annotate(obj, hypershift.ReferencedPrefix+"neighbour", "true")
			})
		}, want: "secret/" + pull + " damaged good", refusal: report.RepairRefused},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccident(t)
			test.want = strings.ReplaceAll(test.want, "CONFIG", poolConfig(a))
			test.given(a)
			r := a.repairer(test.named...)
			c := a.planOf(r).Clusters[0]
			if got := summary(c); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			switch {
			case test.refusal != "":
				expect(t, c, Refused, test.refusal)
			case strings.Contains(test.want, "+"):
				expect(t, c, Planned)
			default:
				expect(t, c, Unchanged)
			}
			if r.AllowNewNodes = true; test.refusal == report.RepairReplacesNodes {
				expect(t, a.planOf(r).Clusters[0], Planned)
			}
		})
	}
}

func TestAnUndoTakesBackOnlyTheLastRepairAndLosesNoLaterEdit(t *testing.T) {
	a := newAccident(t)
	run, undo := func(r *Repairer) { a.run(r, "") }, a.undoer()
	expect(t, a.planOf(undo).Clusters[0], Refused, report.RepairRefused)

	key, pool := a.hosted.Get("Secret", "hosted-ssh-key"), a.hosted.Get("NodePool", "workers")
	a.api.Drop(key)
	run(a.repairer())
	label := func(value string) {
		a.api.Change(pool, func(obj *unstructured.Unstructured) {
			_ = unstructured.SetNestedField(obj.Object, value, "spec", "nodeLabels", "team")
			_ = unstructured.SetNestedField(obj.Object, "newer", "spec", "release", "image")
		})
	}
	state := func() string {
		live := a.api.Live(pool)
		return hypershift.String(live, "spec", "nodeLabels", "team") + "/" + hypershift.String(live, "spec", "release", "image")
	}
	label("edited")
	if run(a.repairer("nodepool/workers")); state() != "/newer" {
		t.Errorf("after the repair the pool has %s", state())
	}
	label("later")
	expect(t, a.planOf(undo).Clusters[0], Refused, report.RepairRefused)
	a.api.Change(pool, func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "spec", "nodeLabels") })
	if run(undo); state() != "edited/newer" || a.api.Live(key) == nil {
		t.Errorf("after the undo the pool has %s, and the Secret of the first repair is %v", state(), a.api.Live(key))
	}
}

func TestRepairDeletesOnlyTheCertificatesOfAWrongKey(t *testing.T) {
	const ca, serving = "ignition-server-ca-cert", "ignition-server-serving-cert"
	issue := func(a accident, name string) {
		signer := map[string][]byte{}
		for key, value := range a.data(ca) {
			signer[key], _ = base64.StdEncoding.DecodeString(value)
		}
		data, err := fixture.IssueBy(signer, "tls", name)
		a.must(err)
		a.remake("Secret", name, 1, withData(data))
	}
	reissue := func(a accident) { issue(a, serving) }
	for name, test := range map[string]struct {
		given   func(accident)
		deleted bool
	}{
		"the right key signed it": {given: func(a accident) { a.newSigner(ca, 1) }},
		"the wrong key signed it": {given: func(a accident) {
			a.newSigner(ca, 1)
			reissue(a)
		}, deleted: true},
		"an earlier wrong key signed it": {given: func(a accident) {
			a.newSigner(ca, 2)
			reissue(a)
			a.newSigner(ca, 1)
		}, deleted: true},
		"only the private key was damaged": {given: func(a accident) {
			a.remake("Secret", ca, 1, setField("", "data", "tls.key"))
		}},
		"HyperShift would not issue it": {given: func(a accident) {
			a.newSigner(ca, 1)
			reissue(a)
			a.api.Change(a.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
				kube.Annotate(obj, hypershift.Group+"/disable-pki-reconciliation", "true")
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccident(t)
			want := a.data(ca)
			test.given(a)
			last := a.run(a.repairer(ca), "")
			if !maps.Equal(a.data(ca), want) || (a.data(serving) == nil) != test.deleted || a.data("etcd-server-tls") == nil {
				t.Errorf("while %s, the certificate is deleted: %t", last, a.data(serving) == nil)
			}
		})
	}

	a := newAccident(t)
	a.newSigner(ca, 1)
	issue(a, "konnectivity-server")
	if a.run(a.repairer(ca), ""); a.data("konnectivity-server") != nil {
		t.Error("another certificate of the wrong key is left")
	}

	a = newAccident(t)
	a.remake("Secret", ca, 1, setField("", "data", "tls.crt"))
	undo := a.undoer()
	undo.AllowNewNodes = true
	a.run(a.repairer(), "")
	if a.run(undo, ""); a.data(serving) == nil {
		t.Error("an undo has deleted a certificate that the damaged CA cannot issue again")
	}
}

func TestARepairedSignerIsNotLostAgainByAccident(t *testing.T) {
	a := newAccident(t)
	a.newSigner("root-ca", 5)
	a.backUpAgain("bad", 1)
	a.run(a.repairer("root-ca"), "")
	if got := summary(a.planOf(a.repairer("root-ca")).Clusters[0]); got != "+secret/root-ca repaired good" {
		t.Errorf("an interrupted repair goes on with %q", got)
	}
	undo := a.undoer()
	expect(t, a.planOf(undo).Clusters[0], Refused, report.RepairReplacesNodes)
	undo.AllowNewNodes = true
	expect(t, a.planOf(undo).Clusters[0], Planned)

	a.must(a.api.DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(a.hosted.Namespace), client.HasLabels{hypershift.Prefix + "replaced"}))
	again := a.repairer("root-ca")
	expect(t, a.planOf(again).Clusters[0], Unchanged)
	again.Backup = "bad"
	expect(t, a.planOf(again).Clusters[0], Refused, report.RepairReplacesNodes)
}

func TestAnInterruptedRepairLosesNoLaterEdit(t *testing.T) {
	const pull = "hosted-pull-secret"
	a := newAccident(t)
	a.remake("Secret", pull, 2, withData(nil))
	a.run(a.repairer(), repairDone)
	if got := summary(a.planOf(a.repairer()).Clusters[0]); got != "+secret/"+pull+" repaired good" {
		t.Fatalf("it goes on with %q", got)
	}
	a.remake("Secret", pull, 0, withData(map[string][]byte{".dockerconfigjson": []byte(`{"auths":{}}`)}))
	expect(t, a.planOf(a.repairer()).Clusters[0], Unchanged)
}

func TestAnUndoSaysThatAPoolStays(t *testing.T) {
	for _, together := range []bool{true, false} {
		a := newAccident(t)
		key, pool := a.hosted.Get("Secret", "hosted-ssh-key"), a.hosted.Get("NodePool", "workers")
		if a.api.Drop(key); !together {
			a.run(a.repairer(), "")
		}
		a.api.Drop(pool)
		a.run(a.repairer(), "")
		a.run(a.repairer(), "") // as no Velero has brought the pool back
		a.must(a.api.Create(t.Context(), pool.DeepCopy()))
		c := a.planOf(a.undoer()).Clusters[0]
		if !has(c, report.RepairHasSideEffect) || (c.Verdict == Planned) != together {
			t.Fatalf("the undo is %s, with %q and %v", c.Verdict, summary(c), c.Findings)
		}
		if together {
			if a.run(a.undoer(), ""); a.api.Live(key) != nil || a.api.Live(pool) == nil {
				t.Error("the undo has left the Secret, or deleted the pool")
			}
		}
	}
}

func TestRepairWarnsBeforeItReplacesAnEncryptionKey(t *testing.T) {
	const key = "hosted-etcd-encryption-key"
	a := newAccident(t)
	a.remake("Secret", key, 1, withData(map[string][]byte{"key": bytes.Repeat([]byte("k"), 32)}))
	if c := a.planOf(a.repairer(key)).Clusters[0]; c.Verdict != Planned || !has(c, report.RepairHasSideEffect) {
		t.Errorf("it is %s, with %v", c.Verdict, c.Findings)
	}
}

func TestRepairTellsOfWhatItCannotPutBack(t *testing.T) {
	newPort := func(a accident) {
		a.api.Change(a.hosted.Get("Service", "kube-apiserver"), func(obj *unstructured.Unstructured) {
			hypershift.Objects(obj, "spec", "ports")[0].Object["nodePort"] = int64(32767)
		})
	}
	for code, given := range map[report.Code]func(accident){
		report.ServiceChanged: newPort,
		report.AgentMissing:   func(a accident) { a.api.Drop(a.hosted.All("Agent")[0]) },
	} {
		a := newAccidentOf(t, fixture.Options{Platform: fixture.Agent, Publishing: fixture.NodePort})
		expect(t, a.planOf(a.repairer()).Clusters[0], Unchanged)
		given(a)
		expect(t, a.planOf(a.repairer()).Clusters[0], report.Unhealthy, code)
	}

	// A host's Secret does go back, and the verdict after that is no better.
	a := newAccidentOf(t, fixture.Options{Platform: fixture.Agent, Publishing: fixture.NodePort})
	password := a.hosted.All("BareMetalHost")[0].GetName() + "-bmc"
	a.api.Drop(a.hosted.Get("Secret", password))
	newPort(a)
	r := a.repairer()
	if expect(t, a.carryOut(r, a.planOf(r)), report.Unhealthy, report.ServiceChanged); a.data(password) == nil {
		t.Error("the host's Secret is not back")
	}
}

func TestAChangedSignerIsToldWhileAnEarlierBackupHasTheOldOne(t *testing.T) {
	a := newAccident(t)
	cache := &check.Cache{}
	told := func() bool {
		result, err := (&check.Survey{Options: check.Options{Now: time.Now()}, Client: a.Client, Velero: a.Velero, Cache: cache}).Run(t.Context())
		a.must(err)
		return result.Clusters[0].Findings.Has(report.SignerChanged)
	}
	a.remake("Secret", "etcd-signer", 8, func(*unstructured.Unstructured) {}) // with the same key
	if a.backUpAgain("same", 7); told() {
		t.Error("no signer has changed")
	}
	a.newSigner("root-ca", 5)
	a.backUpAgain("bad", 3)
	a.backUpAgain("worse", 1)
	if !told() {
		t.Error("the survey does not tell")
	}
	if a.bucket.Downloads(); !told() || len(a.bucket.Downloads()) > 0 {
		t.Error("a second pass does not tell, or downloads again")
	}
	health, err := (&verify.Verifier{Client: a.Client, Velero: a.Velero, Cluster: idOf(a.hosted)}).Once(t.Context())
	if a.must(err); health.OK || !health.Clusters[0].Findings.Has(report.SignerMadeAnew) {
		t.Errorf("verify finds %v", health.Clusters[0].Findings)
	}
}
