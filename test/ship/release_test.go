//go:build e2e

package ship

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

func TestReleaseIsTheSameFromAnyFolder(t *testing.T) {
	name := program + "_" + runtime.GOOS + "_" + runtime.GOARCH
	var builds [][]byte
	for _, env := range []string{"CGO_ENABLED=0", "CGO_ENABLED=1 GOAMD64=v2 GOFLAGS=-tags=stray"} {
		dir := checkout(t)
		release := command(t, dir, "make", "release", "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
		release.Env = append(release.Env, strings.Fields(env)...)
		output(t, release)
		builds = append(builds, read(t, dir, "dist", name))
		if got := output(t, command(t, "/", filepath.Join(dir, "dist", name), "version")); got != version+"\n" {
			t.Errorf("the version is %q", got)
		}
		for _, short := range shortNames {
			expectCalled(t, command(t, "/", filepath.Join(dir, "dist", strings.Replace(name, program, short, 1))), strings.Replace(short, "-", " ", 1))
		}
	}
	if !bytes.Equal(builds[0], builds[1]) {
		t.Error("the two builds differ")
	}
}

func TestReleaseOfAStandInHasFourPlatformsAndTheirChecksums(t *testing.T) {
	dir := standIn(t)
	output(t, command(t, dir, "make", "release"))
	var want []string
	sum := func(of, name string) {
		content := read(t, dir, "dist", of)
		if want = append(want, fmt.Sprintf("%x  %s\n", sha256.Sum256(content), name)); !bytes.Equal(read(t, dir, "dist", name), content) {
			t.Errorf("%s is not %s", name, of)
		}
	}
	for _, platform := range [][2]string{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}} {
		name := program + "_" + platform[0] + "_" + platform[1]
		sum(name, name)
		for _, short := range shortNames {
			sum(name, strings.Replace(name, program, short, 1))
		}
		info, err := buildinfo.ReadFile(filepath.Join(dir, "dist", name))
		cluster.Must(t, err)
		if text := info.String(); !strings.Contains(text, "GOOS="+platform[0]) || !strings.Contains(text, "GOARCH="+platform[1]) {
			t.Errorf("%s was built as\n%s", name, text)
		}
	}
	for _, name := range []string{"kubectl_complete-hcpdr", "oc_complete-hcpdr"} {
		sum(name, name)
	}
	slices.Sort(want)
	if got := slices.Sorted(strings.Lines(string(read(t, dir, "dist", "SHA256SUMS")))); !slices.Equal(got, want) {
		t.Errorf("SHA256SUMS is\n%swant\n%s", got, want)
	}
}

func TestGoInstallFromGitRunsInVelero(t *testing.T) {
	repository, bin := checkout(t), t.TempDir()
	// Git may use local paths alone, so the module's real host is never tried.
	env := append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	for _, args := range []string{"init", "add --all", "-c user.name=test -c user.email=test@example.com commit -m test", "tag " + version} {
		git := command(t, repository, "git", strings.Fields(args)...)
		git.Env = env
		output(t, git)
	}

	// A module cache of its own keeps the made-up version out of the real one,
	// which serves as the first proxy.
	goEnv := strings.Fields(output(t, command(t, "", "go", "env", "GOMODCACHE", "GOPROXY")))
	proxies := slices.DeleteFunc(strings.FieldsFunc(goEnv[1], func(r rune) bool { return r == ',' || r == '|' }), func(p string) bool { return p == "direct" })
	install := command(t, bin, "go", "install", "-trimpath", "-modcacherw", module+"@"+version)
	install.Env = append(env, "GOBIN="+bin, "GOMODCACHE="+t.TempDir(), "GOPRIVATE="+module, "GONOPROXY="+module, "GOSUMDB=off", "CGO_ENABLED=0",
		"GOPROXY="+strings.Join(append([]string{"file://" + goEnv[0] + "/cache/download"}, proxies...), ","))
	output(t, install)
	cluster.Must(t, os.RemoveAll(repository))

	if got := output(t, command(t, "/", filepath.Join(bin, program), "version")); got != version+"\n" {
		t.Errorf("the version is %q", got)
	}
	backUpAndRestore(t, bin)
}
