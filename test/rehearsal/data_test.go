//go:build e2e

package rehearsal

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

const secretPath = "/api/v1/namespaces/" + guest.Namespace + "/secrets/" + guest.Secret

// newHosted returns a hosted cluster of its own namespace, with the key, the ID
// and the instances of every other. So one guest's data fits them all.
func newHosted(t cluster.T, members int) *fixture.Cluster {
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), EtcdMembers: members})
	setKey(t, hosted.Get("Secret", hosted.Name+"-etcd-encryption-key"), "r")
	set(t, hosted.HostedCluster(), "11111111-2222-4333-8444-555555555555", "spec", "clusterID")
	for _, kind := range []string{"Machine", "AWSMachine"} {
		for i, machine := range hosted.All(kind) {
			set(t, machine, fmt.Sprint("aws:///us-east-1a/i-", i), "spec", "providerID")
		}
	}
	return hosted
}

func setKey(t cluster.T, secret *unstructured.Unstructured, letter string) {
	set(t, secret, base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32))), "data", "key")
}

func set(t cluster.T, obj *unstructured.Unstructured, value string, path ...string) {
	cluster.Must(t, unstructured.SetNestedField(obj.Object, value, path...))
}

// stored is what the guest's API server wrote to etcd, by key.
var stored struct {
	sync.Mutex
	values map[string]string
}

// startEtcd runs a hosted cluster's etcd, and puts the guest's data into it.
func startEtcd(t *testing.T, hosted *fixture.Cluster, version string) *etcdtest.Etcd {
	etcd := etcdtest.Apply(t, cluster.Source(t), hosted, version)
	client := etcd.Client(t, "etcd-0")
	for key, value := range guestData(t) {
		_, err := client.Put(t.Context(), key, value)
		cluster.Must(t, err)
	}
	return etcd
}

func guestData(t *testing.T) map[string]string {
	stored.Lock()
	defer stored.Unlock()
	if stored.values != nil {
		return stored.values
	}
	cluster.Must(t, cluster.Run(t.Context(), func(t cluster.T) {
		client, err := clientv3.NewFromURL(guest.Start(t, newHosted(t, 1)).EtcdURL)
		cluster.Must(t, err)
		defer client.Close()
		all, err := client.Get(t.Context(), "/", clientv3.WithPrefix())
		cluster.Must(t, err)
		stored.values = map[string]string{}
		for _, kv := range all.Kvs {
			stored.values[string(kv.Key)] = string(kv.Value)
		}
	}))
	return stored.values
}

func etcdFlag(t *testing.T, version string) string {
	return "--etcd=" + filepath.Join(cluster.EtcdPrograms(t, version), "etcd")
}

func writeFile(t *testing.T, path string, content []byte, mode os.FileMode) string {
	cluster.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	cluster.Must(t, os.WriteFile(path, content, mode))
	return path
}
