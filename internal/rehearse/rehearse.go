// Package rehearse boots a backup on this machine: a real etcd on a copy of its
// data, and a real kube-apiserver with its encryption keys, sealed from the
// network.
package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const kubeconfigFile = "kubeconfig"

// Options say what to rehearse, and with what.
type Options struct {
	// Check selects the cluster, and may give its snapshot.
	Check    check.Options
	Programs Programs
	// Timeout bounds the servers' start, and then the listing of what they serve.
	Timeout  time.Duration
	Progress func(status string)
}

// Rehearsal is a backup that was checked and, if that could be done, booted.
type Rehearsal struct {
	// Report holds all that check --deep finds, and then the rehearsal's own findings.
	Report *report.Report
	// Kubeconfig is the path of an administrator's. It is "" if nothing came up,
	// and the report then has an error that says why.
	Kubeconfig string

	cluster   *report.Cluster
	workspace *workspace
}

// Start returns an error if it could not try. It boots a backup that is not
// restorable too, since objects can still be recovered from that.
func Start(ctx context.Context, source *catalog.Source, options Options) (*Rehearsal, error) {
	options.Progress("Reading " + source.String() + " and its etcd data")
	var data *check.Data
	options.Check.Deep, options.Check.Keep = true, func(kept *check.Data) { data = kept }
	result, err := check.Backup(ctx, source, options.Check)
	if err != nil {
		return nil, err
	}
	r := &Rehearsal{Report: result}
	if data == nil {
		return r, whyNoData(result)
	}
	defer data.Close()
	r.cluster = &result.Clusters[slices.IndexFunc(result.Clusters, func(c report.Cluster) bool { return c.Guest != nil })]
	if err := r.boot(ctx, data, options); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.conclude()
	return r, nil
}

// whyNoData is nil if the report finds a fault in the backup. Otherwise the rehearsal could not run.
func whyNoData(result *report.Report) error {
	findings := result.AllFindings()
	if len(check.Faults(findings)) > 0 {
		return nil
	}
	for _, finding := range findings {
		if check.IsDoubt(finding) || finding.Code == report.SnapshotNotChecked {
			return fmt.Errorf("there is nothing to boot: %s: %s; %s", finding.Object, finding.Message, finding.Remedy)
		}
	}
	return errors.New("there is nothing to boot: no etcd data was read")
}

func (r *Rehearsal) boot(ctx context.Context, data *check.Data, options Options) error {
	if data.Guest.Prefix == "" {
		r.cluster.Looked(report.AreaRehearsal, "")
		r.add(report.RehearsalFailed, "its etcd data holds no Kubernetes namespace, so it is not a cluster's",
			"use another backup; with --snapshot, see that the file is this cluster's")
		return nil
	}
	release := cmp.Or(data.Guest.Version,
		hypershift.String(data.Cluster.Unstructured, "status", "version", "desired", "version"))
	needed := needsOf(data.EtcdVersion, release)
	programs, err := options.Programs.find(ctx, needed)
	if err != nil {
		return err
	}
	record := &report.Rehearsal{Etcd: programs.etcd.version.String(), APIServer: programs.apiServer.version.String()}
	r.cluster.Rehearsal = record
	if len(programs.mismatches) > 0 {
		r.add(report.RehearsalOtherVersion,
			"was booted on other versions than its own: "+strings.Join(programs.mismatches, " and "), needed.String())
	}
	if r.workspace, err = newWorkspace(); err != nil {
		return err
	}

	seen, err := r.workspace.bringUp(ctx, programs, data, options)
	if errors.Is(err, errStopped) {
		r.cluster.Looked(report.AreaRehearsal, "did not come up")
		r.add(report.RehearsalFailed, "did not come up: "+err.Error(),
			"if the cause is in the data, use another backup; if it is in this machine, remove it and rehearse again")
		return nil
	}
	if err != nil {
		return err
	}
	r.Kubeconfig = r.workspace.path(kubeconfigFile)
	record.Kubeconfig, record.Served, record.NotServed = r.Kubeconfig, seen.counts, seen.absent
	r.cluster.Looked(report.AreaRehearsal, fmt.Sprintf("etcd %s and kube-apiserver %s serve %s", record.Etcd,
		record.APIServer, seen.summary(data.Contents)))
	for _, problem := range seen.problems(data.Contents) {
		r.add(report.RehearsalUnreadable, problem, "use another backup, and try the same list in the live cluster")
	}
	if len(seen.absent) > 0 {
		r.add(report.RehearsalPartial,
			"could not serve "+report.Some(seen.absent)+", which may need a server or a webhook of the guest",
			"restore the backup to reach these; kubectl will warn of some")
	}
	return nil
}

func (w *workspace) bringUp(ctx context.Context, programs found, data *check.Data, options Options) (*served, error) {
	options.Progress("Starting etcd " + programs.etcd.version.String())
	if err := w.startEtcd(programs.etcd.path, data.Database); err != nil {
		return nil, err
	}
	if err := w.await(ctx, options.Timeout, w.etcdIsHealthy); err != nil {
		return nil, err
	}
	options.Progress("Starting kube-apiserver " + programs.apiServer.version.String())
	config, err := w.startAPIServer(programs.apiServer.path, data)
	if err != nil {
		return nil, err
	}
	api, err := newAPI(config)
	if err != nil {
		return nil, err
	}
	if err := w.await(ctx, options.Timeout, api.ready); err != nil {
		return nil, err
	}
	options.Progress("Listing every object")
	var seen *served
	err = w.await(ctx, options.Timeout, func(ctx context.Context) (err error) {
		seen, err = api.list(ctx)
		return err
	})
	return seen, err
}

// await tries until it succeeds or a server stops.
func (w *workspace) await(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("the rehearsal was not up within %s (--timeout)", timeout))
	defer cancel()
	return job.Pace{Poll: 100 * time.Millisecond}.Until(ctx, func(ctx context.Context) (string, error) {
		err := try(ctx)
		switch {
		case err == nil || ctx.Err() != nil:
			return "", err
		case len(w.stopped) > 0:
			return "", (<-w.stopped).stoppedError()
		}
		return "its servers (" + err.Error() + ")", nil
	})
}

func (r *Rehearsal) add(code report.Code, message, remedy string) {
	r.cluster.Findings.On(code, ordering.NewID(hypershift.HostedClusters, r.cluster.Namespace, r.cluster.Name),
		message, remedy)
}

func (r *Rehearsal) conclude() {
	r.cluster.Conclude(report.Restorable, report.NotRestorable)
	r.Report.OK = r.Report.OK && r.cluster.Verdict == report.Restorable
}

// Wait serves until ctx ends. It is an error if a server stops first.
func (r *Rehearsal) Wait(ctx context.Context) error {
	select {
	case s := <-r.workspace.stopped:
		return s.stoppedError()
	case <-ctx.Done():
		return nil
	}
}

// Close stops the servers and removes their copy of the data.
func (r *Rehearsal) Close() error {
	if r.workspace == nil {
		return nil
	}
	return r.workspace.close()
}
