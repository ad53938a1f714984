//go:build unix

package rehearse

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// standIns returns a folder of scripts that print what is given.
func standIns(t *testing.T, etcd, apiServer string) string {
	dir := t.TempDir()
	for name, says := range map[string]string{"etcd": etcd, "kube-apiserver": apiServer} {
		if says == "" {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+says+"'\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestAFlagComesBeforeTheAssetsAndThoseBeforePATH(t *testing.T) {
	flagged, assets := standIns(t, "etcd Version: 3.6.1", ""), standIns(t, "etcd Version: 3.6.2", "")
	t.Setenv("PATH", standIns(t, "etcd Version: 3.6.3", "Kubernetes v1.34.3+abc"))
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	for want, programs := range map[string]Programs{"3.6.1": {Etcd: flagged + "/etcd"}, "3.6.2": {}} {
		got, err := programs.find(t.Context(), needsOf("3.5.0", "4.21.3"))
		if err != nil || got.etcd.version.String() != want || got.apiServer.version.String() != "1.34.3" {
			t.Errorf("want etcd %s, got %+v: %v", want, got, err)
		}
	}
}

func TestProgramsThatWillNotDo(t *testing.T) {
	const etcd, apiServer = "etcd Version: 3.5.21", "Kubernetes v1.34.1"
	t.Setenv("KUBEBUILDER_ASSETS", "")
	for name, c := range map[string]struct {
		etcd, apiServer string
		needs           needs
		programs        Programs
		want            string
	}{
		"right":            {etcd: etcd, apiServer: apiServer, needs: needsOf("3.5.0", "4.21.0-rc.1")},
		"nothing is known": {etcd: etcd, apiServer: apiServer, needs: needsOf("", "")},
		"old etcd":         {etcd, apiServer, needsOf("3.6.0", "4.21.3"), Programs{}, "etcd is version 3.5.21, but this backup needs kube-apiserver 1.34 (for OpenShift 4.21.3) and etcd 3.6 or newer"},
		"new server":       {etcd, apiServer, needsOf("3.5.0", "4.18.9"), Programs{}, "setup-envtest use 1.31.x"},
		"old server":       {etcd, apiServer, needsOf("3.5.0", "5.0.1"), Programs{}, "needs kube-apiserver 1.36"},
		"any version":      {etcd, apiServer, needsOf("3.6.0", "4.18.9"), Programs{AnyVersion: true}, ""},
		"absent":           {etcd, "", needsOf("", "4.21.3"), Programs{AnyVersion: true}, "there is no kube-apiserver in KUBEBUILDER_ASSETS or on PATH; this backup needs"},
		"mistyped flag":    {etcd, apiServer, needs{}, Programs{Etcd: "./ectd"}, "--etcd: ./ectd is not a program"},
		"another program":  {apiServer, apiServer, needs{}, Programs{}, "does not say that it is etcd"},
	} {
		t.Setenv("PATH", standIns(t, c.etcd, c.apiServer))
		_, err := c.programs.find(t.Context(), c.needs)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: want %q, got %v", name, c.want, err)
		}
	}
}
