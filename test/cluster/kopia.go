package cluster

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	// The two largest packages that Velero's own build has not compiled already.
	kopiaCommand = tool{"kopia", "kopia", "github.com/kopia/kopia", []string{
		"-gcflags=github.com/kopia/kopia/cli=-N -l -dwarf=false", "-gcflags=google.golang.org/api/drive/...=-N -l -dwarf=false", "-ldflags=-s -w",
	}}
	kopiaUpload = tool{"kopia-upload", "kopia", ".", []string{"-ldflags=-s -w"}}
)

// KopiaDir returns a folder for PATH with the kopia command of Velero's fork.
func KopiaDir(t T) string {
	t.Helper()
	return filepath.Dir(kopiaCommand.path(t))
}

// KubernetesDir returns a folder for KUBEBUILDER_ASSETS.
func KubernetesDir(t T) string {
	t.Helper()
	return kubernetesDir(t)
}

// RepositoryFolder returns where Velero keeps the files of a namespace's
// volumes, with its last slash.
func (v *Velero) RepositoryFolder(namespace string) string {
	return path.Join(v.Prefix, "kopia", namespace) + "/"
}

// UploadVolumes creates a namespace's repository and stores folders in it, with
// Velero's own code and this server's password. It returns the snapshots' IDs.
func (v *Velero) UploadVolumes(t T, namespace string, folders ...string) []string {
	t.Helper()
	var secret corev1.Secret
	Eventually(t, func() error {
		return v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "velero-repo-credentials"}, &secret)
	})
	home := TempDir(t)
	request, err := json.Marshal(map[string]any{"Folders": folders, "Repository": map[string]any{
		"StorageType": "s3", "RepoPassword": string(secret.Data["repository-password"]), "ConfigFilePath": filepath.Join(home, "repo.conf"),
		"GeneralOptions": map[string]string{"username": "default", "domainname": "default"},
		"StorageOptions": map[string]string{
			"bucket": v.Store.Bucket, "prefix": v.RepositoryFolder(namespace), "region": v.Store.Region,
			"endpoint": strings.TrimPrefix(v.Store.URL, "http://"), "doNotUseTLS": "true",
			"accessKeyID": v.Store.AccessKey, "secretAccessKey": v.Store.SecretKey,
		},
	}})
	Must(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), kopiaUpload.path(t))
	cmd.Env, cmd.Stdin, cmd.Stderr = []string{"HOME=" + home}, bytes.NewReader(request), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("kopia-upload: %v\n%s", err, tail(strings.Split(stderr.String(), "\n"), 20))
	}
	return strings.Fields(string(out))
}
