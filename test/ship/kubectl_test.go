//go:build e2e

package ship

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// kubectl returns a command that knows no cluster. It is conda-forge's if micromamba exists, else the one on PATH.
func kubectl(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	path, err := exec.LookPath("kubectl")
	if _, absent := exec.LookPath("micromamba"); absent == nil {
		const script = `micromamba create -y -q -p "$PWD/conda" --override-channels -c conda-forge kubernetes-client=1.34`
		path = filepath.Join(cluster.Installed(t, "kubectl", script), "conda", "bin", "kubectl")
	} else if err != nil {
		t.Skip("kubectl is not on PATH, and there is no micromamba to install it")
	}
	cmd := command(t, "/", path, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+os.DevNull, "HOME="+t.TempDir())
	return cmd
}
