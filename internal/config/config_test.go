package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, tc := range []struct {
		key    string
		values []string
		want   func(*Config)
	}{
		{"etcdBackupMethod", []string{"etcdSnapshot", " ETCDSNAPSHOT\n", "etcd snapshot", "etcd-snapshot\r\n", `"etcdSnapshot"`, "\ufeffetcdSnapshot"},
			func(c *Config) { c.Method = hypershift.EtcdSnapshot }},
		{"etcdBackupMethod", []string{"None"}, func(c *Config) { c.Method = hypershift.NoEtcd }},
		{"etcdBackupMethod", []string{"", " \n"}, func(*Config) {}},
		{"etcdBackupMethod", []string{"volumeSnapshot"}, func(c *Config) { c.Method = hypershift.VolumeSnapshot }},
		{"waitForNodes", []string{"false", "No\r\n"}, func(c *Config) { c.WaitForNodes = false }},
		{"hoNamespace", []string{" Operator\n"}, func(c *Config) { c.OperatorNamespace = "operator" }},
		{"holdDuration", []string{"36h", "1d12h", "1D 12H\n", "2160m"}, func(c *Config) { c.HoldDuration = 36 * time.Hour }},
		{"signedURLLifetime", []string{"7d"}, func(c *Config) { c.SignedURLLifetime = 168 * time.Hour }},
		{"migration", []string{"true", "false"}, func(*Config) {}},
	} {
		want := Default()
		tc.want(&want)
		for _, value := range tc.values {
			got := Default()
			got.Apply("source", map[string]string{tc.key: value})
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s: %q (-want +got):\n%s", tc.key, value, diff)
			}
		}
	}
}

func TestAWrongValueKeepsTheDefaultAndNamesTheRightOnes(t *testing.T) {
	for _, tc := range []struct {
		key, value, remedy string
		atRestore          bool
	}{
		{"etcdBackupMethod", "snapshot", "use directSnapshot, volumeSnapshot, etcdSnapshot or none", false},
		{"hoNamespace", "a/b", "use the name of the HyperShift operator's namespace, such as hypershift", false},
		{"holdDuration", "24", "use a duration from 1m to 365d, such as 90m, 24h or 2d", true},
		{"holdDuration", "-1h", "use a duration from 1m to 365d, such as 90m, 24h or 2d", true},
		{"signedURLLifetime", "8d", "use a duration from 1m to 7d, such as 90m, 24h or 2d", true},
	} {
		got, want := Default(), Default()
		got.Apply("source", map[string]string{tc.key: tc.value})
		want.Errors = []Error{{"source: " + tc.key + ` is "` + tc.value + `"; ` + tc.remedy, tc.atRestore}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestAnUnknownKeyNamesTheNearest(t *testing.T) {
	for key, want := range map[string]string{"etcdbackupmethod": "etcdBackupMethod", "hold": "holdDuration", "signedUrlLife": "signedURLLifetime", "namespace": "hoNamespace"} {
		got := Default()
		got.Apply("source", map[string]string{key: "none"})
		if len(got.Warnings) != 1 || !strings.HasSuffix(got.Warnings[0], `"`+want+`"`) || got.Method != Default().Method {
			t.Errorf("%s gives %+v", key, got)
		}
	}
}

func TestPrecedence(t *testing.T) {
	configMap := func(name string, labelled bool, data map[string]string) client.Object {
		m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name}, Data: data}
		if labelled {
			m.Labels = map[string]string{"velero.io/plugin-config": "", "hcp-dr.github.io/hypershift": "RestoreItemAction"}
		}
		return m
	}
	load := func(objects ...client.Object) Config {
		got, err := Load(t.Context(), fake.NewClientBuilder().WithObjects(objects...).Build(), "velero")
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	upstream := configMap("hypershift-oadp-plugin-config", false, map[string]string{"etcdBackupMethod": "none", "hoNamespace": "operator"})
	ours := configMap("ours", true, map[string]string{"etcdBackupMethod": "etcdSnapshot"})

	got := load(upstream, ours, configMap("unlabelled", false, map[string]string{"hoNamespace": "other"}))
	if got.Method != hypershift.EtcdSnapshot || got.OperatorNamespace != "operator" {
		t.Errorf("the labelled ConfigMap over upstream's gives %+v", got)
	}
	if got.Override("nightly", map[string]string{"hcp-dr.github.io/etcd-backup-method": "volumesnapshot"}); got.Method != hypershift.VolumeSnapshot {
		t.Errorf("the annotation over both gives %+v", got)
	}
	if got = load(upstream, ours, configMap("twin", true, nil)); got.Method != hypershift.NoEtcd || len(got.Errors) != 1 {
		t.Errorf("two labelled ConfigMaps give %+v", got)
	}
}
