// Package actions holds the Velero item actions that back up and restore
// HyperShift hosted clusters. It is Velero's side only: internal/backup and
// internal/restore decide what is done to each item.
package actions

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/server"
)

// Velero stores an action's name with each operation, so names never change.
const (
	actionName = config.PluginName
	// Pods have an action of their own, as one label selector covers all of an
	// action's resources and few Pods should cost a call.
	etcdPodActionName = actionName + "-etcd-pods"
)

// Velero's calls have no deadline, so each of ours sets one.
const (
	itemTimeout = 5 * time.Minute
	// Velero polls all operations one after the other, and will come again.
	pollTimeout = time.Minute
)

// Register adds the plugin's actions to s, and returns s.
func Register(s framework.Server) framework.Server {
	flags := server.ReadFlags(os.Args[1:])
	env := environment{open: restore.Download, connect: sync.OnceValues(func() (*kube.Client, error) {
		ctrllog.SetLogger(logr.Discard())
		restConfig, err := flags.RESTConfig()
		if err != nil {
			return nil, fmt.Errorf("finding the API server: %w", err)
		}
		return kube.New(restConfig)
	})}
	runs := &backupRuns{}
	// No initializer may fail: they run for every backup, ours or not.
	s.RegisterBackupItemActionV2(actionName, func(log logrus.FieldLogger) (any, error) {
		return &backupAction{environment: env, log: log, runs: runs}, nil
	})
	s.RegisterBackupItemActionV2(etcdPodActionName, func(log logrus.FieldLogger) (any, error) {
		return etcdPodAction{&backupAction{environment: env, log: log, runs: runs}}, nil
	})
	s.RegisterRestoreItemActionV2(actionName, func(log logrus.FieldLogger) (any, error) {
		return &restoreAction{environment: env, log: log}, nil
	})
	s.RegisterDeleteItemAction(actionName, func(logrus.FieldLogger) (any, error) {
		return deleteAction{env}, nil
	})
	return s
}

// environment is what the actions get from the process that they run in.
type environment struct {
	connect func() (*kube.Client, error)
	open    func(*kube.Client, *velerov1.Backup) restore.Archive
}

// call runs f with a client and a deadline.
func (e environment) call(timeout time.Duration, f func(context.Context, *kube.Client) error) error {
	c, err := e.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return f(ctx, c)
}

// resourceNames spells resources for AppliesTo.
func resourceNames(resources ...schema.GroupResource) []string {
	var names []string
	for _, resource := range resources {
		names = append(names, resource.String())
	}
	slices.Sort(names)
	return names
}
