// Command demo backs up a hosted cluster on the local cluster, restores it to
// an empty one without the plugin and to another with it, and shows what survived.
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

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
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
	fmt.Println("etcd, kube-apiserver, Velero and S3 are real, on loopback. HyperShift's controllers and the CSI driver are modelled.")
	fmt.Println("\n1. Starting a management cluster")
	plugin := cluster.Plugin(t)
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
	alone := restore(t, source, hosted, false)
	fmt.Println("4. Restoring it to another, with the plugin")
	with := restore(t, source, hosted, true)
	printTable(t, alone, with)

	for _, args := range [][]string{{"check", backupName}, {"verify", name}} {
		fmt.Println("\n$ velero-plugin-for-hypershift", strings.Join(args, " "))
		cmd := with.velero.Command(t, plugin, args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			t.Fatalf("%s: %v", args[0], err)
		}
	}
}

// outcome is what one restore left.
type outcome struct {
	fixture.Survivors
	phase  velerov1.RestorePhase
	velero *cluster.Velero
}

func restore(t cluster.T, source *cluster.Velero, hosted *fixture.Cluster, plugin bool) outcome {
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	model.StartSnapshotter(t, api, csiDriver, hosted.ControlPlaneNamespace)
	velero := api.StartVelero(t, cluster.VeleroOptions{Namespace: source.Namespace, Store: source.Store, Prefix: source.Prefix, Features: withCSI, NoPlugin: !plugin})
	operator := model.Start(t, api, model.Options{Namespaces: hosted.Namespaces(), ControlPlane: true})
	result := velero.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backupName}})
	operator.Settle(t)
	survivors, err := hosted.Survivors(t.Context(), api.Client)
	cluster.Must(t, err)
	return outcome{survivors, result.Status.Phase, velero}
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
