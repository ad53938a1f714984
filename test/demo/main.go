// Command demo protects a hosted cluster on the local cluster, and shows its status. It restores
// that to an empty one with Velero alone, and to another with the command restore, shows what
// survived, and ends with a rehearsal.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

const pools = 10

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
	fmt.Println("etcd, kube-apiserver, Velero and S3 are real, on loopback. HyperShift's controllers and all Pods are modelled.")
	pool := fixture.Pool{Replicas: 3, Autoscaled: true, AutoRepair: true}
	hosted := fixture.New(fixture.Options{Name: "prod", Pools: fixture.Pools(pools, pool)})
	name := hosted.Namespace + "/" + hosted.Name
	fmt.Printf("\n1. Starting a management cluster, and on it hosted cluster %s with %d node pools\n", name, pools)
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	source := api.StartVelero(t, cluster.VeleroOptions{Namespace: "velero", Store: cluster.StartStore(t)})
	startGuest(t, api, hosted)

	fmt.Println("2. Protecting it")
	hcpdr(t, source, "protect", "--all", "--yes")
	hcpdr(t, source, "status")
	var backups velerov1.BackupList
	cluster.Must(t, api.Client.List(t.Context(), &backups))
	backup := backups.Items[0].Name

	fmt.Println("\n3. Restoring it to an empty management cluster, with Velero alone")
	alone := restore(t, source, backup, hosted, false, func(target *cluster.Velero) {
		target.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup}})
	})
	fmt.Println("4. Restoring it to another, with the plugin")
	with := restore(t, source, backup, hosted, true, func(target *cluster.Velero) {
		go rejoin(t, target, hosted)
		hcpdr(t, target, "restore", name, "--source-is-down", "--yes")
	})
	printTable(t, alone, with)

	fmt.Println("\n5. Rehearsing the backup")
	hcpdr(t, source, "rehearse", name, "--etcd", filepath.Join(cluster.EtcdPrograms(t, etcdtest.V36), "etcd"),
		"--", "echo", "A command given here has KUBECONFIG set to the rehearsed cluster.")
}

// startGuest creates the hosted cluster, with an etcd that holds what a real API server wrote.
func startGuest(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster) {
	etcd := etcdtest.Prepare(t, api, hosted, etcdtest.V36)
	const member = "etcd-0"
	etcd.Run(t, "etcdutl", "snapshot", "restore", guest.Snapshot(t, hosted), "--data-dir", etcd.DataDir(member),
		"--name", member, "--initial-cluster", etcd.InitialCluster(1), "--initial-advertise-peer-urls", etcd.PeerURL(member))
	etcd.Start(t, member, etcd.DataDir(member), 1)
	etcd.Await(t, member)
}

// rejoin plays nodes that find their control plane as soon as it has started, and the
// StatefulSet controller, which gives etcd its claim.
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
	claim := &fixture.Cluster{Objects: hosted.All("PersistentVolumeClaim")}
	if err := claim.Apply(t.Context(), target.Client); err != nil {
		t.Errorf("creating etcd's claim: %v", err)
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

func restore(
	t cluster.T, source *cluster.Velero, backup string, hosted *fixture.Cluster, plugin bool, run func(target *cluster.Velero),
) outcome {
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	velero := api.StartVelero(t, cluster.VeleroOptions{
		Namespace: source.Namespace, Store: source.Store, Prefix: source.Prefix, NoPlugin: !plugin,
	})
	model.PretendToFill(t, api, hosted.ControlPlaneNamespace)
	operator := model.Start(t, api, model.Options{Namespaces: hosted.Namespaces(), ControlPlane: true})
	velero.Sync(t, backup)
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
