package rehearse

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// Programs says which etcd and kube-apiserver to run. One that is "" is looked
// for in KUBEBUILDER_ASSETS, and then on PATH.
type Programs struct {
	Etcd, APIServer string
	// AnyVersion runs them even if they are not of the versions that the data needs.
	AnyVersion bool
}

// needs holds the minor versions that some data needs. One that is nil is not known.
type needs struct {
	// etcd is the oldest that will do. kubernetes is the only one: another may
	// serve other APIs, or not read what this one stored.
	etcd, kubernetes *version.Version
	openShift        string
}

func needsOf(etcdVersion, openShift string) needs {
	n := needs{openShift: openShift}
	if etcd, err := version.ParseGeneric(etcdVersion); err == nil {
		n.etcd = minorOf(etcd)
	}
	// OpenShift 4.21 is Kubernetes 1.34, and 5.0 is 1.36.
	kubernetesOfFirst := map[uint]uint{4: 13, 5: 36}
	if release, err := version.ParseGeneric(openShift); err == nil && kubernetesOfFirst[release.Major()] > 0 {
		n.kubernetes = version.MajorMinor(1, kubernetesOfFirst[release.Major()]+release.Minor())
	}
	return n
}

func minorOf(v *version.Version) *version.Version { return version.MajorMinor(v.Major(), v.Minor()) }

// String says what is needed, and how to get it.
func (n needs) String() string {
	apiServer, etcd, pattern := "kube-apiserver", "etcd", ""
	if n.kubernetes != nil {
		apiServer += fmt.Sprintf(" %s (for OpenShift %s)", n.kubernetes, n.openShift)
		pattern = " " + n.kubernetes.String() + ".x"
	}
	if n.etcd != nil {
		etcd += " " + n.etcd.String() + " or newer"
	}
	return fmt.Sprintf("this backup needs %s and %s; controller-runtime's setup-envtest fetches both, "+
		"with `export KUBEBUILDER_ASSETS=$(setup-envtest use%s -p path)`, or name them with --kube-apiserver and --etcd",
		apiServer, etcd, pattern)
}

// program is a server that was found.
type program struct {
	path    string
	version *version.Version
}

// found is the two servers, and how their versions differ from what is needed.
type found struct {
	etcd, apiServer program
	mismatches      []string
}

func (p Programs) find(ctx context.Context, n needs) (f found, err error) {
	var etcdErr, apiErr error
	f.etcd, etcdErr = findProgram(ctx, "etcd", p.Etcd)
	f.apiServer, apiErr = findProgram(ctx, "kube-apiserver", p.APIServer)
	if etcdErr == nil && n.etcd != nil && f.etcd.version.LessThan(n.etcd) {
		f.mismatches = append(f.mismatches, fmt.Sprintf("%s is version %s", f.etcd.path, f.etcd.version))
	}
	if apiErr == nil && n.kubernetes != nil && !minorOf(f.apiServer.version).EqualTo(n.kubernetes) {
		f.mismatches = append(f.mismatches, fmt.Sprintf("%s is version %s", f.apiServer.path, f.apiServer.version))
	}
	if err := errors.Join(etcdErr, apiErr); err != nil {
		return f, fmt.Errorf("%s; %s", strings.Join(append(strings.Split(err.Error(), "\n"), f.mismatches...), "; "), n)
	}
	if len(f.mismatches) > 0 && !p.AnyVersion {
		return f, fmt.Errorf("%s, but %s; --any-version tries all the same", strings.Join(f.mismatches, " and "), n)
	}
	return f, nil
}

// versionLine matches "etcd Version: 3.5.21" and "Kubernetes v1.34.1".
var versionLine = regexp.MustCompile(`(?m)^(etcd Version: |Kubernetes v)(\d+\.\d+\.\d+)`)

func findProgram(ctx context.Context, name, given string) (program, error) {
	candidates := []string{given}
	if given == "" {
		candidates = []string{name}
		if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
			candidates = []string{assets + string(filepath.Separator) + name, name}
		}
	}
	for _, candidate := range candidates {
		path, err := exec.LookPath(candidate)
		if err != nil {
			continue
		}
		// The servers run in another folder.
		if path, err = filepath.Abs(path); err != nil {
			return program{}, err
		}
		return identify(ctx, name, path)
	}
	if given != "" {
		return program{}, fmt.Errorf("--%s: %s is not a program", name, given)
	}
	return program{}, fmt.Errorf("there is no %s in KUBEBUILDER_ASSETS or on PATH", name)
}

func identify(ctx context.Context, name, path string) (program, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = serverEnvironment()
	out, err := cmd.Output()
	if err != nil {
		return program{}, fmt.Errorf("`%s --version` failed: %w", path, err)
	}
	match := versionLine.FindStringSubmatch(string(out))
	if match == nil || strings.HasPrefix(match[1], "etcd") != (name == "etcd") {
		return program{}, fmt.Errorf("%s does not say that it is %s", path, name)
	}
	parsed, err := version.ParseGeneric(match[2])
	return program{path, parsed}, err
}
