// Command demo backs up a hosted cluster on the local cluster, restores it to
// an empty one with Velero alone and to another with the command restore, shows
// what survived, and ends with a rehearsal.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

const (
	pools      = 10
	backupName = "nightly"
	csiDriver  = "demo.example.com"
)

var withCSI = []string{"EnableCSI"}

func main() {
	log.SetFlags(0)
	log.SetPrefix("  ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cluster.Run(ctx, demo)
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case interrupted:
		fmt.Fprintln(os.Stderr, "\nInterrupted. The local cluster is stopped and its files are removed.")
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "The demo failed:", err)
		os.Exit(1)
	}
}

func demo(t cluster.T) {
	fmt.Println("etcd, kube-apiserver, Velero and S3 are real, on loopback. HyperShift's controllers, the CSI driver and all Pods are modelled.")
	fmt.Println("\n1. Starting a management cluster")
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	driver := model.StartSnapshotter(t, api, csiDriver)
	source := api.StartVelero(t, cluster.VeleroOptions{Namespace: "velero", Store: cluster.StartStore(t), Features: withCSI, Intercept: driver.Intercept})

	hosted := fixture.New(fixture.Options{Pools: fixture.Pools(pools, fixture.Pool{Replicas: 3, Autoscaled: true, AutoRepair: true})})
	name := hosted.Namespace + "/" + hosted.Name
	fmt.Printf("2. Backing up hosted cluster %s, with %d node pools\n", name, pools)
	driver.Adopt(hosted.Objects)
	cluster.Must(t, hosted.Apply(t.Context(), source.Client))
	backup := &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: backupName}, Spec: velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces()}}
	source.Backup(t, backup).Expect(t, velerov1.BackupPhaseCompleted)

	fmt.Println("3. Restoring it to an empty management cluster, with Velero alone")
	alone := restore(t, source, hosted, false, func(target *cluster.Velero) {
		target.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backupName}})
	})
	fmt.Println("4. Restoring it to another, with the plugin")
	with := restore(t, source, hosted, true, func(target *cluster.Velero) {
		go rejoin(t, target, hosted)
		hcpdr(t, target, "restore", name, "--source-is-down", "--yes")
	})
	printTable(t, alone, with)

	fmt.Println("\n5. Rehearsing the backup. Its modelled volumes hold no data, so a snapshot of a real API server's etcd stands for them")
	hcpdr(t, source, "rehearse", backupName, "--snapshot", guest.Snapshot(t, hosted), "--", "echo", "A command given here has KUBECONFIG set to the rehearsed cluster.")
}

// rejoin plays nodes that find their control plane as soon as it has started.
func rejoin(t cluster.T, target *cluster.Velero, hosted *fixture.Cluster) {
	for waiting := hosted.All("Machine"); len(waiting) > 0 && t.Context().Err() == nil; {
		machine, _ := fixture.Live(t.Context(), target.Client, waiting[0]) // a failure is tried again
		if machine != nil && fixture.Holds(machine, "NodeHealthy") {
			if fixture.ReportNode(machine, "True", time.Now()); target.Client.Status().Update(t.Context(), machine) == nil {
				waiting = waiting[1:]
				continue
			}
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// hcpdr runs the binary under its short name, as a person would.
func hcpdr(t cluster.T, velero *cluster.Velero, args ...string) {
	fmt.Printf("\n$ hcpdr %s\n", strings.Join(args, " "))
	cmd := velero.Command(t, cluster.Plugin(t), args...)
	cmd.Args[0], cmd.Env = "hcpdr", append(cmd.Env, "KUBEBUILDER_ASSETS="+cluster.KubernetesDir(t))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v", args[0], err)
	}
}

// outcome is what one restore left.
type outcome struct {
	fixture.Survivors
	phase velerov1.RestorePhase
}

func restore(t cluster.T, source *cluster.Velero, hosted *fixture.Cluster, plugin bool, run func(target *cluster.Velero)) outcome {
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	model.StartSnapshotter(t, api, csiDriver, hosted.ControlPlaneNamespace)
	velero := api.StartVelero(t, cluster.VeleroOptions{Namespace: source.Namespace, Store: source.Store, Prefix: source.Prefix, Features: withCSI, NoPlugin: !plugin})
	model.PretendToFill(t, api, hosted.ControlPlaneNamespace)
	operator := model.Start(t, api, model.Options{Namespaces: hosted.Namespaces(), ControlPlane: true})
	velero.Sync(t, backupName)
	run(velero)
	operator.Settle(t)
	survivors, err := hosted.Survivors(t.Context(), api.Client)
	cluster.Must(t, err)
	var restores velerov1.RestoreList
	cluster.Must(t, api.Client.List(t.Context(), &restores))
	return outcome{survivors, restores.Items[0].Status.Phase}
}

func printTable(t cluster.T, alone, with outcome) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	row := func(what string, alone, with int) {
		fmt.Fprintf(table, "%s\t%d of %d\t%d of %d\n", what, alone, pools, with, pools)
	}
	fmt.Fprintln(table, "\nRead from the API server\tVelero alone\tWith the plugin")
	fmt.Fprintf(table, "Velero says\t%s\t%s\n", alone.phase, with.phase)
	row("Token Secrets intact", alone.Tokens, with.Tokens)
	row("User-data Secrets intact", alone.UserData, with.UserData)
	row("Pools with ReachedIgnitionEndpoint", alone.Ignited, with.Ignited)
	row("Pools with auto-repair enabled", alone.AutoRepair, with.AutoRepair)
	row("Pools that kept their size", alone.SameSize, with.SameSize)
	cluster.Must(t, table.Flush())
}
