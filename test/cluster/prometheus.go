package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// PrometheusProgram returns the path of prometheus or promtool. One that is not
// on PATH is unpacked from Debian's package, which needs no root and starts no
// service, or else comes from conda-forge, whose package lacks promtool.
func PrometheusProgram(t testing.TB, name string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	script := "micromamba create -y -q -p \"$PWD/usr\" --override-channels -c conda-forge prometheus"
	if _, err := exec.LookPath("apt-get"); err == nil {
		// From Debian 13, promtool is a package of its own.
		script = UnpackDebs + "unpack prometheus; [ -x usr/bin/promtool ] || unpack promtool"
	} else if _, err := exec.LookPath("micromamba"); err != nil || name != "prometheus" {
		t.Skipf("%s is not on PATH, and this machine has no package of it that the test can unpack", name)
	}
	return filepath.Join(Installed(t, "prometheus", script), "usr", "bin", name)
}

// Prometheus is a real Prometheus server on loopback.
type Prometheus struct{ address string }

// StartPrometheus scrapes one target, and evaluates a file of rules, each second.
func StartPrometheus(t testing.TB, target, rules string) *Prometheus {
	t.Helper()
	binary, dir := PrometheusProgram(t, "prometheus"), TempDir(t)
	config := filepath.Join(dir, "prometheus.yaml")
	Must(t, os.WriteFile(config, fmt.Appendf(nil, `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q],
  scrape_configs: [{job_name: target, static_configs: [{targets: [%q]}]}]}`, rules, target), 0o600))
	p := &Prometheus{freeAddresses(t, 1)[0]}
	cmd := exec.Command(binary, "--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+p.address)
	startProcess(t, cmd, filepath.Join(dir, "prometheus.log")).await(t, func() error { return answers(http.DefaultClient, "http://"+p.address+"/-/ready") })
	return p
}

// Query returns the value of an expression, which must give exactly one.
func (p *Prometheus) Query(expression string) (float64, error) {
	values, err := p.Values(expression)
	if err != nil {
		return 0, err
	}
	if len(values) != 1 {
		return 0, fmt.Errorf("%s gives %d series", expression, len(values))
	}
	return values[0], nil
}

// Values returns the value of each series that an expression gives.
func (p *Prometheus) Values(expression string) ([]float64, error) {
	response, err := http.Get("http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("%s: %s", expression, answer.Error)
	}
	values := make([]float64, len(answer.Data.Result))
	for i, series := range answer.Data.Result {
		if values[i], err = series.Value[1].Float64(); err != nil {
			return nil, err
		}
	}
	return values, nil
}
